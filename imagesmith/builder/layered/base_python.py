"""Unpacks a base's Python, so that it can compile bytecode on a host with no engine."""

import posixpath
import re
from functools import partial
from pathlib import Path

from imagesmith._util.meter import Meter
from imagesmith.builder.layered.base import Base
from imagesmith.builder.layered.bytecode import cached_python, compile_on_host
from imagesmith.builder.layered.files import Files
from imagesmith.builder.layered.loader_cache import cached_libraries
from imagesmith.oci import pieces
from imagesmith.scan.archives import tar_members
from imagesmith.scan.sources import Stream, chunks_of
from imagesmith.scan.targets import reading

# The shared libraries and the modules that Python needs in order to start and to compile.
_LIBRARIES = re.compile(
    r"(ld-linux.*|lib(c|m|dl|pthread|util|rt|crypt|z|expat|gcc_s|python3[\d.]*m?))\.so(\.[\d.]+)?"
)
_MODULES = r"(\w+\.py|(encodings|re|collections|importlib)/\w+\.py|lib-dynload/[\w.-]+)"


def compile_with_unpacked_python(
    base: Base, program: str, series: str, batch: bytes
) -> tuple[bytes, bytes]:
    """Compiles a batch on this host with the base's Python. Returns stdout and stderr.

    `program` is the Python's path in the base. It runs with the base's own loader and C library.
    """
    key = pieces.key_of(base.key, program)
    home = cached_python(key, partial(_unpack_python, base, program, series))
    loader = next(home.glob("libraries/ld-linux*"), home / "libraries/ld-linux")
    command: list[str | Path] = [loader, "--library-path", home / "libraries", home / "bin/python"]
    return compile_on_host(command, home, batch)


def _unpack_python(base: Base, program: str, series: str, folder: Path) -> Path:
    """Copies a Python out of the base's layers into a new folder in `folder`, and returns that."""
    destinations = _destinations_by_source(base.files(), program, series)
    home = folder / "python"
    meter = Meter("reading", base.report)
    meter.expect(sum(layer.size for layer in base.image.layers))
    with reading(base.name):
        for layer in base.image.layers:
            tar = Stream(chunks_of(base.open_layer(layer, meter)), hashed=True)
            for member, data in tar_members(tar, needs_end=False):
                names = destinations.get(posixpath.normpath(member.name))
                if names and member.isreg():
                    content = data.read(member.size)
                    for name in names:
                        _write_executable(home / name, content)
            base.check_diff_id(layer, tar.digest())
    if (home / "lib").is_dir():
        (home / "lib64").symlink_to("lib")
    return home


def _write_executable(path: Path, content: bytes) -> None:
    """Writes a file that only its owner may read and run, and creates its parent folders."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o700)


def _destinations_by_source(files: Files, program: str, series: str) -> dict[str, list[str]]:
    """Maps each file of the base that Python needs to its paths in the unpacked folder."""
    prefix = posixpath.dirname(posixpath.dirname(files.resolve(program)))
    sources = {"bin/python": program}  # by destination

    # A library in Python's own folder wins over the system's library of the same name.
    libraries = {name: f"{prefix}/lib/{name}" for name in files.names_in(f"{prefix}/lib")}
    for library in cached_libraries(files):
        libraries.setdefault(library.name, library.path)
    for name, path in libraries.items():
        if _LIBRARIES.fullmatch(name):
            sources[f"libraries/{name}"] = path

    module_pattern = re.compile(rf"{re.escape(prefix)}/lib(?:64)?/(python{series}/{_MODULES})")
    for path in files.nodes:
        if match := module_pattern.fullmatch(path):
            sources[f"lib/{match[1]}"] = path

    destinations: dict[str, list[str]] = {}
    for destination, source in sources.items():
        destinations.setdefault(files.resolve(source), []).append(destination)
    return destinations
