"""The raw outcome of one command under the watcher."""

from pydantic import BaseModel, Field


class Launches(BaseModel):
    """The kernel launches that one library made."""

    library: str  # or the program; empty if the stack could not be read
    count: int
    kernels: int  # how many different kernels
    first_kernel: str
    first_seconds: float


class Refusal(BaseModel):
    """A call to CUDA that failed."""

    call: str  # empty if the watcher's own wait for the kernels found the error
    code: int
    library: str
    kernel: str
    count: int
    replaced: bool = False  # the call loaded a module, and the library then loaded another
    # What the program did around each of these calls. None in a record of release 0.1.0.
    asked: bool | None = None  # it asked about the kernel, with no launch
    tuned: bool | None = None  # it was timing candidates, and went on to the next
    empty: bool | None = None  # the module was PTX whose kernels do nothing
    after_last_launch: bool | None = None  # it launched no kernel after the last of these calls


class Jitted(BaseModel):
    """A file whose PTX the driver compiled, in a run with JIT on."""

    file: str  # that held the PTX, or else the library that handed the PTX to the driver
    launched: int  # how many different kernels of that PTX may have been launched


class Exercise(BaseModel):
    """The last try of a server's second command."""

    tries: int
    launches: int
    stopped_server: bool
    output: str
    exit_code: int | None = None
    health_check: list[str] | None = None  # its words, if it was the image's health check


class Watched(BaseModel):
    """One run of a command, with the GPU calls that the watcher saw."""

    name: str
    command: list[str]
    cupti: str
    jit: bool
    seconds: float
    starved: float  # the seconds in which the command waited for a CPU core
    idle: float | None = None  # the seconds since the command last launched, printed or computed
    left_processes: bool = False  # it left processes running, which had to be killed
    output: str
    exit_code: int | None = None  # None if its time ran out
    processes: int  # how many processes started CUDA
    intact: bool  # every process had the JIT switched as it was set, and an empty cache
    trouble: str  # what kept the watcher out of a process
    unwatched: str  # a program that used the GPU with no watcher
    overflowed: bool  # there were more different kernels or failures than the watcher keeps
    launches: list[Launches]
    refusals: list[Refusal]
    gpus: list[str]
    compiled: list[str]  # libraries whose PTX was let through
    loaded: list[str]  # CUDA's libraries
    exercise: Exercise | None = None
    # A record of release 0.1.0 has none of these.
    mapped: list[str] = Field(default_factory=list)  # every program and library, by its real path
    kernels: list[str] | None = None  # those that were launched; None if there were over 2,000
    jitted: list[Jitted] | None = None  # only in a run with JIT on
    busy_microseconds: int | None = None  # of all kernels, estimated from a sample of launches
    peak_memory: int | None = None  # the most bytes that the processes had allocated at once
    left_kernels: bool = False  # a process ended while a kernel of its own was still running
    printed_since_launch: int | None = None  # the bytes of output after the last launch
    tried_network: bool | None = None
    cupti_error: int = 0  # the error behind `trouble`

    @property
    def launch_count(self) -> int:
        """Returns the number of kernel launches, over all libraries."""
        return sum(launches.count for launches in self.launches)

    @property
    def busy_seconds(self) -> float | None:
        """Returns for how long kernels kept the GPU busy, or None if that was not measured."""
        if self.busy_microseconds is None:
            return None
        return self.busy_microseconds / 1e6

    @property
    def first_kernel_seconds(self) -> float | None:
        """Returns the seconds from the start to the first launch, or None if there was none."""
        return min((launches.first_seconds for launches in self.launches), default=None)
