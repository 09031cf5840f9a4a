"""What each of a user's files may hold. Whatever is not named here cannot be set."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator

from imagesmith._util.text import suggest
from imagesmith.compat import plugins
from imagesmith.compat.user import values
from imagesmith.compat.user.values import Arch, BadFactError, Cuda, Some, Span
from imagesmith.model.versions import numbers


def _has_a_toolkit(span: list[str], info: ValidationInfo) -> list[str]:
    """The context is the known toolkits."""
    oldest, newest = map(numbers, span)
    if not any(oldest <= numbers(toolkit) <= newest for toolkit in info.context or ()):
        problem = f"no known toolkit is from {span[0]} to {span[1]}"
        raise BadFactError(problem, "Add one to toolkits.toml in the same folder.")
    return span


def require_distinct(kind: str, names: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise BadFactError(f"{kind} {twice[0]} is listed twice", "Keep one of them.")


def _framework(name: str) -> str:
    if name not in plugins.frameworks():
        raise BadFactError(f"there is no framework '{name}'", suggest(name, plugins.frameworks()))
    return name


Toolkits = Annotated[Span[Cuda], AfterValidator(_has_a_toolkit)]


class Row(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class ReleaseRow(Row):
    versions: Some[values.Release]
    python: Span[values.Python]


class OnToolkits(ReleaseRow):
    cuda: Toolkits


R = TypeVar("R", bound=ReleaseRow)


class Releases(Row, Generic[R]):
    releases: list[R] = []

    @model_validator(mode="after")
    def _one_row_for_each_release(self) -> Self:
        require_distinct("release", (version for row in self.releases for version in row.versions))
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


_SHARED_FILES: dict[str, Any] = {
    "archs": dict[Arch, ArchRow],
    "bugs": BugsFile,
    "cudnn": dict[values.CudnnSeries, CudnnRow],
    "toolkits": ToolkitsFile,
}


def file_names() -> list[str]:
    return [*_SHARED_FILES, *plugins.frameworks()]


def schema_of(name: str) -> Any:
    """Returns the type of a whole file. A framework's schema.py may define its rows."""
    if name in _SHARED_FILES:
        return _SHARED_FILES[name]
    plugin = plugins.frameworks()[name]
    row = plugin.load("schema").Release if (plugin.folder / "schema.py").exists() else OnToolkits
    return Releases.__class_getitem__(row)
