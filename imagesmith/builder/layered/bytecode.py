"""Compiles bytecode with the image's own Python.

Sources go in batches to the `compile-batch` script, which describes its input and its output.
"""

import io
import os
import subprocess
import tarfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from isal import isal_zlib

from imagesmith._util import paths, scratch
from imagesmith._util.jobs import Jobs
from imagesmith._util.meter import Meter
from imagesmith._util.text import last_lines
from imagesmith.builder.layered.grouping import Wheel
from imagesmith.builder.layered.layer import raise_if_damaged_on_disk
from imagesmith.builder.layered.limits import BeyondLayersError
from imagesmith.builder.layered.wheel import InstalledFile, bad_wheel_error
from imagesmith.builder.layered.wheel_layers import gzip_member_of
from imagesmith.builder.steps import SITE_PACKAGES
from imagesmith.engine.interface import Engine, Sandbox
from imagesmith.oci import pieces, tar_writer
from imagesmith.oci.stored_image import BAD_GZIP
from imagesmith.oci.tar_writer import TarWriter

_BATCH_SIZE = 4_000_000  # bytes of source for one process
_PYTHON_ENV = {"LC_ALL": "C", "PYTHONHASHSEED": "0"}
_PYTHON_FLAGS = ("-B", "-S", "-W", "ignore", "-c")


@dataclass(frozen=True)
class Source:
    """A Python source file to compile."""

    path: str  # in the image
    size: int
    read: Callable[[], bytes]


@dataclass(frozen=True)
class Python:
    """An image's Python, and the way to have it compile sources."""

    key: str  # identifies this exact build of Python
    series: str
    compile_batch: Callable[[bytes], tuple[bytes, bytes]]  # returns stdout and stderr

    def bytecode_path(self, source_path: str) -> str:
        """Returns the path of the .pyc file in which this Python looks for a source's bytecode."""
        folder, _, name = source_path.removesuffix(".py").rpartition("/")
        return f"{folder}/__pycache__/{name}.cpython-{self.series.replace('.', '')}.pyc"


class _CompiledFile(NamedTuple):
    """A .pyc file that is ready to be added to a layer."""

    path: str
    size: int
    crc: int
    gzip_member: bytes


def cached_python(key: str, unpack: Callable[[Path], Path]) -> Path:
    """Returns the folder of a Python in the cache, and creates it on first use.

    `unpack` is given a scratch folder, makes the Python's folder inside it, and returns that.
    """
    home = paths.cache_dir() / pieces.FOLDER / "pythons" / key
    with FileLock(f"{home}.lock"):
        if not home.exists():
            with scratch.scratch_dir() as folder:
                unpack(Path(folder)).replace(home)
    return home


def compile_on_host(command: Sequence[str | Path], home: Path, batch: bytes) -> tuple[bytes, bytes]:
    """Compiles a batch with the Python that `command` starts here. Returns stdout and stderr."""
    with scratch.scratch_dir() as folder:
        Path(folder, "batch").write_bytes(batch)
        process = subprocess.run(
            [*command, *_PYTHON_FLAGS, _compile_script(), "batch"],
            env=_PYTHON_ENV | {"PYTHONHOME": str(home)},
            cwd=folder,
            capture_output=True,
        )
    return process.stdout, process.stderr


def compile_in_engine(
    engine: Engine, image_id: str, python: str, batch: bytes
) -> tuple[bytes, bytes]:
    """Compiles a batch with a Python in a container of the image. Returns stdout and stderr."""
    assignments = [f"{name}={value}" for name, value in _PYTHON_ENV.items()]
    command = ["env", "-i", *assignments, python, *_PYTHON_FLAGS, _compile_script(), "/batch"]
    stdout, stderr = [], []
    with engine.run(Sandbox(image_id, command, files={"/batch": batch})) as (output, _):
        for stdout_chunk, stderr_chunk in output:
            stdout.append(stdout_chunk)
            stderr.append(stderr_chunk)
    return b"".join(stdout), b"".join(stderr)


def _compile_script() -> str:
    """Returns the text of the `compile-batch` script."""
    return (paths.bundled("dockerfiles") / "steps/compile-batch").read_text()


def should_compile(path: str) -> bool:
    """Returns True for a .py file, unless it is a test or its name cannot be put in a batch."""
    return path.endswith(".py") and "/tests/" not in path and "\n" not in path


