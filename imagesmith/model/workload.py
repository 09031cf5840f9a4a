"""A command of the user's that must run natively, and what was seen when it ran."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workload:
    """A workload as a label or a certificate stores it, with no variable's value or host path."""

    name: str
    command: tuple[str, ...]
    exercise: tuple[str, ...] = ()  # a second command, if the first is a server
    variables: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()  # places in the container
    timeout: int | None = None

    @property
    def check_name(self) -> str:
        """Returns the name under which the workload is listed among the checks."""
        return f"workload.{self.name}"


@dataclass(frozen=True, repr=False)  # the values may be secrets
class Inputs:
    """The values of a workload's variables, and the host paths of its mounts."""

    variables: Mapping[str, str | None] = field(default_factory=dict, hash=False)  # None: inherited
    mounts: Mapping[str, str] = field(default_factory=dict, hash=False)  # by place in the container


@dataclass(frozen=True)
class ReadyWorkload:
    """A workload together with the inputs that it needs to run."""

    workload: Workload
    inputs: Inputs


@dataclass(frozen=True)
class WorkloadResult:
    """How a workload ran, as a certificate reports it."""

    name: str
    command: tuple[str, ...]  # as it was started, with the entrypoint if that took it
    exercise: tuple[str, ...]
    variables: tuple[str, ...]
    mounts: tuple[str, ...]
    status: str
    seconds: float
    first_kernel_seconds: float | None
    launches: Mapping[str, int] = field(hash=False)  # by library
    values_judged_by: str = "the program's own exit code"
    gpu_busy_seconds: float | None = None  # an estimate
    peak_gpu_memory: int | None = None  # in bytes
