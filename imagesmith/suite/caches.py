"""Finds what workloads compile, and gathers their compile caches for a warm image."""

import base64
import fnmatch
import glob
import io
import os
import subprocess
import tarfile
from typing import Any, Dict, Iterator, List, Tuple

from imagesmith.suite import warm_hook

Caches = Dict[str, Dict[str, Any]]  # the rows of compat/data/caches.toml
Variables = Dict[str, str]

_CHUNK = 1 << 20
_PRINT_SITE = "import sysconfig; print('\\n' + sysconfig.get_path('purelib'))"


def compiled_since(began: float, caches: Caches, env: Variables) -> Dict[str, Dict[str, float]]:
    """Returns, by cache, the number of files compiled since `began`, and the seconds they span."""
    compiled = {}
    for name, cache in caches.items():
        times = []
        for folder in _folders_of(name, cache, env):
            times += [time for time in _times_of_compiled_files(folder, cache) if time >= began]
        if times:
            compiled[name] = {"files": len(times), "seconds": round(max(times) - min(times), 1)}
    return compiled


class Warming:
    """A run whose caches are to be kept."""

    def __init__(
        self, caches: Caches, root: str, image_env: Variables, program_folders: List[str]
    ) -> None:
        """Chooses a folder for each cache: below `root`, unless the image has filled its own.

        A folder is not a cache's own if it holds `root` or one of `program_folders`. What the
        workloads write there may be anything, and must stay out of the image.
        """
        self._root = root
        self._caches = caches
        self.kept_in_place: List[str] = []
        self._moved: List[str] = []
        for name, cache in caches.items():
            folder = image_env.get(cache["variable"], "")
            is_own = os.path.isabs(folder) and not _holds_any(folder, [root, *program_folders])
            if is_own and _times_of_compiled_files(folder, cache):
                self.kept_in_place.append(os.path.normpath(folder))
            else:
                self._moved.append(name)

    def prepare(self, libcuda: str) -> Variables:
        """Makes the caches' folders, and returns the variables that lead workloads to them."""
        driver_folder = os.path.join(self._root, warm_hook.DRIVER_LINKS)
        warm_hook.link_driver(libcuda, driver_folder)
        variables = {warm_hook.DRIVER_VARIABLE: driver_folder}
        for name in self._moved:
            os.makedirs(os.path.join(self._root, name), exist_ok=True)
            variables.update(self._variables_of(name))
        return variables

    def used_variables(self) -> Variables:
        """Returns the variables of those caches below the root that hold any file."""
        variables = {}
        for name in self._moved:
            if any(_files_below(os.path.join(self._root, name))):
                variables.update(self._variables_of(name))
        return variables

    def pieces(self, began: float) -> Iterator[str]:
        """Yields a tar.gz in base64 pieces: all below the root, and new files of other caches."""
        paths = [path for path, _ in _files_below(self._root)]
        for folder in self.kept_in_place:
            paths += [path for path, modified in _files_below(folder) if modified >= began]
        buffer = io.BytesIO()
        with tarfile.open(
            fileobj=buffer,
            mode="w:gz",
            compresslevel=3,
            format=tarfile.PAX_FORMAT,
            dereference=True,
        ) as archive:
            for path in sorted(paths):
                archive.add(path)
        data = buffer.getvalue()
        for start in range(0, len(data), _CHUNK):
            yield base64.b64encode(data[start : start + _CHUNK]).decode()

    def _variables_of(self, name: str) -> Variables:
        """Returns the variables that put one cache below the root."""
        cache = self._caches[name]
        return {**cache.get("settings", {}), cache["variable"]: os.path.join(self._root, name)}


def site_packages_of(python: str) -> str:
    """Returns the folder in which a Python reads .pth files."""
    output = subprocess.check_output([python, "-c", _PRINT_SITE])
    return os.path.realpath(os.fsdecode(output.splitlines()[-1]))


def _folders_of(name: str, cache: Dict[str, Any], env: Variables) -> List[str]:
    """Returns the folders in which a program with these variables may have kept a cache."""
    folders = glob.glob(f"{warm_hook.FOLDER_PREFIX}*/{name}")
    if env.get(cache["variable"]):
        folders.append(env[cache["variable"]])
    else:
        home = glob.escape(env.get("HOME", "/").rstrip("/"))
        for pattern in cache["folders"]:
            folders += glob.glob(pattern.replace("~", home, 1))
    return sorted({os.path.realpath(folder) for folder in folders})


def _holds_any(folder: str, paths: List[str]) -> bool:
    """Returns True if any of the paths is the folder, or lies below it."""
    folder = os.path.realpath(folder)
    return any(os.path.commonpath([folder, os.path.realpath(path)]) == folder for path in paths)


def _times_of_compiled_files(folder: str, cache: Dict[str, Any]) -> List[float]:
    """Returns the modification time of each file in a cache's folder that a compilation wrote."""
    times = []
    for path, modified in _files_below(folder):
        relative_path = os.path.relpath(path, folder)
        if any(fnmatch.fnmatchcase(relative_path, pattern) for pattern in cache["compiled"]):
            times.append(modified)
    return times


def _files_below(folder: str) -> Iterator[Tuple[str, float]]:
    """Yields the path and the modification time of every plain file below a folder."""
    for parent, _, names in os.walk(folder):
        for name in names:
            path = os.path.join(parent, name)
            if os.path.isfile(path) and not os.path.islink(path):
                yield path, os.path.getmtime(path)
