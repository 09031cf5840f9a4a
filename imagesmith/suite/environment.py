"""Reads and sets up the environment that the checks run in: folders, variables and libraries."""

import contextlib
import os
import subprocess
import tempfile
from typing import Dict, Optional

from imagesmith.suite import warm_hook

# Characters in the path of TMPDIR. multiprocessing puts sockets there, and the whole path of a
# socket may have 107 bytes at most.
_LONGEST_TEMPORARY = 60


def ensure_home_and_user(scratch: str) -> None:
    """Gives this process a writable home, a writable working folder and a user name.

    The image's own are kept where they work. New folders are made in `scratch`.
    """
    home = os.path.expanduser("~")
    if not _is_writable(home):
        os.environ.setdefault("PYTHONUSERBASE", os.path.join(home, ".local"))
        os.environ["HOME"] = tempfile.mkdtemp(prefix="home-", dir=scratch)
    if not _is_writable("."):
        os.chdir(tempfile.mkdtemp(prefix="work-", dir=scratch))
    os.environ.setdefault("USER", "root" if os.getuid() == 0 else "user")


def _is_writable(folder: str) -> bool:
    """Returns True if a file can really be created in the folder."""
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def add_library_folder(folder: str) -> None:
    """Appends the folder to LD_LIBRARY_PATH and LIBRARY_PATH.

    It goes last, so that the image's own libraries win, as they do in ordinary use.
    """
    for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH"):
        os.environ[name] = append_to_path(os.environ.get(name), folder)


def append_to_path(path: Optional[str], folder: str) -> str:
    """Returns a search path with the folder at its end. The path may be empty or None."""
    return path + os.pathsep + folder if path else folder


def register_libraries(folder: str) -> None:
    """Adds the folder's libraries to the loader's cache with ldconfig, if that is possible.

    Some programs look the driver up in that cache, because NVIDIA's container toolkit puts it
    there.
    """
    with contextlib.suppress(OSError):
        quiet = subprocess.DEVNULL
        subprocess.call(["/sbin/ldconfig", "-X", folder], stdout=quiet, stderr=quiet)


def link_driver(libcuda: str, scratch: str) -> None:
    """Makes links named libcuda.so and libcuda.so.1 to the driver, and puts them on the path.

    Compilers and some frameworks need the name libcuda.so, which container runtimes leave out.
    """
    folder = tempfile.mkdtemp(prefix="lib-", dir=scratch)
    warm_hook.link_driver(libcuda, folder)
    add_library_folder(folder)
    os.environ.setdefault(warm_hook.DRIVER_VARIABLE, folder)


def hides_gpus() -> bool:
    """Returns True if the image's CUDA_VISIBLE_DEVICES tells CUDA to use no GPU.

    The suite keeps such a setting, and replaces any other choice of GPUs.
    """
    setting = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    return not (setting[:1].isdigit() or setting.startswith(("GPU-", "MIG-")))


def forces_jit() -> bool:
    """Returns True if the image's variables make the driver compile PTX and ignore machine code."""
    return os.environ.get("CUDA_FORCE_PTX_JIT", os.environ.get("CUDA_FORCE_JIT")) == "1"


def worker_defaults(folder: str) -> Dict[str, str]:
    """Returns the variables that every worker gets. `folder` becomes its temporary folder."""
    if len(folder) > _LONGEST_TEMPORARY:  # name the same folder by a shorter path
        folder = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"
    return {
        "TMPDIR": folder,
        "PYTHONIOENCODING": "utf-8:replace",  # Python 3.6 with no locale prints ASCII alone
        "PYTHONUNBUFFERED": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # one kernel is not worth a pool of processes
        "NCCL_SOCKET_IFNAME": "lo",  # the sandbox has no other network interface
    }
