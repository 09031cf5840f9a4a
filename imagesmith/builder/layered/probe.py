"""Works out from a base's files what `probe_base.sh` would print inside it. Pure."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

from imagesmith.builder.layered.files import Files
from imagesmith.builder.layered.image_config import DEFAULT_PATH
from imagesmith.builder.layered.loader_cache import Library, cached_libraries

_COMMANDS = ("apt-get", "bzip2", "cargo", "curl", "g++")
_PYTHONS = ("python3", "python", *(f"python3.{minor}" for minor in range(20, 5, -1)))
# Each line is printed if the base has the file beside it.
_CUDA_FILES = {
    "cuda-compat yes": "usr/local/cuda/compat/libcuda.so.1",
    "command nvcc": "usr/local/cuda/bin/nvcc",
    "cuda-headers yes": "usr/local/cuda/include/cuda_fp16.h",
}


def probe(files: Files, env: Mapping[str, str]) -> str:
    """Returns the text that `probe_base.sh` would print in an image with these files."""
    search_path = env.get("PATH", DEFAULT_PATH).split(":")
    libraries = cached_libraries(files)

    lines = [f"glibc {_glibc_version(files, libraries)}"]
    if gcc := _which(files, search_path, "gcc"):
        lines.append(f"gcc {_gcc_version(files, gcc)}")
    lines.append(f"system {_distribution(files)}")
    for name in _installed_tools(files, search_path, libraries):
        lines.append(f"command {name}")
    for name in _PYTHONS:
        program = _which(files, search_path, name)
        if program and (description := _describe_python(files, program)):
            lines.append(f"python {description}")
    for line, path in _CUDA_FILES.items():
        if files.find(path):
            lines.append(line)
    for library in libraries:
        if re.match(r"lib(cu|nv|nccl)", library.name):
            lines.append(f"library /{files.resolve(library.path)}")
    return "\n".join(lines)


def _which(files: Files, search_path: Sequence[str], name: str) -> str | None:
    """Returns the path of the first executable called `name` in the folders of `search_path`."""
    for folder in search_path:
        path = posixpath.join(folder, name)
        node = files.find(path)
        if node and node.mode & 0o111:
            return path
    return None


def _glibc_version(files: Files, libraries: Sequence[Library]) -> str:
    """Returns the version of the image's glibc, or "" if it has none."""
    for library in libraries:
        if library.name == "libc.so.6" and (version := files.note(library.path)):
            return version
    return ""


def _gcc_version(files: Files, gcc: str) -> str:
    """Returns the version of the compiler at the path `gcc`, from its name or its own folder."""
    if match := re.search(r"gcc-(\d+)$", files.resolve(gcc)):
        return match[1]
    for path in files.nodes:
        if match := re.fullmatch(r"usr/lib/gcc/[^/]+/(\d[\d.]*)/crtbegin\.o", path):
            return match[1]
    return ""


def _distribution(files: Files) -> str:
    """Returns the Linux distribution and its version from /etc/os-release, as in debian:12."""
    fields = dict(re.findall(r'^(\w+)="?([^"\n]*)', files.note("etc/os-release"), re.MULTILINE))
    return f"{fields.get('ID', '')}:{fields.get('VERSION_ID', '')}"


def _installed_tools(
    files: Files, search_path: Sequence[str], libraries: Sequence[Library]
) -> Iterator[str]:
    """Yields the commands and system packages that a build may need and the image already has."""
    for name in _COMMANDS:
        if _which(files, search_path, name):
            yield name
    if files.find("etc/ssl/certs/ca-certificates.crt") or files.find("etc/pki/tls/cert.pem"):
        yield "ca-certificates"
    if any(library.name == "libibverbs.so.1" for library in libraries):
        yield "libibverbs1"
    if any(re.match(r"usr/(lib/[^/]+|lib64)/libibverbs/", path) for path in files.nodes):
        yield "ibverbs-providers"


def _describe_python(files: Files, program: str) -> str | None:
    """Returns "VERSION HAS_HEADERS HAS_PIP PATH" for a Python, or None if it is not recognized."""
    real_path = files.resolve(program)
    match = re.fullmatch(r"(.*)/bin/python(3\.\d+)(m?)", real_path)
    if not match:
        return None
    prefix, series, abi = match.groups()
    version = files.note(real_path) or _libpython_version(files, prefix, f"{series}{abi}")
    if not version:
        return None
    has_headers = bool(files.find(f"{prefix}/include/python{series}{abi}/Python.h"))
    return f"{version} {has_headers} {_has_pip(files, prefix, series)} {program}"


def _libpython_version(files: Files, prefix: str, series_and_abi: str) -> str:
    """Returns the version inside the shared libpython below `prefix`, or "" if there is none."""
    ending = f"/libpython{series_and_abi}.so.1.0"
    for path in files.nodes:
        if path.endswith(ending) and path.startswith(prefix):
            return files.note(path)
    return ""


def _has_pip(files: Files, prefix: str, series: str) -> bool:
    """Returns True if the Python that is installed below `prefix` has the pip package."""
    package_folders = (
        f"python{series}/site-packages",
        f"python{series}/dist-packages",
        "python3/dist-packages",
    )
    for root in (f"{prefix}/lib", f"{prefix}/local/lib"):
        for folder in package_folders:
            if files.find(f"{root}/{folder}/pip"):
                return True
    return False
