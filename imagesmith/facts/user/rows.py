"""What each of a user's files may hold. Whatever is not named here cannot be set."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator

from imagesmith.facts.user import values
from imagesmith.facts.user.values import Arch, Cuda, Cudnn, MistakeError, Some, Span
from imagesmith.facts.versions import major, numbers
from imagesmith.text import suggest


def _has_a_toolkit(span: list[str], info: ValidationInfo) -> list[str]:
    """The context is the known toolkits."""
    oldest, newest = map(numbers, span)
    if not any(oldest <= numbers(toolkit) <= newest for toolkit in info.context or ()):
        problem = f"no known toolkit is from {span[0]} to {span[1]}"
        raise MistakeError(problem, "Add one to toolkits.toml in the same folder.")
    return span


def _once(kind: str, names: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise MistakeError(f"{kind} {twice[0]} is listed twice", "Keep one of them.")


def _framework(name: str) -> str:
    if name not in RELEASES:
        raise MistakeError(f"there is no framework '{name}'", suggest(name, RELEASES))
    return name


Toolkits = Annotated[Span[Cuda], AfterValidator(_has_a_toolkit)]


class Row(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class Release(Row):
    versions: Some[values.Release]
    python: Span[values.Python]


class TorchBuild(Row):
    cuda: Cuda
    cudnn: Cudnn
    sass: Some[Arch] | None = None
    gaps: list[Arch] | None = None
    sass_unconfirmed: bool | None = None
    unconfirmed: bool | None = None


class TorchRelease(Release):
    default: Cuda
    builds: Some[TorchBuild]

    @model_validator(mode="after")
    def _one_build_for_each_toolkit(self) -> Self:
        self.builds.sort(key=lambda build: numbers(build.cuda))
        toolkits = [build.cuda for build in self.builds]
        _once("the build for CUDA", toolkits)
        if self.default not in toolkits:
            problem = f"the default, CUDA {self.default}, is not among the builds"
            raise MistakeError(problem, "Add that build, or correct the default.")
        return self


class Plugin(Row):
    built_with: Cuda
    cuda: Toolkits
    sass: Some[Arch]

    @model_validator(mode="after")
    def _one_major_version(self) -> Self:
        if len({major(toolkit) for toolkit in (self.built_with, *self.cuda)}) > 1:
            problem = "built_with and cuda are not of one major version"
            raise MistakeError(problem, "Give each major version of CUDA a plugin of its own.")
        return self


class JaxRelease(Release):
    plugins: Some[Plugin]
    arm: bool | None = None


class OnToolkits(Release):
    cuda: Toolkits


class TensorFlowRelease(OnToolkits):
    cudnn: Cudnn | None = None
    sass: Some[Arch]
    ptx: Arch


class JittorRelease(OnToolkits):
    cudnn: Cudnn
    newest_arch: Arch


R = TypeVar("R", bound=Release)


class Releases(Row, Generic[R]):
    releases: list[R] = []

    @model_validator(mode="after")
    def _one_row_for_each_release(self) -> Self:
        _once("release", (version for row in self.releases for version in row.versions))
        return self


class Toolkit(Row):
    driver: values.Driver
    gcc: values.Gcc
    ptx: values.Ptx
    unconfirmed: bool | None = None


class ToolkitsFile(Row):
    toolkits: dict[Cuda, Toolkit] = {}
    minor_compatibility: dict[values.CompatibleMajor, values.Driver] = {}


class CudnnRow(Row):
    cuda: Some[values.CudaMajor]
    oldest_arch: Arch | None = None
    newest_arch: Arch | None = None


class ArchRow(Row):
    """It has no `tegra`, which decides what machine code the scan takes for native."""

    first: Cuda | None = None  # not needed for a further name of a bundled arch
    last: Cuda | None = None
    gpus: list[values.GpuName] = []


class Bug(Row):
    id: values.BugId
    framework: Annotated[str, AfterValidator(_framework)]
    versions: Some[values.Release] | None = None
    cuda: Some[Cuda] | None = None
    archs: Some[Arch] | None = None
    confirmed: bool
    symptom: values.Line
    fix: values.Line
    source: values.Line


class BugsFile(Row):
    bugs: list[Bug] = []


RELEASES: dict[str, Any] = {
    "cupy": Releases[OnToolkits],
    "jax": Releases[JaxRelease],
    "jittor": Releases[JittorRelease],
    "tensorflow": Releases[TensorFlowRelease],
    "thrustrtc": Releases[OnToolkits],
    "torch": Releases[TorchRelease],
    "tvm": Releases[OnToolkits],
}
FILES: dict[str, Any] = {
    "archs": dict[Arch, ArchRow],
    "bugs": BugsFile,
    "cudnn": dict[values.CudnnSeries, CudnnRow],
    "toolkits": ToolkitsFile,
    **RELEASES,
}
