"""Defines what each of a user's facts files may hold. A key that is not here cannot be set."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator

from imagesmith._util.text import suggest
from imagesmith.compat import plugins
from imagesmith.compat.user import values
from imagesmith.compat.user.values import Arch, BadFactError, Cuda, Some, Span
from imagesmith.model.versions import numbers


def _require_known_toolkit(span: list[str], info: ValidationInfo) -> list[str]:
    """Returns a range of CUDA versions unchanged, or raises if no known toolkit lies in it.

    `info.context` holds the versions of the known toolkits.
    """
    oldest, newest = map(numbers, span)
    if not any(oldest <= numbers(toolkit) <= newest for toolkit in info.context or ()):
        problem = f"no known toolkit is from {span[0]} to {span[1]}"
        raise BadFactError(problem, "Add one to toolkits.toml in the same folder.")
    return span


def require_distinct(kind: str, names: Iterable[str]) -> None:
    """Raises BadFactError if a name occurs twice. `kind` says what is named, such as "release"."""
    for name, count in Counter(names).items():
        if count > 1:
            raise BadFactError(f"{kind} {name} is listed twice", "Keep one of them.")


def _require_known_framework(name: str) -> str:
    """Returns the name unchanged, or raises if no framework has that name."""
    if name not in plugins.frameworks():
        raise BadFactError(f"there is no framework '{name}'", suggest(name, plugins.frameworks()))
    return name


Toolkits = Annotated[Span[Cuda], AfterValidator(_require_known_toolkit)]


class Row(BaseModel):
    """The base of every row in a facts file. It refuses unknown keys, and converts no value."""

    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class ReleaseRow(Row):
    """Releases of a framework, with the range of Python versions that they support."""

    versions: Some[values.Release]
    python: Span[values.Python]


class OnToolkits(ReleaseRow):
    """Releases that work with a range of CUDA toolkits."""

    cuda: Toolkits


R = TypeVar("R", bound=ReleaseRow)


class Releases(Row, Generic[R]):
    """The facts file of a framework."""

    releases: list[R] = []

    @model_validator(mode="after")
    def _one_row_for_each_release(self) -> Self:
        """Raises if the file lists a version twice."""
        versions = []
        for row in self.releases:
            versions += row.versions
        require_distinct("release", versions)
        return self


class Toolkit(Row):
    """A CUDA toolkit: its paired driver, the newest GCC that it accepts, and its PTX version."""

    driver: values.Driver
    gcc: values.Gcc
    ptx: values.Ptx
    unconfirmed: bool | None = None


class ToolkitsFile(Row):
    """The user's toolkits.toml."""

    toolkits: dict[Cuda, Toolkit] = {}
    minor_compatibility: dict[values.CompatibleMajor, values.Driver] = {}


class CudnnRow(Row):
    """A series of cuDNN, with the CUDA major versions and the archs that it supports."""

    cuda: Some[values.CudaMajor]
    oldest_arch: Arch | None = None
    newest_arch: Arch | None = None


class ArchRow(Row):
    """A new arch, or more GPU names for a bundled arch.

    A user cannot set `tegra`, because it decides which machine code the scan counts as native.
    """

    first: Cuda | None = None  # not needed for a further name of a bundled arch
    last: Cuda | None = None
    gpus: list[values.GpuName] = []


class Bug(Row):
    """A known bug of a framework, with the releases, CUDA versions and archs that have it."""

    id: values.BugId
    framework: Annotated[str, AfterValidator(_require_known_framework)]
    versions: Some[values.Release] | None = None
    cuda: Some[Cuda] | None = None
    archs: Some[Arch] | None = None
    confirmed: bool
    symptom: values.Line
    fix: values.Line
    source: values.Line


class BugsFile(Row):
    """The user's bugs.toml."""

    bugs: list[Bug] = []


_SHARED_FILES: dict[str, Any] = {
    "archs": dict[Arch, ArchRow],
    "bugs": BugsFile,
    "cudnn": dict[values.CudnnSeries, CudnnRow],
    "toolkits": ToolkitsFile,
}


def file_names() -> list[str]:
    """Returns the names that a facts file may have, without ".toml"."""
    return [*_SHARED_FILES, *plugins.frameworks()]


def schema_of(name: str) -> Any:
    """Returns the type that validates the facts file of this name.

    A framework may define its own type of row, as `Release` in its schema.py.
    """
    if name in _SHARED_FILES:
        return _SHARED_FILES[name]
    plugin = plugins.frameworks()[name]
    row = OnToolkits
    if (plugin.folder / "schema.py").exists():
        row = plugin.load("schema").Release
    return Releases.__class_getitem__(row)
