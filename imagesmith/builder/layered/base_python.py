"""Unpacks a base's Python, so that it can compile bytecode on a host with no engine."""

import posixpath
import re
from functools import partial
from pathlib import Path

from imagesmith._util.meter import Meter
from imagesmith.builder.layered import loader_cache
from imagesmith.builder.layered.base import Base
from imagesmith.builder.layered.bytecode import kept_python, run_on_host
from imagesmith.builder.layered.files import Files
from imagesmith.model.errors import HostError
from imagesmith.oci import pieces
from imagesmith.scan.archives import tar_members
from imagesmith.scan.sources import Stream, chunks_of
from imagesmith.scan.targets import reading

_LIBRARIES = re.compile(
    r"(ld-linux.*|lib(c|m|dl|pthread|util|rt|crypt|z|expat|gcc_s|python3[\d.]*m?))\.so(\.[\d.]+)?"
)
_MODULES = r"(\w+\.py|(encodings|re|collections|importlib)/\w+\.py|lib-dynload/[\w.-]+)"


def run_unpacked(base: Base, program: str, series: str, batch: bytes) -> tuple[bytes, bytes]:
    """It runs with the base's own loader and C library."""
    key = pieces.key_of(base.key, program)
    home = kept_python(key, partial(_unpack, base, program, series))
    loader = next(home.glob("libraries/ld-linux*"), home / "libraries/ld-linux")
    command: list[str | Path] = [loader, "--library-path", home / "libraries", home / "bin/python"]
    return run_on_host(command, home, batch)


def _unpack(base: Base, program: str, series: str, folder: Path) -> Path:
    wanted, home = _wanted(base.files(), program, series), folder / "python"
    meter = Meter("reading", base.report)
    meter.expect(sum(layer.size for layer in base.image.layers))
    with reading(base.name):
        for layer in base.image.layers:
            tar = Stream(chunks_of(base.read(layer, meter)), hashed=True)
            for member, data in tar_members(tar, needs_end=False):
                places = [home / each for each in wanted.get(posixpath.normpath(member.name), ())]
                if places and member.isreg():
                    _write(places, data.read(member.size))
            if tar.digest() != layer.diff_id:
                message = f"A layer of the base {base.name} does not match its digest."
                raise HostError(message, "Check the registry and any mirror of it.", "wrong-digest")
    if (home / "lib").is_dir():
        (home / "lib64").symlink_to("lib")
    return home


def _write(places: list[Path], data: bytes) -> None:
    for place in places:
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(data)
        place.chmod(0o700)


def _wanted(files: Files, program: str, series: str) -> dict[str, list[str]]:
    """Maps each file of the base that Python needs to start, to its places in the folder."""
    prefix = posixpath.dirname(posixpath.dirname(files.resolve(program)))
    places = {"bin/python": program}
    cached = loader_cache.read_cache(files.note(loader_cache.CACHE).encode("latin-1"))
    own = [(name, f"{prefix}/lib/{name}") for name in files.names_in(f"{prefix}/lib")]
    for name, path in [*own, *((each.name, each.path) for each in cached)]:
        if _LIBRARIES.fullmatch(name):
            places.setdefault(f"libraries/{name}", path)
    modules = re.compile(rf"{re.escape(prefix)}/lib(?:64)?/(python{series}/{_MODULES})")
    for path in files.nodes:
        if found := modules.fullmatch(path):
            places[f"lib/{found[1]}"] = path
    wanted: dict[str, list[str]] = {}
    for place, path in places.items():
        real = files.resolve(path)
        wanted.setdefault(real, []).append(place)
    return wanted