class Compiler:
    """Compiles sources in the background, with one Python process for each processor."""

    def __init__(self) -> None:
        self._batch_jobs = Jobs(len(os.sched_getaffinity(0)))
        self._wheel_jobs = Jobs(64)  # these mostly wait for downloads and for batches

    def close(self) -> None:
        """Cancels the work that has not started, and accepts no more."""
        self._wheel_jobs.close()
        self._batch_jobs.close()

    def start(self, wheel: Future[Wheel], python: Python, meter: Meter) -> Future[Wheel]:
        """Starts to compile a wheel's modules. The result is a `Wheel` of only the .pyc files."""
        return self._wheel_jobs.start(
            (wheel, python.key), lambda: self._compile_wheel(wheel.result(), python, meter)
        )

    def _compile_wheel(self, wheel: Wheel, python: Python, meter: Meter) -> Wheel:
        """Returns the bytecode of a wheel's modules as another `Wheel`. The result is cached."""

        def compile_and_write(tar: TarWriter) -> list[InstalledFile]:
            sources = []
            for file in wheel.files:
                if f"/{file.path}".startswith(SITE_PACKAGES) and should_compile(file.path):
                    sources.append(Source(file.path, file.size, partial(_read_file, wheel, file)))
            return self.write_bytecode(tar, wheel.name, sources, python, meter)

        key = pieces.key_of("bytecode", wheel.piece.name, python.key)
        piece, rows = pieces.piece_for(key, compile_and_write)
        return Wheel(wheel.name, piece, [InstalledFile(*row) for row in rows])

    def write_bytecode(
        self, tar: TarWriter, name: str, sources: Sequence[Source], python: Python, meter: Meter
    ) -> list[InstalledFile]:
        """Compiles the sources, writes the .pyc files to `tar`, and returns those files.

        `name` is shown in the progress report.
        """
        meter.expect(sum(source.size for source in sources))
        jobs = [self._start_batch(batch, name, python, meter) for batch in _batches(sources)]
        written = []
        for job in jobs:
            compiled_files = job.result()
            while compiled_files:
                file = compiled_files.popleft()  # so its memory is freed once it is written
                info = tar_writer.entry(file.path, tarfile.REGTYPE, 0o644)
                info.size = file.size
                offset, length = tar.add_gzip(info, [file.gzip_member])
                written.append(
                    InstalledFile(file.path, info.mode, file.size, file.crc, offset, length)
                )
        return written

    def _start_batch(
        self, batch: Sequence[Source], name: str, python: Python, meter: Meter
    ) -> Future[deque[_CompiledFile]]:
        """Starts a job that compiles one batch of sources, and compresses each .pyc file."""

        def compile_and_compress() -> deque[_CompiledFile]:
            compiled_files: deque[_CompiledFile] = deque()
            for path, data in _compile_sources(batch, python):
                member = b"".join(tar_writer.compressed([data], tar_writer.stable()))
                compiled_files.append(_CompiledFile(path, len(data), isal_zlib.crc32(data), member))
            meter.advance(name, sum(source.size for source in batch))
            return compiled_files

        return self._batch_jobs.start(object(), compile_and_compress)


def _read_file(wheel: Wheel, file: InstalledFile) -> bytes:
    """Returns the content of one of an installed wheel's files."""
    try:
        return isal_zlib.decompress(b"".join(gzip_member_of(wheel, file)), tar_writer.GZIP)
    except BAD_GZIP as error:
        raise_if_damaged_on_disk(wheel.piece)
        raise bad_wheel_error(wheel.name, error) from error


def _batches(sources: Iterable[Source]) -> Iterator[list[Source]]:
    """Splits sources into batches of about 4 MB, in the order of their paths.

    Bytecode depends on what its process compiled before, so the split must always be the same.
    """
    batch: list[Source] = []
    batch_size = 0
    for source in sorted(sources, key=lambda source: source.path):
        batch.append(source)
        batch_size += source.size
        if batch_size >= _BATCH_SIZE:
            yield batch
            batch = []
            batch_size = 0
    if batch:
        yield batch


def _compile_sources(batch: Sequence[Source], python: Python) -> Iterator[tuple[str, bytes]]:
    """Yields the path and content of each source's .pyc file, using one Python process.

    A source that this Python rejects, such as one for Python 2, is skipped.
    """
    stdout, stderr = python.compile_batch(b"".join(map(_batch_entry, batch)))
    output = io.BytesIO(stdout)
    for source in batch:
        bytecode = _read_bytecode(output)
        if bytecode is None:
            reason = last_lines(stderr.decode(errors="replace"), 3) or "it ended with no message."
            raise BeyondLayersError(
                f"The image's Python {python.series} could not compile /{source.path}: {reason}"
            )
        if bytecode:
            yield python.bytecode_path(source.path), bytecode


def _batch_entry(source: Source) -> bytes:
    """Returns a source as `compile-batch` reads it: a line with size and path, then the content."""
    return b"%d /%b\n%b" % (source.size, os.fsencode(source.path), source.read())


def _read_bytecode(output: io.BytesIO) -> bytes | None:
    """Reads the next file from the output of `compile-batch`. Returns None if that is cut short."""
    size = output.readline().strip()
    if not size.isdigit():
        return None
    bytecode = output.read(int(size))
    if len(bytecode) != int(size):
        return None
    return bytecode
