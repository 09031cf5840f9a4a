"""Gives the programs of a warm image their compile caches, under any user id.

A warm image has this file as `_warm_caches`, and a .pth file calls `activate` as Python starts.
The caches are unpacked below /tmp, since a library must be able to add to its cache, and at the
path where they were made, since they hold absolute paths.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:  # every Python process of the image imports this module, so it must be light
    from typing import Callable, Dict, Optional, Tuple

FOLDER_PREFIX = "/tmp/warm-"
# Triton's key for its own driver module has the folder of libcuda, which differs between hosts.
DRIVER_VARIABLE = "TRITON_LIBCUDA_PATH"
DRIVER_LINKS = "driver"
# vLLM's key has the folder of its settings, which differs between users.
CONFIG_LINK = "config"
# Numba's index has the time of each source file, and a push to a registry drops the fraction of a
# second. This file has the times that the index was made with, by each source's path.
SOURCE_TIMES = "Numba/source-times.json"
NUMBA_INDEXES = "*.nbi"

_BINARIES = (".so", ".o", ".a", ".cubin")  # a compiler replaces such a file, and never edits it
_TRITON_GROUPS = "__grp__*"  # each lists a kernel's files by their absolute paths


def activate(
    root: str,
    archive: str,
    variables: "Dict[str, Tuple[Optional[str], str]]",
    filled_caches: "Dict[str, Tuple[str, str]]",
) -> None:
    """Makes the caches ready, once for each user of a container, and sets their variables.

    Each of `variables` comes with the image's own value and the warm one. Any other value is the
    choice of whoever runs the image, and stays. `filled_caches` has the variable and the folder of
    each cache that lies in the image itself, by the cache's name.
    """
    _use_archive(root, archive, variables)
    for name, (variable, folder) in filled_caches.items():
        _use_filled_cache(root, name, variable, folder)


def link_driver(libcuda: str, folder: str) -> None:
    """Makes links named libcuda.so and libcuda.so.1 to the driver, in place of any old links."""
    os.makedirs(folder, exist_ok=True)
    for name in ("libcuda.so", "libcuda.so.1"):
        new_link = os.path.join(folder, f"{name}.{os.getpid()}")
        os.symlink(libcuda, new_link)
        os.replace(new_link, os.path.join(folder, name))


def link_config(root: str) -> None:
    """Links this user's folder of settings in `root`, so that it has one path for every user."""
    link = os.path.join(root, CONFIG_LINK)
    if os.path.lexists(link):
        return
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    try:
        os.symlink(folder, link)
        os.makedirs(folder, exist_ok=True)
    except OSError:
        pass  # another process was quicker, or this user cannot keep settings


def pickled_time(seconds: float) -> bytes:
    """Returns the bytes that stand for a file's time in Numba's index."""
    import struct

    return struct.pack(">d", seconds)


def _use_archive(
    root: str, archive: str, variables: "Dict[str, Tuple[Optional[str], str]]"
) -> None:
    """Unpacks the archive and points the variables at it. If it cannot, the program starts cold."""
    folder = _unpacked_folder(root, archive)
    for name, (cold_value, warm_value) in variables.items():
        value = os.environ.get(name)
        if value != cold_value and _without_user_id(value or "", root) != warm_value:
            continue
        if folder:
            os.environ[name] = warm_value.replace(root, folder)
        elif cold_value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = cold_value
    if not folder:
        return
    if any(value.startswith(f"{root}/{CONFIG_LINK}/") for _, value in variables.values()):
        link_config(folder)
    driver_folder = os.path.join(folder, DRIVER_LINKS)
    if _has_driver_links(driver_folder):
        os.environ[DRIVER_VARIABLE] = driver_folder


def _unpacked_folder(root: str, archive: str) -> "Optional[str]":
    """Returns this user's folder with the archive's files, or None if /tmp cannot hold programs.

    That is `root`, unless another user has taken it. A cache holds code, so users never share one.
    """
    for folder in (root, f"{root}-{os.getuid()}"):
        if _is_own_folder(folder, lambda new: _unpack(archive, new), root):
            is_forbidden = os.statvfs(folder).f_flag & (os.ST_NOEXEC | os.ST_RDONLY)
            return None if is_forbidden else folder
    return None


