"""Finds the image's Pythons, and chooses the Python, frameworks and libraries to test."""

import contextlib
import fnmatch
import glob
import json
import os
import shutil
import subprocess
import sys
from typing import Any, Dict, List, NamedTuple, Optional

from imagesmith.suite.catalog import NO_FRAMEWORK, numbers

Plugins = Dict[str, Dict[str, Any]]  # the job's settings for each framework and library, by name

# Where images keep a Python environment that is not on PATH.
_PLACES = (
    "/opt/*",
    "/opt/*/envs/*",
    "/opt/*/.venv",
    "/*venv*",
    "/*/.venv",
    "/*/venv",
    "/root/*",
    "/root/*/envs/*",
    "/root/.pyenv/versions/*",
    "/home/*/*",
    "/home/*/.venv",
    "/home/*/*/envs/*",
    "/usr/local",
    "/usr",
)
# Prints the file of each module in its arguments, and every package's version. It imports neither.
_LIST_FRAMEWORKS = """
import json, os, re, sys
from importlib.util import find_spec
assert sys.version_info >= (3, 6)
def find(name):
    try:
        return find_spec(name)
    except ImportError:  # the package above it is missing
        return None
specs = list(map(find, sys.argv[1:]))
versions = {}
for folder in reversed([path for path in sys.path if os.path.isdir(path) and os.access(path, 4)]):
    for entry in os.listdir(folder):
        named = re.match(r"([\\w.]+)-([^-]+?)(-py.*)?\\.(dist|egg)-info$", entry)
        if named:
            versions[re.sub("[_.]+", "-", named.group(1)).lower()] = named.group(2)
origins = [spec and spec.has_location and spec.origin for spec in specs]
print("\\nframeworks", json.dumps([origins, versions]))
"""


class Installed(NamedTuple):
    """What one Python has installed."""

    files: Dict[str, str]  # by plugin, the file of its module; only for modules that are there
    versions: Dict[str, str]  # by package


def survey_image(job: Dict[str, Any]) -> Dict[str, Any]:
    """Chooses the Python, frameworks and libraries to test, and returns the "image" event."""
    plugins = job["plugins"]
    pythons = _inspect_pythons(job["python"], plugins)
    python = _choose_python(pythons, plugins)
    installed = pythons[python] or Installed({}, {})

    tested = _framework_files(installed, plugins)
    if job["only"]:
        tested = {name: file for name, file in tested.items() if name in job["only"]}

    libraries = {}  # by library whose checks will run, the framework that they run on
    library_versions = {}  # also of the libraries that are too old for their checks
    for name in installed.files:
        plugin = plugins[name]
        if plugin["framework"] not in (*tested, NO_FRAMEWORK):
            continue
        version = _library_version(plugin["packages"], installed)
        if version:
            library_versions[name] = version
        if numbers(version or "0") >= numbers(plugin["checks_since"]):
            libraries[name] = plugin["framework"]

    return {
        "event": "image",
        "python": python,
        "python_runs": pythons[python] is not None,
        "frameworks": list(tested),
        "libraries": libraries,
        "library_versions": library_versions,
        "files": {name: installed.files[name] for name in (*tested, *libraries)},
        "untested": _untested_frameworks(pythons, tested, plugins),
    }


def _choose_python(pythons: Dict[str, Optional[Installed]], plugins: Plugins) -> str:
    """Returns the first Python with a framework, or else with a library, or else the first."""
    for python, installed in pythons.items():
        if _framework_files(installed, plugins):
            return python
    for python, installed in pythons.items():
        if installed and installed.files:
            return python
    return next(iter(pythons))


def _framework_files(installed: Optional[Installed], plugins: Plugins) -> Dict[str, str]:
    """Returns the file of each framework that a Python has. Libraries are left out."""
    if installed is None:
        return {}
    # Only a library names a framework, which is the one that its checks run on.
    return {name: file for name, file in installed.files.items() if not plugins[name]["framework"]}


def _library_version(package_globs: List[str], installed: Installed) -> Optional[str]:
    """Returns the version of the last installed package that matches a glob, or None."""
    version = None
    for package_glob in package_globs:
        for package in fnmatch.filter(installed.versions, package_glob):
            version = installed.versions[package]
    return version


def _untested_frameworks(
    pythons: Dict[str, Optional[Installed]], tested: Dict[str, str], plugins: Plugins
) -> Dict[str, List[str]]:
    """Returns, by Python, the frameworks whose installed copy is not one of the `tested` files."""
    untested = {}
    for python, installed in pythons.items():
        files = _framework_files(installed, plugins)
        names = [name for name, file in files.items() if file != tested.get(name)]
        if names:
            untested[python] = names
    return untested


def _inspect_pythons(named: Optional[str], plugins: Plugins) -> Dict[str, Optional[Installed]]:
    """Returns what each Python in the image has installed, or None for one that does not run.

    The Pythons on PATH come first. If the user has `named` a Python, only that one is inspected.
    """
    candidates = [named] if named else _candidate_pythons()
    pythons: Dict[str, Optional[Installed]] = {}
    seen = set()
    for python in candidates:
        # The Pythons of two virtual environments may be links to the same program.
        identity = (os.path.realpath(os.path.dirname(python)), os.path.realpath(python))
        if identity not in seen:
            seen.add(identity)
            pythons[python] = _inspect_python(python, plugins)
    return pythons


def _inspect_python(python: str, plugins: Plugins) -> Optional[Installed]:
    """Runs a Python to learn which plugins' modules and which packages it has. None if it fails."""
    modules = [plugin["module"] for plugin in plugins.values()]
    command = [python, "-c", _LIST_FRAMEWORKS, *modules]
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=60, cwd="/")
        for line in output.decode(errors="replace").splitlines():
            if line.startswith("frameworks "):
                origins, versions = json.loads(line.partition(" ")[2])
                files = {}
                for name, origin in zip(plugins, origins):
                    if origin:
                        files[name] = os.path.realpath(origin)
                return Installed(files, versions)
    return None


def _candidate_pythons() -> List[str]:
    """Returns the paths of this Python, of those on PATH, and of those in the usual places."""
    paths = [sys.executable]
    for name in ("python3", "python"):
        on_path = shutil.which(name)
        if on_path:
            paths.append(on_path)
    for place in _PLACES:
        for name in ("python3", "python3.[0-9]", "python3.[0-9][0-9]"):
            paths += sorted(glob.glob(f"{place}/bin/{name}"))
    return paths
