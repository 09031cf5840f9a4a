"""The raw outcome of one command under the watcher."""

from pydantic import BaseModel


class Launches(BaseModel):
    library: str  # or the program; empty if the stack could not be read
    count: int
    kernels: int  # different ones
    first_kernel: str
    first_seconds: float


class Refusal(BaseModel):
    """A call to CUDA that failed."""

    call: str
    code: int
    library: str
    kernel: str
    count: int
    replaced: bool = False  # of a module: its library went on to load another


class Exercise(BaseModel):
    """The last try of a server's second command."""

    tries: int
    launches: int
    stopped_server: bool
    output: str
    exit_code: int | None = None


class Watched(BaseModel):
    name: str
    command: list[str]
    cupti: str
    jit: bool
    seconds: float
    starved: float  # of those, the seconds in which it waited for a core
    idle: float | None = None  # and those since it last launched, printed or computed
    left_processes: bool = False  # that had to be killed
    output: str
    exit_code: int | None = None  # None if its time ran out
    processes: int  # that started CUDA
    intact: bool  # each had the JIT and cache variables as they were set
    trouble: str  # that kept the watcher out of one
    unwatched: str  # a program that used the GPU with no watcher
    overflowed: bool
    launches: list[Launches]
    refusals: list[Refusal]
    gpus: list[str]
    compiled: list[str]  # libraries whose PTX was let through
    loaded: list[str]  # CUDA's libraries
    exercise: Exercise | None = None

    @property
    def launch_count(self) -> int:
        return sum(each.count for each in self.launches)
