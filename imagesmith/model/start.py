"""What happened when the image's own entrypoint and command were started. It holds no verdict."""

from typing import Literal

from pydantic import BaseModel

START_WAIVER = "start"

# module: a module was not found. import: Python could not finish an import.
# refusal: an ImportError that a program raised itself. library: ctypes could not load or look up.
# syntax: a source file could not be compiled. script: the file to run was not found.
# subcommand: a launcher did not find the program for its first argument.
ExceptionKind = Literal[
    "module", "import", "refusal", "library", "syntax", "script", "subcommand", "other"
]


class Raised(BaseModel):
    """An exception that ended a Python process, or that led to the one which did."""

    type: str
    message: str
    kind: ExceptionKind = "other"
    is_cause: bool = True  # False if it was merely being handled when the last one was raised
    in_package_import: bool = False  # an installed package was being imported

    @property
    def is_failed_import(self) -> bool:
        """Returns True if this is a failed import or load that led to the end of its process."""
        return self.is_cause and self.kind != "other"


class Start(BaseModel):
    """One start of the image, as `docker run IMAGE` makes it, with no network."""

    command: list[str]  # the entrypoint and the command together
    not_tried: str = ""  # why it was not started at all
    on_gpu: bool = False
    seconds: float = 0
    exit_code: int | None = None  # None if it was still running, or if the engine refused
    refusal: str = ""  # the engine's reason for not starting it
    unexecutable: str = ""  # why the kernel cannot execute the program, as its file shows
    output: str = ""  # the end of stdout and stderr, if it ended badly
    # For each Python process that ended by an exception: that one first, then those behind it.
    raised: list[list[Raised]] = []
    # It exited with 0 or stayed up, though that exception ended the program that it is there for.
    hides_failure: bool = False
    # If it was still running: the failed import that ended a worker process.
    dead_worker: Raised | None = None
    keeps_losing_workers: bool = False  # new workers died of that import until the time was up
    tried_network: bool = False  # an earlier step of the command found no network
    mount_places: list[str] = []  # where the image or its workloads expect a mount
    mounted_modules: bool = False  # PYTHONPATH names one of those places
    mapped: list[str] = []  # the shared objects that its Python processes mapped

    @property
    def kept_running(self) -> bool:
        """Returns True if the command was still running when its time was up."""
        return self.exit_code is None and not self.refusal and not self.not_tried

    @property
    def ended_badly(self) -> bool:
        """Returns True if the command could not be started, or exited with an error."""
        return bool(self.refusal or self.exit_code)
