"""A command of the user's that must run natively, and what was seen when it ran."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workload:
    """As a label and a certificate hold it: with no value of a variable, and no host's path."""

    name: str
    command: tuple[str, ...]
    exercise: tuple[str, ...] = ()  # a second command, if the first is a server
    variables: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()  # places in the container
    timeout: int | None = None

    @property
    def check_name(self) -> str:
        return f"workload.{self.name}"


@dataclass(frozen=True, repr=False)  # the values may be secrets
class Inputs:
    """What a workload is given."""

    variables: Mapping[str, str | None] = field(default_factory=dict, hash=False)  # None: inherited
    mounts: Mapping[str, str] = field(default_factory=dict, hash=False)  # by place in the container


@dataclass(frozen=True)
class ReadyWorkload:
    workload: Workload
    inputs: Inputs


@dataclass(frozen=True)
class WorkloadResult:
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
