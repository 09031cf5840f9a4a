"""Compiles bytecode with the image's own Python."""

import io
import os
import subprocess
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock
from isal import isal_zlib

from imagesmith._util import paths, scratch
from imagesmith._util.jobs import Jobs
from imagesmith._util.meter import Meter
from imagesmith._util.text import last_lines
from imagesmith.builder.layered.grouping import Wheel
from imagesmith.builder.layered.wheel import InstalledFile, bad_wheel
from imagesmith.builder.layered.wheel_layers import member_of
from imagesmith.builder.steps import SITE_PACKAGES
from imagesmith.engine.interface import Engine, Sandbox
from imagesmith.model.errors import HostError
from imagesmith.oci import pieces, tar_writer
from imagesmith.oci.stored_image import BAD_GZIP
from imagesmith.oci.tar_writer import TarWriter

_BATCH = 4_000_000  # bytes of source for one process
_SETTINGS = {"LC_ALL": "C", "PYTHONHASHSEED": "0"}
_FLAGS = ("-B", "-S", "-W", "ignore", "-c")

Run = Callable[[bytes], tuple[bytes, bytes]]  # takes a batch, and gives stdout and stderr


@dataclass(frozen=True)
class Source:
    path: str
    size: int
    read: Callable[[], bytes]


@dataclass(frozen=True)
class Python:
    key: str  # names this very build
    series: str
    run: Run

    def bytecode_of(self, path: str) -> str:
        folder, _, name = path.removesuffix(".py").rpartition("/")
        return f"{folder}/__pycache__/{name}.cpython-{self.series.replace('.', '')}.pyc"


def kept_python(key: str, unpack: Callable[[Path], Path]) -> Path:
    """Returns a Python's folder in the cache. `unpack` makes it within a scratch folder."""
    kept = paths.cache_dir() / pieces.FOLDER / "pythons" / key
    with FileLock(f"{kept}.lock"):
        if not kept.exists():
            with scratch.scratch_dir() as folder:
                unpack(Path(folder)).replace(kept)
    return kept


def run_on_host(command: Sequence[str | Path], home: Path, batch: bytes) -> tuple[bytes, bytes]:
    with scratch.scratch_dir() as folder:
        Path(folder, "batch").write_bytes(batch)
        done = subprocess.run(
            [*command, *_FLAGS, _script(), "batch"],
            env=_SETTINGS | {"PYTHONHOME": str(home)},
            cwd=folder,
            capture_output=True,
        )
    return done.stdout, done.stderr


def run_in_engine(engine: Engine, image_id: str, python: str, batch: bytes) -> tuple[bytes, bytes]:
    env = ["env", "-i", *(f"{name}={value}" for name, value in _SETTINGS.items())]
    command = [*env, python, *_FLAGS, _script(), "/batch"]
    with engine.run(Sandbox(image_id, command, files={"/batch": batch})) as (output, _):
        chunks = list(output)
    return b"".join(out for out, _ in chunks), b"".join(err for _, err in chunks)


def _script() -> str:
    return (paths.bundled("dockerfiles") / "steps/compile-batch").read_text()


def is_compiled(path: str) -> bool:
    return path.endswith(".py") and "/tests/" not in path and "\n" not in path


class Compiler:
    def __init__(self) -> None:
        self._batches = Jobs(len(os.sched_getaffinity(0)))
        self._wheels = Jobs(64)  # these mostly wait

    def close(self) -> None:
        self._wheels.close()
        self._batches.close()

    def start(self, wheel: Future[Wheel], python: Python, meter: Meter) -> Future[Wheel]:
        """Gives a wheel's bytecode, in the form of another wheel."""
        return self._wheels.start(
            (wheel, python.key), lambda: self._of_wheel(wheel.result(), python, meter)
        )

    def _of_wheel(self, wheel: Wheel, python: Python, meter: Meter) -> Wheel:
        def write(tar: TarWriter) -> list[InstalledFile]:
            sources = [
                Source(file.path, file.size, partial(_content, wheel, file))
                for file in wheel.files
                if f"/{file.path}".startswith(SITE_PACKAGES) and is_compiled(file.path)
            ]
            return self.write(tar, wheel.name, sources, python, meter)

        key = pieces.key_of("bytecode", wheel.piece.name, python.key)
        piece, rows = pieces.piece_for(key, write)
        return Wheel(wheel.name, piece, [InstalledFile(*row) for row in rows])

    def write(
        self, tar: TarWriter, name: str, sources: Sequence[Source], python: Python, meter: Meter
    ) -> list[InstalledFile]:
        """Bytecode depends on what its process compiled before, so the batches are fixed."""
        meter.expect(sum(source.size for source in sources))
        written = []
        for results in [self._submit(each, name, python, meter) for each in _batches(sources)]:
            compiled = results.result()
            while compiled:  # which frees the memory of each
                path, size, crc, member = compiled.pop(0)
                info = tar_writer.entry(path, tarfile.REGTYPE, 0o644)
                info.size = size
                place = tar.add_gzip(info, [member])
                written.append(InstalledFile(path, info.mode, size, crc, *place))
        return written

    def _submit(
        self, batch: Sequence[Source], name: str, python: Python, meter: Meter
    ) -> Future[list[tuple[str, int, int, bytes]]]:
        def job() -> list[tuple[str, int, int, bytes]]:
            found = []
            for path, data in _compiled(batch, python):
                member = b"".join(tar_writer.compressed([data], tar_writer.stable()))
                found.append((path, len(data), isal_zlib.crc32(data), member))
            meter.advance(name, sum(source.size for source in batch))
            return found

        return self._batches.start(object(), job)


def _content(wheel: Wheel, file: InstalledFile) -> bytes:
    try:
        return isal_zlib.decompress(b"".join(member_of(wheel, file)), tar_writer.GZIP)
    except BAD_GZIP as error:
        for _ in wheel.piece.chunks():  # this raises if the fault is the disk's
            pass
        raise bad_wheel(wheel.name, error) from error


def _batches(sources: Iterable[Source]) -> Iterator[list[Source]]:
    batch: list[Source] = []
    total = 0
    for source in sorted(sources, key=lambda source: source.path):
        batch.append(source)
        if (total := total + source.size) >= _BATCH:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _compiled(batch: Sequence[Source], python: Python) -> Iterator[tuple[str, bytes]]:
    given = (b"%d /%b\n%b" % (each.size, os.fsencode(each.path), each.read()) for each in batch)
    printed, errors = python.run(b"".join(given))
    answers = io.BytesIO(printed)
    for source in batch:
        size = answers.readline().strip()
        if not size.isdigit() or len(data := answers.read(int(size))) != int(size):
            raise HostError(
                f"The image's Python {python.series} could not compile /{source.path}: "
                + (last_lines(errors.decode(errors="replace"), 3) or "it ended with no message."),
                "Pass --builder dockerfile.",
                "build-failed",
            )
        if data:
            yield python.bytecode_of(source.path), data
