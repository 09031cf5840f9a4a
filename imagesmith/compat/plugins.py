"""Finds the frameworks and libraries: the built-in ones, and those of installed packages."""

import importlib
import importlib.util
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from imagesmith.model.errors import HostError
from imagesmith.suite.catalog import NO_FRAMEWORK

DATA_FILE = "data.toml"
_BUILT_IN = Path(__file__).parents[1]
_RESERVED = (
    "archs",
    "bugs",
    "cudnn",
    "toolkits",
    NO_FRAMEWORK,
)  # a user's files of facts have these names


@dataclass(frozen=True)
class Plugin:
    """One folder that holds all of a framework, or all of a library."""

    name: str
    package: str
    folder: Path

    @cached_property
    def data(self) -> dict[str, Any]:
        try:
            return tomllib.loads((self.folder / DATA_FILE).read_text("utf-8"))
        except (OSError, ValueError) as error:
            raise self.broken(f"its {DATA_FILE} cannot be read: {error}") from error

    @property
    def module(self) -> str:
        """The name under which an image imports the framework or library."""
        return str(self.data.get("module", self.name))

    def load(self, module: str) -> ModuleType:
        try:
            return importlib.import_module(f"{self.package}.{module}")
        except Exception as error:  # it is somebody else's code
            raise self.broken(f"its {module}.py cannot be imported: {error}") from error

    def broken(self, problem: str) -> HostError:
        return _broken(self.name, self.package, problem)


@cache
def frameworks() -> dict[str, Plugin]:
    return _find("frameworks", {})


@cache
def libraries() -> dict[str, Plugin]:
    found = _find("libraries", frameworks())
    known = (*frameworks(), NO_FRAMEWORK)
    for library in found.values():
        if "framework" in library.data and library.data["framework"] not in known:
            raise library.broken(f"its {DATA_FILE} names no known `framework` for its checks")
    return found


def data_of(name: str) -> dict[str, Any]:
    """Returns a plugin's data. A stored certificate may name one that is not installed here."""
    plugin = frameworks().get(name) or libraries().get(name)
    return plugin.data if plugin else {}


def is_among(library: str, packages: Collection[str]) -> bool:
    """Whether one of these packages is that library's."""
    globs = [library.replace("_", "-"), *data_of(library).get("packages", ())]
    return any(fnmatchcase(package, glob) for package in packages for glob in globs)


def _find(kind: str, others: dict[str, Plugin]) -> dict[str, Plugin]:
    from importlib.metadata import entry_points  # slow to import

    found = {}
    for path in sorted(_BUILT_IN.glob(f"{kind}/*/{DATA_FILE}")):
        name = path.parent.name
        found[name] = Plugin(name, f"imagesmith.{kind}.{name}", path.parent)
    for point in sorted(entry_points(group=f"imagesmith.{kind}"), key=lambda point: point.name):
        name, package = point.name, point.value
        if name in (*found, *others, *_RESERVED):
            raise _broken(name, package, "that name is taken")
        if not re.fullmatch("[a-z][a-z0-9_]*", name):
            raise _broken(name, package, "a name has only lower-case letters, digits and '_'")
        found[name] = Plugin(name, package, _folder_of(name, package))
    return found


def _folder_of(name: str, package: str) -> Path:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        spec = None
    if not (spec and spec.submodule_search_locations):
        raise _broken(name, package, "its entry point does not name a package")
    return Path(next(iter(spec.submodule_search_locations)))


def _broken(name: str, package: str, problem: str) -> HostError:
    message = f"The plugin {name} ({package}) is broken: {problem}."
    return HostError(message, "Correct it, or uninstall its package.", "plugin-broken")
