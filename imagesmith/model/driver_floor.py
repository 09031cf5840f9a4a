"""The oldest driver that a part of an image runs on."""

from dataclasses import dataclass

from imagesmith.model.finding import Finding
from imagesmith.model.versions import major

# The subject of the finding that a driver is older than its GPU, so that no image runs there.
THE_DRIVER = "the driver"


@dataclass(frozen=True)
class DriverFloor:
    """The oldest driver that can run a binary, or that an image's variables admit."""

    driver: str
    why: str
    # The CUDA that the binary is built with. The driver must support that major version. It is
    # None if the floor comes from the image's variables.
    cuda: str | None = None
    # The older branches of the driver that the variables admit too, on a data-centre GPU.
    branches: tuple[int, ...] = ()

    def against(self, driver: str) -> Finding:
        """Returns the finding that tells the user that `driver` is older than this floor."""
        remedy = "Use a build from an older CUDA, or a newer driver."
        if not self.cuda:
            remedy = "Use an older base, or set NVIDIA_DISABLE_REQUIRE=1 in the image."
        if major(driver) in self.branches:
            remedy += f" A data-centre GPU may have that driver: name it, as in T4@{major(driver)}."
        message = f"{self.why}. That needs driver {self.driver} or later, not {driver}."
        return Finding("driver-too-old", message, remedy)


@dataclass(frozen=True)
class CompatDriver:
    """The libcuda that an image has for forward compatibility."""

    version: str
    branches: tuple[int, ...] = ()  # the host drivers that it works with; empty if not known
