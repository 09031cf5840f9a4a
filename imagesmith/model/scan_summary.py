"""The scan of an image for one arch, as a certificate holds it."""

from pydantic import BaseModel

from imagesmith.model.driver_floor import CompatDriver, DriverFloor
from imagesmith.model.finding import Finding
from imagesmith.model.verdict import Role, ScanVerdict


class ScannedFile(BaseModel):
    """One binary, with its verdict and the number of its fatbins for each target."""

    path: str
    role: Role
    verdict: ScanVerdict
    sass: dict[str, int]
    ptx: dict[str, int]
    package: str = ""  # or the framework
    note: str = ""  # why it is optional


class FaultIfLoaded(BaseModel):
    """Code that does not fit the GPU, and that counts only if a program is seen to load it."""

    finding: Finding
    verdict: ScanVerdict
    files: list[str]
    unless: list[str] = []  # variants that do fit; a program may try several, and keep one of these


class ScanSummary(BaseModel):
    """The result of scanning an image or an environment for one arch."""

    verdict: ScanVerdict
    required: ScanVerdict  # of the required libraries alone
    extensions: list[str]
    blockers: list[Finding]
    warnings: list[Finding]
    files: list[ScannedFile]
    floors: list[DriverFloor] = []  # of the binaries that count, and of the variables
    compat_driver: CompatDriver | None = None
    has_python: bool = True
    outside: list[str] = []  # files that an environment imports from elsewhere, and that were read
    libraries: list[str] = []  # with no Python: the names of all its shared libraries
    jit_files: list[str] = []  # those of the packages that a waiver lets use the driver's JIT
    runtime_ptx_files: list[str] = []  # those that make PTX as they run, and never machine code
    if_loaded: list[FaultIfLoaded] = []
    unused_modules: list[str] = []  # Python packages whose every GPU file is for another set-up
