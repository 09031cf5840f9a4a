"""The raw outcome of one command under the watcher."""

from pydantic import BaseModel


class Launches(BaseModel):
    """The kernel launches that one library made."""

    library: str  # or the program; empty if the stack could not be read
    count: int
    kernels: int  # how many different kernels
    first_kernel: str
    first_seconds: float


class Refusal(BaseModel):
    """A call to CUDA that failed."""

    call: str
    code: int
    library: str
    kernel: str
    count: int
    replaced: bool = False  # the call loaded a module, and the library then loaded another


class Exercise(BaseModel):
    """The last try of a server's second command."""

    tries: int
    launches: int
    stopped_server: bool
    output: str
    exit_code: int | None = None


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
    intact: bool  # every process had the JIT and cache variables as they were set
    trouble: str  # what kept the watcher out of a process
    unwatched: str  # a program that used the GPU with no watcher
    overflowed: bool  # there were more different kernels or failures than the watcher keeps
    launches: list[Launches]
    refusals: list[Refusal]
    gpus: list[str]
    compiled: list[str]  # libraries whose PTX was let through
    loaded: list[str]  # CUDA's libraries
    exercise: Exercise | None = None

    @property
    def launch_count(self) -> int:
        """Returns the number of kernel launches, over all libraries."""
        return sum(launches.count for launches in self.launches)
