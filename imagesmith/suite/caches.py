"""Finds what workloads compile, and gathers their compile caches for a warm image."""

import base64
import filecmp
import fnmatch
import glob
import io
import json
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator, List, Tuple

from imagesmith.suite import warm_hook

Caches = Dict[str, Dict[str, Any]]  # the rows of compat/data/caches.toml
Variables = Dict[str, str]
Times = Dict[str, float]  # when each file was last written, by its path

_CHUNK = 1 << 20
_PRINT_SITE = "import sysconfig; print('\\n' + sysconfig.get_path('purelib'))"


def compiled_since(
    began: float, caches: Caches, env: Variables, application_folders: List[str]
) -> Dict[str, Dict[str, float]]:
    """Returns, by cache, the number of files compiled since `began`, and the seconds that took.

    The seconds start with the first new file beside a compiled one, such as its source or its
    build.ninja. So one long compilation counts in full.
    """
    compiled = {}
    for name, cache in caches.items():
        new_files, new_compiled = {}, {}
        for folder in _folders_of(name, cache, env, application_folders):
            all_files = dict(_files_below(folder))
            files = {path: time for path, time in all_files.items() if time >= began}
            old_paths = [path for path in all_files if path not in files]
            new_files.update(files)
            new_compiled.update(_without_copies(_compiled_among(files, folder, cache), old_paths))
        if new_compiled:
            parents = {os.path.dirname(path) for path in new_compiled}
            times = [time for path, time in new_files.items() if os.path.dirname(path) in parents]
            seconds = max(new_compiled.values()) - min(times)
            compiled[name] = {"files": len(new_compiled), "seconds": round(seconds, 1)}
    return compiled


def folders_for_checks(caches: Caches, env: Variables, scratch: str) -> Variables:
    """Returns variables that give the checks a folder of their own for each cache that is empty.

    Otherwise a workload would find what the checks have compiled, and would seem to start warm.
    """
    variables = {}
    for name, cache in caches.items():
        folders = _folders_of(name, cache, env, [])
        if not any(any(_files_below(folder)) for folder in folders):
            variables[cache["variable"]] = tempfile.mkdtemp(prefix=f"{name}-", dir=scratch)
    return variables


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
        self._image_env = image_env
        self.kept_in_place: Dict[str, str] = {}  # each folder, by the cache's name
        self._moved: List[str] = []
        for name, cache in caches.items():
            folder = image_env.get(cache["variable"], "")
            is_own = os.path.isabs(folder) and not _holds_any(folder, [root, *program_folders])
            if is_own and _compiled_among(dict(_files_below(folder)), folder, cache):
                self.kept_in_place[name] = os.path.normpath(folder)
            else:
                self._moved.append(name)

    def prepare(self, libcuda: str) -> Variables:
        """Makes the caches' folders, and returns the variables that lead workloads to them."""
        driver_folder = os.path.join(self._root, warm_hook.DRIVER_LINKS)
        warm_hook.link_driver(libcuda, driver_folder)
        warm_hook.link_config(self._root)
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

    def note_source_times(self, code_folders: List[str]) -> None:
        """Lists for the hook the sources whose time in Numba's indexes has a fraction."""
        listing = Path(self._root, warm_hook.SOURCE_TIMES)
        indexes = [path.read_bytes() for path in listing.parent.rglob(warm_hook.NUMBA_INDEXES)]
        if not indexes:
            return
        content = b"".join(indexes)
        times = {}
        for folder in code_folders:
            for path, time in _files_below(folder):
                if path.endswith(".py") and time % 1 and warm_hook.pickled_time(time) in content:
                    times[path] = time
        listing.write_text(json.dumps(times))

    def pieces(self, began: float, other_files: Dict[str, str]) -> Iterator[str]:
        """Yields a tar.gz in base64 pieces: all below the root, and new files of other caches.

        `other_files` are added too. It has the place that each is to have, by its present path.
        """
        paths = [path for path, _ in _files_below(self._root)]
        for folder in self.kept_in_place.values():
            paths += [path for path, modified in _files_below(folder) if modified >= began]
        places = {path: path for path in paths}
        places.update(other_files)
        buffer = io.BytesIO()
        with tarfile.open(
            fileobj=buffer,
            mode="w:gz",
            compresslevel=3,
            format=tarfile.PAX_FORMAT,
            dereference=True,
        ) as archive:
            for path, place in sorted(places.items()):
                _add_file(archive, path, place)
        data = buffer.getvalue()
        for start in range(0, len(data), _CHUNK):
            yield base64.b64encode(data[start : start + _CHUNK]).decode()

    def _variables_of(self, name: str) -> Variables:
        """Returns the variables that put one cache below the root. The image's settings stay."""
        cache = self._caches[name]
        variables = {cache["variable"]: os.path.join(self._root, name)}
        for variable, value in cache.get("settings", {}).items():
            if variable not in self._image_env:
                variables[variable] = value.format(root=self._root)
        return variables


