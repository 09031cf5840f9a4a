"""Finds the frameworks and libraries: the built-in ones, and those of installed packages."""

import fnmatch
import importlib
import importlib.util
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from imagesmith.model.errors import HostError
from imagesmith.suite.catalog import NO_FRAMEWORK

DATA_FILE = "data.toml"
_BUILT_IN = Path(__file__).parents[1]
# No plugin may have these names. A user's facts files are named after a table or a framework.
_RESERVED = ("archs", "bugs", "cudnn", "toolkits", NO_FRAMEWORK)


@dataclass(frozen=True)
class Plugin:
    """A framework or a library: the Python package that holds its data and its code."""

    name: str
    package: str
    folder: Path

    @cached_property
    def data(self) -> dict[str, Any]:
        """Returns the contents of the plugin's data.toml."""
        try:
            return tomllib.loads((self.folder / DATA_FILE).read_text("utf-8"))
        except (OSError, ValueError) as error:
            raise self.broken(f"its {DATA_FILE} cannot be read: {error}") from error

    @property
    def module(self) -> str:
        """Returns the name under which an image imports the framework or library."""
        return str(self.data.get("module", self.name))

    def load(self, module: str) -> ModuleType:
        """Imports and returns one of the plugin's modules, such as "recipe"."""
        try:
            return importlib.import_module(f"{self.package}.{module}")
        except Exception as error:  # a plugin's code can raise anything
            raise self.broken(f"its {module}.py cannot be imported: {error}") from error

    def broken(self, problem: str) -> HostError:
        """Returns the error that says that this plugin is broken, and why."""
        return _broken_plugin_error(self.name, self.package, problem)


@cache
def frameworks() -> dict[str, Plugin]:
    """Returns every framework plugin, bundled or installed, by name."""
    return _find_plugins("frameworks", {})


@cache
def libraries() -> dict[str, Plugin]:
    """Returns every library plugin, bundled or installed, by name."""
    plugins = _find_plugins("libraries", frameworks())
    framework_names = (*frameworks(), NO_FRAMEWORK)
    for library in plugins.values():
        if library.data.get("framework", NO_FRAMEWORK) not in framework_names:
            raise library.broken(f"its {DATA_FILE} names no known `framework` for its checks")
    return plugins


def data_of(name: str) -> dict[str, Any]:
    """Returns the contents of a plugin's data.toml, or {} if no plugin has that name.

    A stored certificate may name a plugin that is not installed here.
    """
    plugin = frameworks().get(name) or libraries().get(name)
    return plugin.data if plugin else {}


def is_among(library: str, packages: Collection[str]) -> bool:
    """Returns True if any of these package names is a distribution of the library."""
    globs = [library.replace("_", "-"), *data_of(library).get("packages", ())]
    return any(fnmatch.filter(packages, glob) for glob in globs)


def _find_plugins(kind: str, taken_names: Collection[str]) -> dict[str, Plugin]:
    """Returns the "frameworks" or the "libraries" by name: bundled ones, then installed ones.

    Raises HostError if an installed plugin has a name that is invalid, or already in use.
    """
    from importlib.metadata import entry_points  # slow to import

    plugins = {}
    for path in sorted(_BUILT_IN.glob(f"{kind}/*/{DATA_FILE}")):
        name = path.parent.name
        plugins[name] = Plugin(name, f"imagesmith.{kind}.{name}", path.parent)
    for point in sorted(entry_points(group=f"imagesmith.{kind}"), key=lambda point: point.name):
        name, package = point.name, point.value
        if name in plugins or name in taken_names or name in _RESERVED:
            raise _broken_plugin_error(name, package, "that name is taken")
        if not re.fullmatch("[a-z][a-z0-9_]*", name):
            raise _broken_plugin_error(
                name, package, "a name has only lower-case letters, digits and '_'"
            )
        plugins[name] = Plugin(name, package, _folder_of(name, package))
    return plugins


def _folder_of(name: str, package: str) -> Path:
    """Returns the folder of an installed plugin's package, or raises HostError."""
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        spec = None
    if not (spec and spec.submodule_search_locations):
        raise _broken_plugin_error(name, package, "its entry point does not name a package")
    return Path(next(iter(spec.submodule_search_locations)))


def _broken_plugin_error(name: str, package: str, problem: str) -> HostError:
    """Returns the error that says that a plugin is broken, and why."""
    message = f"The plugin {name} ({package}) is broken: {problem}."
    return HostError(message, "Correct it, or uninstall its package.", "plugin-broken")
