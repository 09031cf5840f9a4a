"""What the user's packages demand of an image. The lock keeps it, as it takes an index to learn."""

import hashlib
from dataclasses import dataclass
from typing import Literal

from imagesmith.frameworks.recipe import WheelFacts
from imagesmith.model.contents import Release
from imagesmith.model.finding import Finding

Compiles = Literal["python", "c", "cuda"]  # what it takes to build a package from its source


@dataclass(frozen=True)
class Chosen:
    """The version of a package that the user named."""

    name: str
    version: str
    newest: str | None = None  # a newer version that was passed over
    why: str | None = None
    is_indirect: bool | None = None  # the user did not name it; it is listed as it was held back


@dataclass(frozen=True)
class Needs:
    """All that the planner must know of the packages to make the same cell again."""

    releases: tuple[Release, ...] = ()
    cuda: str = ""  # a version, or a major version
    python: str = ""
    torch_build: str = ""  # the part of torch's version after the plus, if the files fix it
    own_torch: bool = False  # torch comes from an address in the files, not from PyTorch's index
    names: tuple[str, ...] = ()  # of the packages that the files give by address alone
    limits: tuple[str, ...] = ()  # constraints that keep each GPU library to a release that fits
    libraries: tuple[str, ...] = ()  # NVIDIA's wheels that packages use and do not declare
    newest_cuda: int | None = None  # the newest major version that such a package is built with
    uses_toolkit: bool = False  # there is no framework, but a toolkit must still be chosen
    left_out: tuple[str, ...] = ()  # packages that would overwrite another package's files
    apt: tuple[str, ...] = ()
    compiles: Compiles = "python"
    keeps_nvcc: bool = False
    chosen: tuple[Chosen, ...] = ()
    warnings: tuple[Finding, ...] = ()
    wheel_facts: tuple[WheelFacts, ...] | None = None  # of releases that the tables do not list
    driver_floors: tuple[tuple[int, str], ...] | None = None  # by arch, as the wheels' code shows

    @property
    def suffix(self) -> str:
        """Returns the end of the stack's name, for cells whose archs led to other libraries."""
        differences = (self.limits, self.libraries, self.left_out)
        if not any(differences):
            return ""
        return "~" + hashlib.sha256(ascii(differences).encode()).hexdigest()[:8]