def site_packages_of(python: str) -> str:
    """Returns the folder in which a Python reads .pth files."""
    output = subprocess.check_output([python, "-c", _PRINT_SITE])
    return os.path.realpath(os.fsdecode(output.splitlines()[-1]))


def _folders_of(
    name: str, cache: Dict[str, Any], env: Variables, application_folders: List[str]
) -> List[str]:
    """Returns the folders in which a program with these variables may have kept a cache."""
    folders = glob.glob(f"{warm_hook.FOLDER_PREFIX}*/{name}")
    folders += glob.glob(f"{warm_hook.FOLDER_PREFIX}*-{name}")
    if env.get(cache["variable"]):
        folders.append(env[cache["variable"]])
    else:
        home = glob.escape(env.get("HOME", "/").rstrip("/"))
        for pattern in cache["folders"]:
            folders += glob.glob(pattern.replace("~", home, 1))
        for application in application_folders:
            for pattern in cache.get("beside_code", ()):
                folders += glob.glob(os.path.join(glob.escape(application), pattern))
    return sorted({os.path.realpath(folder) for folder in folders})


def _add_file(archive: tarfile.TarFile, path: str, place: str) -> None:
    """Adds a file to the archive as `place`, with its time rounded down to whole seconds.

    A float may round that time up, and Ninja builds again if a file is newer than it has recorded.
    """
    entry = archive.gettarinfo(path, place)
    entry.mtime = os.stat(path).st_mtime_ns // 1_000_000_000
    with open(path, "rb") as file:
        archive.addfile(entry, file)


def _holds_any(folder: str, paths: List[str]) -> bool:
    """Returns True if any of the paths is the folder, or lies below it."""
    folder = os.path.realpath(folder)
    return any(os.path.commonpath([folder, os.path.realpath(path)]) == folder for path in paths)


def _compiled_among(files: Times, folder: str, cache: Dict[str, Any]) -> Times:
    """Returns those files of a cache's folder that a compilation wrote."""
    compiled = {}
    for path, modified in files.items():
        relative_path = os.path.relpath(path, folder)
        if any(fnmatch.fnmatchcase(relative_path, pattern) for pattern in cache["compiled"]):
            compiled[path] = modified
    return compiled


def _without_copies(new_files: Times, old_paths: List[str]) -> Times:
    """Returns the new files that are not a copy of an old file in the same folder.

    On a hit, Inductor writes a kernel's machine code again if Triton has cut its long name short.
    """
    old_by_place: Dict[Tuple[str, int], List[str]] = {}  # by folder and size
    for path in old_paths:
        old_by_place.setdefault((os.path.dirname(path), os.path.getsize(path)), []).append(path)
    originals = {}
    for path, time in new_files.items():
        candidates = old_by_place.get((os.path.dirname(path), os.path.getsize(path)), [])
        if not any(filecmp.cmp(path, old_path, shallow=False) for old_path in candidates):
            originals[path] = time
    return originals


def _files_below(folder: str) -> Iterator[Tuple[str, float]]:
    """Yields the path and the modification time of every plain file below a folder."""
    for parent, _, names in os.walk(folder):
        for name in names:
            path = os.path.join(parent, name)
            if os.path.isfile(path) and not os.path.islink(path):
                yield path, os.path.getmtime(path)
