"""The raw outcomes of one run of the suite. A record holds no verdict."""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, PlainSerializer, TypeAdapter

from imagesmith.model.finding import Finding
from imagesmith.model.start import Start
from imagesmith.model.watched import Watched
from imagesmith.suite.catalog import CheckSpec

Status = Literal["passed", "inapplicable", "wrong", "cpu", "raised", "crashed", "hung"]


def _without_defaults(spec: CheckSpec) -> dict[str, object]:
    """Converts a check's spec to a dict, without the fields that have their default value."""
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
    """The versions that a framework reported after it was imported."""

    version: str = Field(pattern=r"^\d")
    python: str
    cuda: str | None = Field(pattern=r"^\d+\.\d")
    cudnn: str | None
    archs: list[str] | None = None
    cuda_runtimes: list[str] = Field(default_factory=list)


class Outcome(BaseModel):
    """How one step of the suite ended, such as an import or a check."""

    status: Status
    seconds: float
    detail: str = ""
    output: str = ""  # the end of stdout and stderr, C level included
    exit_code: int | None = None
    cuda_error: int | None = None
    intact: bool = False  # the JIT and cache variables were still as set
    starved: float = 0  # the seconds in which a step that hung waited for a CPU core


class Process(Outcome):
    """How a process started. The process with no framework, the probe, only asks the driver."""

    id: int
    framework: str | None
    jit: bool
    cache_empty: bool = False
    canary: int | None = None
    gpu: SeenGpu | None = None
    versions: Versions | None = None
    variables: dict[str, str] = Field(default_factory=dict)  # the ones that can slow it down
    slow_paths: list[str] = Field(default_factory=list)
    sweep: bool = False
    operators: dict[str, str | None] | None = None  # the sweep's checks, each with its component


class Attempt(Outcome):
    """One run of one check, in the process with the id `process`."""

    check: str
    process: int
    lacks: str | None = None
    free_memory: int | None = None


class Unresolved(BaseModel):
    """The libraries and symbols that one file lacks, after its package is imported."""

    missing: list[str] = Field(default_factory=list)  # libraries that it links to
    off_path: list[str] = Field(default_factory=list)  # installed, but not on the loader's path
    unopened: list[str] = Field(default_factory=list)  # libraries that it opens by name
    symbols: list[str] = Field(default_factory=list)


class Load(Outcome):
    """The import of one package."""

    package: str
    modules: list[str]
    failed_modules: list[str] = Field(default_factory=list)  # those that raised an error
    files: dict[str, Unresolved] = Field(default_factory=dict)


class Listed(Outcome):
    """The search for the packages to load."""

    packages: list[str]
    outside: dict[str, str] = Field(default_factory=dict)  # an environment: each file's package


class Compiled(BaseModel):
    """What the workloads of a new container have added to one compile cache."""

    files: int
    seconds: float  # from the first file to the last


class Record(BaseModel):
    """Everything that one run of the suite saw."""

    suite: str  # the hash of the suite's files
    suite_checks: SuiteChecks | None = None  # the judge demands these, whatever came later
    gpu_access: str
    refused_access: dict[str, str] = Field(default_factory=dict)  # ways tried first, with why
    seconds: float = 0
    complete: bool = False
    trouble: Finding | None = None  # why the run broke off
    start: Start | None = None  # an environment has none, and an earlier suite made none
    entrypoint_skipped: bool = False  # the suite ran without the image's entrypoint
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
    # For each library beside the application's code: the framework's symbols that it misses.
    loose_symbols: dict[str, list[str]] = Field(default_factory=dict)
    library_versions: dict[str, str] = Field(default_factory=dict)  # also of those too old to check
    files: dict[str, str] = Field(default_factory=dict)  # where each framework and library lies
    cuda_libraries: list[str] = Field(default_factory=list)  # all that were loaded
    has_python: bool = True
    # For an image with no Python: what the dynamic linker printed about each file.
    linked: dict[str, str] = Field(default_factory=dict)
    canaries: list[Watched] = Field(default_factory=list)
    workloads: list[Watched] = Field(default_factory=list)
    compiled: dict[str, Compiled] = Field(default_factory=dict)  # by cache
    environment: str | None = None  # the environment's hash, after the run
    prefix: str | None = None  # the environment's real path on the host that ran it

    @property
    def probe(self) -> Process | None:
        """Returns the process that only asked the driver about the GPU, if that process ran."""
        for process in self.processes:
            if not process.framework:
                return process
        return None

    @property
    def seen_gpu(self) -> SeenGpu | None:
        """Returns the GPU that the probe saw, or None if the probe did not run or saw no GPU."""
        probe = self.probe
        return probe.gpu if probe else None

    @property
    def checked_libraries(self) -> dict[str, str]:
        """Returns the version of each library that has checks, or '' for an unknown version."""
        return {name: self.library_versions.get(name, "") for name in self.libraries}

    def versions(self, framework: str) -> Versions | None:
        """Returns the versions that a framework reported, or None if it was never imported."""
        for process in self.processes:
            if process.framework == framework and process.versions:
                return process.versions
        return None

    def checks_of(self, name: str) -> list[CheckSpec]:
        """Lists the checks that this run's suite had for a framework or a library."""
        if self.suite_checks is None:
            return _first_suite().get(name, [])
        return self.suite_checks.get(name, [])

    def checks_on(self, framework: str) -> list[CheckSpec]:
        """Lists the framework's checks, and the checks of the libraries that run on it."""
        specs = list(self.checks_of(framework))
        for library, its_framework in self.libraries.items():
            if its_framework == framework:
                specs += self.checks_of(library)
        return specs


class TestedGpu(BaseModel):
    """The GPU that a run used, as the host describes it."""

    name: str
    uuid: str
    driver: str


class Place(BaseModel):
    """Where a run took place, if not on the host that judged it."""

    kind: str  # slurm, kubernetes, engines or export
    node: str
    job: str
    converted: str | None = None  # the hash of the file that Apptainer or Pyxis made, and ran
