"""Tells from a base's files what `probe_base.sh` would print inside it. Pure."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from imagesmith.builder.layered import loader_cache
from imagesmith.builder.layered.files import Files
from imagesmith.builder.layered.image_config import DEFAULT_PATH

_PYTHONS = ("python3", "python", *(f"python3.{minor}" for minor in range(20, 5, -1)))
_CUDA_FILES = {
    "cuda-compat yes": "usr/local/cuda/compat/libcuda.so.1",
    "command nvcc": "usr/local/cuda/bin/nvcc",
    "cuda-headers yes": "usr/local/cuda/include/cuda_fp16.h",
}


def probe(files: Files, env: Mapping[str, str]) -> str:
    return "\n".join(_lines(files, env.get("PATH", DEFAULT_PATH).split(":")))


def _lines(files: Files, path: list[str]) -> Iterator[str]:
    def which(name: str) -> str | None:
        places = (posixpath.join(folder, name) for folder in path)
        return next((at for at in places if (node := files.find(at)) and node.mode & 0o111), None)

    libraries = loader_cache.read_cache(files.note(loader_cache.CACHE).encode("latin-1"))
    libc = [each.path for each in libraries if each.name == "libc.so.6"]
    yield f"glibc {next(filter(None, map(files.note, libc)), '')}"
    if which("gcc"):
        found = (
            re.fullmatch(r"usr/lib/gcc/[^/]+/(\d[\d.]*)/crtbegin\.o", at) for at in files.nodes
        )
        named = re.search(r"gcc-(\d+)$", files.resolve(which("gcc") or ""))
        yield f"gcc {named[1] if named else next((each[1] for each in found if each), '')}"
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', files.note("etc/os-release"), re.MULTILINE))
    yield f"system {release.get('ID', '')}:{release.get('VERSION_ID', '')}"
    yield from (f"command {n}" for n in ("apt-get", "bzip2", "cargo", "curl", "g++") if which(n))
    if files.find("etc/ssl/certs/ca-certificates.crt") or files.find("etc/pki/tls/cert.pem"):
        yield "command ca-certificates"
    if any(each.name == "libibverbs.so.1" for each in libraries):
        yield "command libibverbs1"
    if any(re.match(r"usr/(lib/[^/]+|lib64)/libibverbs/", at) for at in files.nodes):
        yield "command ibverbs-providers"
    for program in filter(None, map(which, _PYTHONS)):
        yield from _python(files, program)
    yield from (line for line, at in _CUDA_FILES.items() if files.find(at))
    for each in libraries:
        if re.match(r"lib(cu|nv|nccl)", each.name):
            yield f"library /{files.resolve(each.path)}"


def _python(files: Files, program: str) -> Iterator[str]:
    found = re.fullmatch(r"(.*)/bin/python(3\.\d+)(m?)", real := files.resolve(program))
    if not found:
        return
    prefix, series, abi = found.groups()
    shared = (at for at in files.nodes if at.endswith(f"/libpython{series}{abi}.so.1.0"))
    version = files.note(real) or next(
        (files.note(at) for at in shared if at.startswith(prefix)), ""
    )
    has_headers = bool(files.find(f"{prefix}/include/python{series}{abi}/Python.h"))
    folders = (
        f"python{series}/site-packages",
        f"python{series}/dist-packages",
        "python3/dist-packages",
    )
    roots = (f"{prefix}/lib", f"{prefix}/local/lib")
    has_pip = any(files.find(f"{root}/{folder}/pip") for root in roots for folder in folders)
    if version:
        yield f"python {version} {has_headers} {has_pip} {program}"
