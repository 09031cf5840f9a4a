"""What every place that can run the suite provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from imagesmith.model.check_file import CheckFile
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Task
from imagesmith.model.record import Place, Record, TestedGpu
from imagesmith.model.verdict import Policy, UserChecks
from imagesmith.oci.image import Image
from imagesmith.store.certificate import Certificate
from imagesmith.store.save import Saved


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


@dataclass(frozen=True)
class Request:
    """One image to test on one arch."""

    image: Image
    reference: str  # how the user named it
    config_digest: str
    arch: int
    options: Options
    checks: tuple[CheckFile, ...]  # the user's: those in the image, and those in the options

    @property
    def user_checks(self) -> tuple[UserChecks, ...]:
        return tuple(file.without_source() for file in self.checks)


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

    def close(self) -> None:  # noqa: B027
        """Ends the command. Whatever is asked after this is a new question."""
