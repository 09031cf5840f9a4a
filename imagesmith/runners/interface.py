"""What every place that can run the suite provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from imagesmith.model.check_file import CheckFile
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Task
from imagesmith.model.record import Place, Record, TestedGpu
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import Policy, UserChecks
from imagesmith.model.workload import Inputs, ReadyWorkload, Workload
from imagesmith.oci.image import Image
from imagesmith.store.certificate import Certificate
from imagesmith.store.save import Saved

NO_ENGINE = "none"  # that of an environment


@dataclass(frozen=True)
class Options:
    policy: Policy = field(default_factory=Policy)
    gpu_access: str = "auto"
    timeout: float = 120
    extensions: tuple[str, ...] = ()
    interpreter: str | None = None
    checks: tuple[CheckFile, ...] = ()  # beside those that the image carries
    entrypoint: str = "auto"  # or use or skip
    reuse: bool = False  # judge the last run again, where a new one would only repeat it
    workloads: tuple[ReadyWorkload, ...] = ()  # beside those that the image carries, or for them
    inputs: Inputs = field(default_factory=Inputs)  # for what the image's own workloads need
    wheelhouse: Path | None = None  # where the watcher comes from, if not from the network
    drivers: Mapping[int, str] = field(
        default_factory=dict, hash=False
    )  # that must run it, by arch

    def on(self, arch: int) -> "Options":
        driver = self.drivers.get(arch, self.policy.driver)
        return replace(self, policy=replace(self.policy, driver=driver))


@dataclass(frozen=True)
class Request:
    """One image or environment to test on one arch."""

    image: Image
    reference: str  # how the user named it
    config_digest: str
    arch: int
    options: Options
    checks: tuple[CheckFile, ...]  # the user's: those in the image, and those in the options
    scan: Callable[[], ScanSummary]  # it may have to wait for that
    workloads: tuple[ReadyWorkload, ...] = ()
    environment: str | None = None  # its folder; `image` then has only a hash and a platform

    @property
    def user_checks(self) -> tuple[UserChecks, ...]:
        return tuple(file.without_source() for file in self.checks)

    @property
    def asked_workloads(self) -> tuple[Workload, ...]:
        return tuple(each.workload for each in self.workloads)

    @property
    def mounts(self) -> dict[str, str]:
        """The host's path behind each place in the container."""
        return {to: path for each in self.workloads for to, path in each.inputs.mounts.items()}

    def runs_without_python(self) -> bool:
        """Whether the image has none, and has something else to test. It may wait for the scan."""
        origin = self.image.origin
        is_ours = origin and not origin.axes.own_dockerfile
        if is_ours or self.environment or self.options.interpreter or self.scan().has_python:
            return False
        return bool(self.options.workloads or self.workloads or self.scan().files)

    def with_variables_of(self, host: Mapping[str, str]) -> "Request":
        """Fills in the variables that the user gave by name alone."""
        filled = []
        for each in self.workloads:
            variables = dict(each.inputs.variables)
            for name in (name for name, value in variables.items() if value is None):
                if name not in host:
                    message = (
                        f"The workload {each.workload.name} is to get {name}, which is not set."
                    )
                    raise InputError(message, f"Set it, or pass --env {name}=VALUE.")
                variables[name] = host[name]
            filled.append(replace(each, inputs=replace(each.inputs, variables=variables)))
        return replace(self, workloads=tuple(filled))


@dataclass(frozen=True)
class Run:
    """The raw results of the suite, and where they come from."""

    record: Record
    gpu: TestedGpu | None
    engine: str  # its name and version
    asked: datetime  # a failure that is stored after this outranks the run
    place: Place | None = None


Conclude = Callable[[Run], Saved]  # judges a run, and stores its certificate


class Runner(ABC):
    """`run` may be called from many threads at once."""

    @abstractmethod
    def capacity(self) -> int:
        """Returns how many runs it is worth asking for at a time."""

    @abstractmethod
    def would_repeat(self, request: Request, earlier: Certificate, path: Path) -> bool:
        """Whether a new run would be the very one that the certificate at `path` holds."""

    @abstractmethod
    def run(self, request: Request, task: Task, conclude: Conclude) -> Saved:
        """Runs the suite, and hands the results to `conclude` while it can still recover them.

        It raises HostError if no results came back, which says nothing about the image.
        """

    def why_no_gpu(self, arch: int) -> Finding | None:
        """Says why an image is only inspected here."""
        return None

    def shell_on(self, arch: int) -> str | None:
        """Names a host of that arch that ssh reaches, if it has any."""
        return None

    def stop(self) -> None:  # noqa: B027
        """Has the runs of other threads end, where no engine's `abort` does that."""

    def close(self) -> None:  # noqa: B027
        """Ends the command. Whatever is asked after this is a new question."""
