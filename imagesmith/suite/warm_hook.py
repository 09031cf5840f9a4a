"""Gives the programs of a warm image their compile caches, under any user id.

A warm image has this file as `_warm_caches`, and a .pth file calls `activate` as Python starts.
The caches are unpacked below /tmp, since a library must be able to add to its cache, and at the
path where they were made, since they hold absolute paths.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:  # every Python process of the image imports this module, so it must be light
    from typing import Dict, Optional, Tuple

FOLDER_PREFIX = "/tmp/warm-"
# Triton's key for its own driver module has the folder of libcuda, which differs between hosts.
DRIVER_VARIABLE = "TRITON_LIBCUDA_PATH"
DRIVER_LINKS = "driver"


def activate(root: str, archive: str, variables: "Dict[str, Tuple[Optional[str], str]]") -> None:
    """Unpacks the caches to `root`, once in each container, and sets their variables.

    Each variable comes with the image's own value and the warm one. Any other value is the choice
    of whoever runs the image, and stays. If `root` cannot be used, the program starts cold.
    """
    driver_folder = os.path.join(root, DRIVER_LINKS)
    try:
        if not os.path.exists(root):
            _unpack(archive, root)
        is_usable = os.lstat(root).st_uid == os.getuid() and _may_hold_programs(root)
    except OSError:
        is_usable = False

    for name, (cold_value, warm_value) in variables.items():
        if is_usable and os.environ.get(name) == cold_value:
            os.environ[name] = warm_value
        elif not is_usable and os.environ.get(name) == warm_value:  # another user started this one
            _set_or_remove(name, cold_value)
    if is_usable and "TRITON_CACHE_DIR" in variables and _has_driver_links(driver_folder):
        os.environ[DRIVER_VARIABLE] = driver_folder


def link_driver(libcuda: str, folder: str) -> None:
    """Makes links named libcuda.so and libcuda.so.1 to the driver, in place of any old links."""
    os.makedirs(folder, exist_ok=True)
    for name in ("libcuda.so", "libcuda.so.1"):
        new_link = os.path.join(folder, f"{name}.{os.getpid()}")
        os.symlink(libcuda, new_link)
        os.replace(new_link, os.path.join(folder, name))


def _set_or_remove(name: str, value: "Optional[str]") -> None:
    """Sets a variable, or removes the variable if `value` is None."""
    if value is None:
        del os.environ[name]
    else:
        os.environ[name] = value


def _may_hold_programs(folder: str) -> bool:
    """Returns True unless the folder's mount forbids running or writing the libraries in it."""
    return not os.statvfs(folder).f_flag & (os.ST_NOEXEC | os.ST_RDONLY)


def _unpack(archive: str, root: str) -> None:
    """Unpacks the archive beside `root` and renames it, so that no process sees half of it."""
    import shutil
    import tarfile
    import tempfile

    unfinished = tempfile.mkdtemp(prefix=".warm-", dir=os.path.dirname(root))
    try:
        with tarfile.open(archive) as caches:
            caches.extraction_filter = lambda member, _: member  # imagesmith wrote the archive
            caches.extractall(unfinished)
        os.rename(unfinished, root)
    except OSError:
        shutil.rmtree(unfinished, ignore_errors=True)  # the disk is full, or another was quicker


def _has_driver_links(folder: str) -> bool:
    """Links this host's driver in `folder` if needed. Returns False if there is no driver."""
    if os.path.exists(os.path.join(folder, "libcuda.so.1")):
        return True
    import ctypes

    try:
        ctypes.CDLL("libcuda.so.1")
        with open("/proc/self/maps", errors="replace") as maps:
            paths = [line.split(None, 5)[-1].strip() for line in maps if "/libcuda.so" in line]
        link_driver(paths[0], folder)
    except (OSError, IndexError):
        return False
    return True
