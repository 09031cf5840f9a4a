"""Finds the image's Python and frameworks, and fills in what a sandbox would otherwise lack."""

import contextlib
import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile
from typing import Dict, Iterator, NamedTuple, Optional

_LONGEST_TEMPORARY = 60  # multiprocessing puts sockets there, whose paths have 107 bytes at most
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
for folder in reversed([each for each in sys.path if os.path.isdir(each) and os.access(each, 4)]):
    for entry in os.listdir(folder):
        named = re.match(r"([\\w.]+)-([^-]+?)(-py.*)?\\.(dist|egg)-info$", entry)
        if named:
            versions[re.sub("[_.]+", "-", named.group(1)).lower()] = named.group(2)
origins = [spec and spec.has_location and spec.origin for spec in specs]
print("\\nframeworks", json.dumps([origins, versions]))
"""


class Installed(NamedTuple):
    files: Dict[str, str]  # of each of the modules that were asked for, and are there
    versions: Dict[str, str]  # of every package


def find_pythons(named: Optional[str], modules: Dict[str, str]) -> Dict[str, Optional[Installed]]:
    """Finds each Python, PATH's first, and what it has.

    A Python that does not run has None.
    """
    found: Dict[str, Optional[Installed]] = {}
    seen = set()
    for python in [named] if named else _pythons():
        identity = (os.path.realpath(os.path.dirname(python)), os.path.realpath(python))
        if identity not in seen:
            seen.add(identity)
            found[python] = _modules_of(python, modules)
    return found


def _modules_of(python: str, modules: Dict[str, str]) -> Optional[Installed]:
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        command = [python, "-c", _LIST_FRAMEWORKS, *modules.values()]
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=60, cwd="/")
        for line in output.decode(errors="replace").splitlines():
            if line.startswith("frameworks "):
                origins, versions = json.loads(line.partition(" ")[2])
                files = {n: os.path.realpath(file) for n, file in zip(modules, origins) if file}
                return Installed(files, versions)
    return None


def _pythons() -> Iterator[str]:
    yield sys.executable
    yield from filter(None, map(shutil.which, ("python3", "python")))
    for place in _PLACES:
        for name in ("python3", "python3.[0-9]", "python3.[0-9][0-9]"):
            yield from sorted(glob.glob(f"{place}/bin/{name}"))


def make_habitable(scratch: str) -> None:
    """A writable home and working folder, and a user name. The image's own are kept if they do."""
    home = os.path.expanduser("~")
    if not _is_writable(home):
        os.environ.setdefault("PYTHONUSERBASE", os.path.join(home, ".local"))
        os.environ["HOME"] = tempfile.mkdtemp(prefix="home-", dir=scratch)
    if not _is_writable("."):
        os.chdir(tempfile.mkdtemp(prefix="work-", dir=scratch))
    os.environ.setdefault("USER", "root" if os.getuid() == 0 else "user")


def _is_writable(folder: str) -> bool:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def add_library_folder(folder: str) -> None:
    """Last on the path, so that the image's own choices win, as they do in ordinary use."""
    for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH"):
        os.environ[name] = os.pathsep.join(filter(None, [os.environ.get(name), folder]))


def register_libraries(folder: str) -> None:
    """Some programs look the driver up in the loader's cache, where NVIDIA's toolkit puts it."""
    with contextlib.suppress(OSError):
        quiet = subprocess.DEVNULL
        subprocess.call(["/sbin/ldconfig", "-X", folder], stdout=quiet, stderr=quiet)


def link_driver(libcuda: str, scratch: str) -> None:
    """Compilers and some frameworks want the unversioned libcuda.so, which runtimes leave out."""
    folder = tempfile.mkdtemp(prefix="lib-", dir=scratch)
    for name in ("libcuda.so", "libcuda.so.1"):
        os.symlink(libcuda, os.path.join(folder, name))
    add_library_folder(folder)
    os.environ.setdefault("TRITON_LIBCUDA_PATH", folder)


def hides_gpus() -> bool:
    """Whether the image itself tells CUDA to use no GPU. Any other choice of GPUs is replaced."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    return not (setting[:1].isdigit() or setting.startswith(("GPU-", "MIG-")))


def forces_jit() -> bool:
    return os.environ.get("CUDA_FORCE_PTX_JIT", os.environ.get("CUDA_FORCE_JIT")) == "1"


def worker_defaults(folder: str) -> Dict[str, str]:
    if len(folder) > _LONGEST_TEMPORARY:  # the same folder, by a short name
        folder = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"
    return {
        "TMPDIR": folder,
        "PYTHONIOENCODING": "utf-8:replace",  # Python 3.6 with no locale prints ASCII alone
        "PYTHONUNBUFFERED": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # one kernel is not worth a pool of processes
        "NCCL_SOCKET_IFNAME": "lo",  # the sandbox has no other
    }
