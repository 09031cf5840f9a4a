"""What every place that can run the suite provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from imagesmith.compat import forward
from imagesmith.model.check_file import CheckFile
from imagesmith.model.driver_floor import CompatDriver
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

NO_ENGINE = "none"  # the engine in the certificate of an environment


@dataclass(frozen=True)
class Options:
    """The user's choices for a run of the suite, and for judging it."""

    policy: Policy = field(default_factory=Policy)
    gpu_access: str = "auto"
    timeout: float = 120
    extensions: tuple[str, ...] = ()
    interpreter: str | None = None
    checks: tuple[CheckFile, ...] = ()  # beside those that the image carries
    entrypoint: str = "auto"  # or use or skip
    reuse: bool = False  # judge the last run again, where a new one would only repeat it
    # More workloads than the image carries, or the inputs for a workload that it does carry.
    workloads: tuple[ReadyWorkload, ...] = ()
    inputs: Inputs = field(default_factory=Inputs)  # for what the image's own workloads need
    wheelhouse: Path | None = None  # where the watcher comes from, if not from the network
    # By arch, the oldest driver that must be able to run the image.
    drivers: Mapping[int, str] = field(default_factory=dict, hash=False)
    data_centre: tuple[int, ...] = ()  # the archs whose GPUs are named as data-centre models

    def on(self, arch: int) -> "Options":
        """Returns the options for one arch, with that arch's driver in the policy."""
        driver = self.drivers.get(arch, self.policy.driver)
        data_centre = self.policy.data_centre
        if arch in self.drivers:
            data_centre = arch in self.data_centre
        return replace(self, policy=replace(self.policy, driver=driver, data_centre=data_centre))


@dataclass(frozen=True)
class Request:
    """One image or environment to test on one arch."""

    image: Image
    reference: str  # how the user named it
    config_digest: str
    arch: int
    options: Options
    checks: tuple[CheckFile, ...]  # the user's: those in the image, and those in the options
    scan: Callable[[], ScanSummary]  # a call waits until the scan has ended
    workloads: tuple[ReadyWorkload, ...] = ()
    environment: str | None = None  # a folder; `image` then has only a hash and a platform

    @property
    def user_checks(self) -> tuple[UserChecks, ...]:
        """Returns the descriptions of the user's check files, without their source code."""
        return tuple(file.without_source() for file in self.checks)

    @property
    def asked_workloads(self) -> tuple[Workload, ...]:
        """Returns the workloads to run, without the values and paths of their inputs."""
        return tuple(ready.workload for ready in self.workloads)

    @property
    def mounts(self) -> dict[str, str]:
        """Returns the mounts of all workloads: the host's path for each path in the container."""
        mounts: dict[str, str] = {}
        for ready in self.workloads:
            mounts.update(ready.inputs.mounts)
        return mounts

    @property
    def variables_without_values(self) -> tuple[str, ...]:
        """Returns the variables that the user gave by name alone, for the host to fill in."""
        names = []
        for ready in self.workloads:
            names += [name for name, value in ready.inputs.variables.items() if value is None]
        return tuple(names)

    def runs_without_python(self) -> bool:
        """Returns True if the image has no Python, but has workloads or GPU code to test.

        This may wait for the scan.
        """
        origin = self.image.origin
        has_our_python = origin and not origin.axes.own_dockerfile
        if has_our_python or self.environment or self.options.interpreter or self.scan().has_python:
            return False
        return bool(self.options.workloads or self.workloads or self.scan().files)

    def compat_driver(self) -> CompatDriver | None:
        """Returns the image's own libcuda, if the image names the drivers that it runs over.

        Only for such an image does this wait for the scan.
        """
        if not forward.branches_of(self.image.env):
            return None
        return self.scan().compat_driver

    def with_variables_of(self, host_env: Mapping[str, str]) -> "Request":
        """Returns a copy in which variables that were given by name alone have the host's values.

        Raises InputError if such a variable is not in `host_env`.
        """
        workloads = tuple(_with_variables_of(ready, host_env) for ready in self.workloads)
        return replace(self, workloads=workloads)


def _with_variables_of(ready: ReadyWorkload, host_env: Mapping[str, str]) -> ReadyWorkload:
    """Returns the workload with the host's value for each variable that has no value."""
    variables = dict(ready.inputs.variables)
    for name, value in ready.inputs.variables.items():
        if value is not None:
            continue
        if name not in host_env:
            message = f"The workload {ready.workload.name} is to get {name}, which is not set."
            raise InputError(message, f"Set it, or pass --env {name}=VALUE.")
        variables[name] = host_env[name]
    return replace(ready, inputs=replace(ready.inputs, variables=variables))


@dataclass(frozen=True)
class Run:
    """The raw results of the suite, and where they come from."""

    record: Record
    gpu: TestedGpu | None
    engine: str  # the engine's name and version
    asked: datetime  # when the run was requested; a failure that is stored later outranks it
    place: Place | None = None


Conclude = Callable[[Run], Saved]  # judges a run, and stores its certificate


class Runner(ABC):
    """A place that can run the suite. `run` may be called from many threads at once."""

    @abstractmethod
    def capacity(self) -> int:
        """Returns how many runs it is worth asking for at a time."""

    @abstractmethod
    def would_repeat(self, request: Request, earlier: Certificate, path: Path) -> bool:
        """Returns True if a new run would only repeat `earlier`, which is stored at `path`."""

    @abstractmethod
    def run(self, request: Request, task: Task, conclude: Conclude) -> Saved:
        """Runs the suite, passes the results to `conclude`, and returns what that stored.

        `conclude` is called while the results could still be recovered after a crash. If no results
        came back, this raises HostError, which says nothing about the image.
        """

    def why_no_gpu(self, arch: int) -> Finding | None:
        """Returns the finding for an image that was only inspected, for lack of a GPU here."""
        return None

    def shell_on(self, arch: int) -> str | None:
        """Returns the address of a host of this arch that ssh may reach, or None."""
        return None

    def stop(self) -> None:  # noqa: B027
        """Ends the runs of other threads, for a runner that has no engine to abort."""

    def close(self) -> None:  # noqa: B027
        """Forgets the finished runs as the command ends, so that a later command runs anew."""
