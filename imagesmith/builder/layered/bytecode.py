"""Compiles bytecode with the image's own Python.

Sources go in batches to the `compile-batch` script, which describes its input and its output.
"""

import io
import os
import subprocess
import tarfile
import threading
from collections import defaultdict, deque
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
from imagesmith._util.worker_processes import processor_count
from imagesmith.builder.layered.grouping import Wheel
from imagesmith.builder.layered.limits import BeyondLayersError
from imagesmith.builder.layered.wheel import InstalledFile
from imagesmith.builder.layered.wheel_layers import as_wheel, contents_of
from imagesmith.builder.steps import SITE_PACKAGES
from imagesmith.engine.interface import Engine, Sandbox
from imagesmith.model.errors import StoppedError
from imagesmith.oci import pieces
from imagesmith.oci.tar_writer import TarWriter, entry

_BATCH_SIZE = 2_000_000  # bytes of source for one process
_WHEELS_AT_ONCE = 128  # these jobs mostly wait for downloads and for batches
_PYTHON_ENV = {"LC_ALL": "C", "PYTHONHASHSEED": "0"}
_PYTHON_FLAGS = ("-B", "-S", "-W", "ignore", "-c")


class Source(NamedTuple):
    """A Python source file to compile."""

    path: str  # in the image
    content: bytes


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


class _Batch(NamedTuple):
    """Sources that one process is to compile, and where their bytecode goes."""

    sources: Sequence[Source]
    bytecode: Future[list[bytes]]  # of each source; empty for one that the Python rejects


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
        self._batch_jobs = Jobs(processor_count())
        self._wheel_jobs = Jobs(_WHEELS_AT_ONCE)
        self._waiting: defaultdict[str, deque[_Batch]] = defaultdict(deque)  # by Python
        self._mutex = threading.Lock()

    def close(self) -> None:
        """Cancels the work that has not started, and accepts no more."""
        self._wheel_jobs.close()
        self._batch_jobs.close()
        with self._mutex:
            for batches in self._waiting.values():
                while batches:
                    batches.pop().bytecode.set_exception(StoppedError())

    def start(self, parts: Future[Sequence[Wheel]], python: Python, meter: Meter) -> Future[Wheel]:
        """Starts to compile a wheel's modules. The result is a `Wheel` of only the .pyc files."""
        return self._wheel_jobs.start(
            (parts, python.key), lambda: self._compile_wheel(parts.result()[0], python, meter)
        )

    def _compile_wheel(self, wheel: Wheel, python: Python, meter: Meter) -> Wheel:
        """Returns the bytecode of a wheel's modules as another `Wheel`. The result is cached."""

        def compile_and_write(tar: TarWriter) -> list[InstalledFile]:
            modules = []
            for file in wheel.files:
                if f"/{file.path}".startswith(SITE_PACKAGES) and should_compile(file.path):
                    modules.append(file)
            meter.expect(sum(file.size for file in modules))
            contents = contents_of(wheel, modules)
            sources = (Source(file.path, content.read(file.size)) for file, content in contents)
            return self.write_bytecode(tar, sources, python, partial(meter.advance, wheel.name))

        key = pieces.key_of("bytecode", wheel.piece.name, python.key)
        return as_wheel(wheel.name, *pieces.piece_for(key, compile_and_write))

    def write_bytecode(
        self,
        tar: TarWriter,
        sources: Iterable[Source],
        python: Python,
        on_compiled: Callable[[int], None],
    ) -> list[InstalledFile]:
        """Compiles the sources, writes the .pyc files to `tar`, and returns those files.

        `on_compiled` is called with the size of each source.
        """
        written = []
        for batch in self._started_ahead(_batches(sources), python):
            for source, bytecode in zip(batch.sources, batch.bytecode.result(), strict=True):
                on_compiled(len(source.content))
                if bytecode:
                    path = python.bytecode_path(source.path)
                    offset = tar.add_bytes(entry(path, tarfile.REGTYPE, 0o644), bytecode)
                    crc = isal_zlib.crc32(bytecode)
                    written.append(InstalledFile(path, 0o644, len(bytecode), crc, offset))
        return written

    def _started_ahead(self, batches: Iterable[list[Source]], python: Python) -> Iterator[_Batch]:
        """Starts each batch and yields it. Only one batch for each processor is started early."""
        started: deque[_Batch] = deque()
        for sources in batches:
            batch = _Batch(sources, Future())
            with self._mutex:
                self._batch_jobs.start(object(), partial(self._compile_waiting, python))
                self._waiting[python.key].append(batch)
            started.append(batch)
            if len(started) >= processor_count():
                yield started.popleft()
        yield from started

    def _compile_waiting(self, python: Python) -> None:
        """Compiles the oldest waiting batches, if any are left.

        Small batches share one start of Python, which is slow if it takes a container.
        """
        batches = []
        size = 0
        with self._mutex:
            waiting = self._waiting[python.key]
            while waiting and size < _BATCH_SIZE:
                batches.append(waiting.popleft())
                size += sum(len(source.content) for source in batches[-1].sources)
        if not batches:
            return
        try:
            results = _compile([batch.sources for batch in batches], python)
        except BaseException as error:  # the jobs that wait for the batches raise it
            for batch in batches:
                batch.bytecode.set_exception(error)
        else:
            for batch, bytecode in zip(batches, results, strict=True):
                batch.bytecode.set_result(bytecode)


def _batches(sources: Iterable[Source]) -> Iterator[list[Source]]:
    """Splits sources into batches of about `_BATCH_SIZE`, in their order.

    Bytecode depends on what its process compiled before, so the split must always be the same.
    """
    batch: list[Source] = []
    batch_size = 0
    for source in sources:
        batch.append(source)
        batch_size += len(source.content)
        if batch_size >= _BATCH_SIZE:
            yield batch
            batch = []
            batch_size = 0
    if batch:
        yield batch


def _compile(batches: Sequence[Sequence[Source]], python: Python) -> list[list[bytes]]:
    """Starts the Python once, and returns the bytecode of each source of each batch.

    A source that this Python rejects, such as one for Python 2, gets empty bytecode.
    """
    stdout, stderr = python.compile_batch(b"".join(map(_encode, batches)))
    output = io.BytesIO(stdout)

    def bytecode_of(source: Source) -> bytes:
        bytecode = _read_bytecode(output)
        if bytecode is None:
            reason = last_lines(stderr.decode(errors="replace"), 3) or "it ended with no message."
            raise BeyondLayersError(
                f"The image's Python {python.series} could not compile /{source.path}: {reason}"
            )
        return bytecode

    return [list(map(bytecode_of, batch)) for batch in batches]


def _encode(batch: Sequence[Source]) -> bytes:
    """Returns a batch in the form that `compile-batch` reads."""
    entries = []
    for path, content in batch:
        entries.append(b"%d /%b\n%b" % (len(content), os.fsencode(path), content))
    return b"%d\n%b" % (sum(map(len, entries)), b"".join(entries))


def _read_bytecode(output: io.BytesIO) -> bytes | None:
    """Reads the next file from the output of `compile-batch`. Returns None if that is cut short."""
    size = output.readline().strip()
    if not size.isdigit():
        return None
    bytecode = output.read(int(size))
    if len(bytecode) != int(size):
        return None
    return bytecode