def _use_filled_cache(root: str, name: str, variable: str, folder: str) -> None:
    """Points the variable at a writable mirror of the image's cache, if that cache is read-only."""
    value = os.environ.get(variable, "")
    if value != folder and _without_user_id(value, root) != f"{root}/{name}":
        return
    os.environ[variable] = folder
    if os.access(folder, os.W_OK):
        return
    mirror = f"{root}-{os.getuid()}-{name}"
    original = os.path.normpath(folder)
    if _is_own_folder(mirror, lambda new: _mirror(original, new), original):
        os.environ[variable] = mirror


def _without_user_id(value: str, root: str) -> str:
    """Turns ROOT-1000/NAME and ROOT-1000-NAME, which a parent process has set, into ROOT/NAME."""
    if not value.startswith(f"{root}-"):
        return value
    return f"{root}/" + value[len(root) :].lstrip("-0123456789/")


def _is_own_folder(folder: str, fill: "Callable[[str], None]", made_at: str) -> bool:
    """Makes the folder if it is missing. Returns True if it is there, and belongs to this user."""
    try:
        if not os.path.lexists(folder):
            _make_folder(folder, fill, made_at)
        return os.lstat(folder).st_uid == os.getuid()
    except OSError:
        return False


def _make_folder(folder: str, fill: "Callable[[str], None]", made_at: str) -> None:
    """Fills a new folder and then renames it, so that no process sees half of it.

    `made_at` is the path that the caches had as they were made.
    """
    import shutil
    import tempfile

    unfinished = tempfile.mkdtemp(prefix=".warm-", dir=os.path.dirname(folder))
    try:
        fill(unfinished)
        if folder != made_at:
            old, new = os.fsencode(f"{made_at}/"), os.fsencode(f"{folder}/")
            _replace_in_files(unfinished, _TRITON_GROUPS, old, new)
        os.rename(unfinished, folder)
    except OSError:
        shutil.rmtree(unfinished, ignore_errors=True)  # the disk is full, or another was quicker


def _unpack(archive: str, folder: str) -> None:
    """Unpacks the archive's files into the folder, with their modes and times."""
    import tarfile

    with tarfile.open(archive, "r:") as caches:
        caches.extraction_filter = lambda member, _: member  # imagesmith wrote the archive
        caches.extractall(folder)
    if os.path.exists(os.path.join(folder, SOURCE_TIMES)):
        _update_source_times(os.path.join(folder, SOURCE_TIMES))


def _update_source_times(listing: str) -> None:
    """Gives Numba's indexes the present time of each source that has only lost its fraction."""
    import json

    with open(listing) as file:
        old_times = json.load(file)
    for source, old_time in old_times.items():
        new_time = os.path.getmtime(source) if os.path.exists(source) else 0
        if new_time == int(new_time) and abs(new_time - old_time) < 1:
            old, new = pickled_time(old_time), pickled_time(new_time)
            _replace_in_files(os.path.dirname(listing), NUMBA_INDEXES, old, new)


def _mirror(original: str, folder: str) -> None:
    """Fills the folder with links to the binaries in `original`, and copies of its other files."""
    import shutil

    for parent, folders, names in os.walk(original):
        new_parent = os.path.join(folder, os.path.relpath(parent, original))
        os.makedirs(new_parent, exist_ok=True)
        for name in folders + names:
            source, target = os.path.join(parent, name), os.path.join(new_parent, name)
            is_file = os.path.isfile(source) and os.access(source, os.R_OK)
            if is_file and not name.endswith(_BINARIES):
                shutil.copy2(source, target)
            elif is_file or os.path.islink(source):
                os.symlink(source, target)


def _replace_in_files(folder: str, pattern: str, old: bytes, new: bytes) -> None:
    """Replaces bytes in the files below a folder whose names match the pattern."""
    from pathlib import Path

    for path in Path(folder).rglob(pattern):
        path.write_bytes(path.read_bytes().replace(old, new))


def _has_driver_links(folder: str) -> bool:
    """Links this host's driver in `folder` if needed. Returns False if there is no driver."""
    if os.path.exists(os.path.join(folder, "libcuda.so.1")):
        return True
    try:
        import ctypes

        ctypes.CDLL("libcuda.so.1")
        with open("/proc/self/maps", errors="replace") as maps:
            paths = [line.split(None, 5)[-1].strip() for line in maps if "/libcuda.so" in line]
        link_driver(paths[0], folder)
    except (ImportError, OSError, IndexError):
        return False
    return True
