"""The raw outcomes of one run of the suite. A record holds no verdict."""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, PlainSerializer, TypeAdapter

from imagesmith.model.finding import Finding
from imagesmith.model.watched import Watched
from imagesmith.suite.catalog import CheckSpec

Status = Literal["passed", "inapplicable", "wrong", "cpu", "raised", "crashed", "hung"]


def _without_defaults(spec: CheckSpec) -> dict[str, object]:
    defaults = CheckSpec._field_defaults
    return {key: value for key, value in spec._asdict().items() if value != defaults.get(key)}


# The checks of a suite, by framework or library.
SuiteChecks = dict[str, list[Annotated[CheckSpec, PlainSerializer(_without_defaults)]]]


@cache
def _first_suite() -> SuiteChecks:
    """Returns the checks of release 0.1.0, whose records and tickets do not list them."""
    stored = Path(__file__).with_name("first_suite.json").read_bytes()
    return TypeAdapter(SuiteChecks).validate_json(stored)


class SeenGpu(BaseModel):
    """The GPU as the driver describes it inside the container."""

    uuid: str
    arch: int
    total_memory: int
    visible: int
    driver_cuda: str
    libcuda: str


class Versions(BaseModel):
    version: str = Field(pattern=r"^\d")
    python: str
    cuda: str | None = Field(pattern=r"^\d+\.\d")
    cudnn: str | None
    archs: list[str] | None = None
    cuda_runtimes: list[str] = Field(default_factory=list)


class Outcome(BaseModel):
    status: Status
    seconds: float
    detail: str = ""
    output: str = ""  # the end of stdout and stderr, C level included
    exit_code: int | None = None
    cuda_error: int | None = None
    intact: bool = False  # the JIT and cache variables were still as set
    starved: float = 0  # of a hang's seconds, those in which it waited for a core


class Process(Outcome):
    """How a process started. The one with no framework asks the driver alone."""

    id: int
    framework: str | None
    jit: bool
    cache_empty: bool = False
    canary: int | None = None
    gpu: SeenGpu | None = None
    versions: Versions | None = None
    variables: dict[str, str] = Field(default_factory=dict)  # those that can make it slow
    slow_paths: list[str] = Field(default_factory=list)
    sweep: bool = False
    operators: dict[str, str | None] | None = None  # the sweep's checks, each with its component


class Attempt(Outcome):
    check: str
    process: int
    lacks: str | None = None
    free_memory: int | None = None


class Unresolved(BaseModel):
    """What one file of a package lacks, once that is imported."""

    missing: list[str] = Field(default_factory=list)  # libraries
    off_path: list[str] = Field(default_factory=list)  # ones that a package has, out of reach
    unopened: list[str] = Field(default_factory=list)  # ones that it opens by name
    symbols: list[str] = Field(default_factory=list)


class Load(Outcome):
    """The import of one package."""

    package: str
    modules: list[str]
    files: dict[str, Unresolved] = Field(default_factory=dict)


class Listed(Outcome):
    """The search for the packages to load."""

    packages: list[str]
    outside: dict[str, str] = Field(default_factory=dict)  # an environment: each file's package


class Record(BaseModel):
    suite: str  # the hash of its files
    suite_checks: SuiteChecks | None = None  # the judge demands these, whatever came later
    gpu_access: str
    refused_access: dict[str, str] = Field(default_factory=dict)  # ways tried first, with why
    seconds: float = 0
    complete: bool = False
    trouble: Finding | None = None  # why the run broke off
    entrypoint_skipped: bool = False
    python: str | None = None
    frameworks: list[str] = Field(default_factory=list)
    libraries: dict[str, str] = Field(default_factory=dict)  # each with its framework
    python_runs: bool = False
    untested: dict[str, list[str]] = Field(default_factory=dict)  # frameworks of other Pythons
    hides_gpus: bool = False
    forces_jit: bool = False
    processes: list[Process] = Field(default_factory=list)
    attempts: list[Attempt] = Field(default_factory=list)
    listed: Listed | None = None  # an earlier suite had no load check
    loads: list[Load] = Field(default_factory=list)
    library_versions: dict[str, str] = Field(default_factory=dict)  # also of those too old to check
    files: dict[str, str] = Field(default_factory=dict)  # where each framework and library lies
    cuda_libraries: list[str] = Field(default_factory=list)  # all that were loaded
    has_python: bool = True
    linked: dict[str, str] = Field(
        default_factory=dict
    )  # with none: the linker's word on each file
    canaries: list[Watched] = Field(default_factory=list)
    workloads: list[Watched] = Field(default_factory=list)
    environment: str | None = None  # its hash, after the run
    prefix: str | None = None  # and its real path on the host that ran it

    @property
    def probe(self) -> Process | None:
        return next((process for process in self.processes if not process.framework), None)

    @property
    def checked_libraries(self) -> dict[str, str]:
        """Each with its version, if that is known."""
        return {name: self.library_versions.get(name, "") for name in self.libraries}

    def versions(self, framework: str) -> Versions | None:
        loaded = (p.versions for p in self.processes if p.framework == framework and p.versions)
        return next(loaded, None)

    def checks_of(self, name: str) -> list[CheckSpec]:
        """Lists the checks that this run's suite had for a framework or a library."""
        return (_first_suite() if self.suite_checks is None else self.suite_checks).get(name, [])

    def checks_on(self, framework: str) -> list[CheckSpec]:
        """Lists the framework's checks, and those of the libraries that were found for it."""
        libraries = [name for name, base in self.libraries.items() if base == framework]
        return [spec for name in (framework, *libraries) for spec in self.checks_of(name)]


class TestedGpu(BaseModel):
    name: str
    uuid: str
    driver: str


class Place(BaseModel):
    """Where a run took place, if not on the host that judged it."""

    kind: str  # slurm, kubernetes, engines or export
    node: str
    job: str
    converted: str | None = None  # the hash of the file that Apptainer or Pyxis made, and ran
