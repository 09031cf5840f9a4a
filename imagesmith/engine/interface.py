"""Defines what imagesmith asks of a container engine."""

import io
import os
import signal
import tarfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from imagesmith._util import processes, scratch
from imagesmith.engine import contexts
from imagesmith.engine.access import Access
from imagesmith.engine.build_job import BuildJob, Cache
from imagesmith.engine.cleanup import CleanupTask, register_cleanup, tasks_in
from imagesmith.gpu.access import CDI_FOLDERS, NO_GPU, GpuPassthrough
from imagesmith.model.errors import HostError, StoppedError
from imagesmith.oci.archive import ReadSaved, as_archive, saved_config_digest
from imagesmith.oci.image import Image

if TYPE_CHECKING:
    from imagesmith.engine.delivery import Delivery

SHARED_MEMORY = "2g"
_MOST_KEPT_OUTPUT = 1 << 20  # bytes
_HEAD_SIZE = 4096  # bytes

Output = Iterator[tuple[bytes, bytes]]  # chunks of stdout and stderr; one of each pair is empty
Stream = Generator[tuple[bytes, bytes], None, None]  # an Output that can be closed


class NoZstdError(HostError):
    """The engine is too old to pull an image whose layers are compressed with zstd."""


class EngineError(HostError):
    """The engine could not do what it was asked."""

    code = "engine-error"


@dataclass(frozen=True)
class Sandbox:
    """A container with no network and no privileges, which is removed afterwards.

    `sandbox_rules` turns it into the settings of each runtime, here and on other hosts.
    """

    image_id: str
    command: Sequence[str]
    through_entrypoint: bool = False
    files: Mapping[str, bytes] = field(default_factory=dict)  # copied in, by absolute path
    scratch: str | None = None  # a folder that any user can write to
    gpu: GpuPassthrough = NO_GPU
    mounts: Mapping[str, Path] = field(default_factory=dict)  # read-only, by path in the container
    keeps_log: bool = False  # for a container whose output is read only after it has ended
    # Settings of the image itself, for the runtimes that would otherwise lose them.
    image_env: Mapping[str, str] = field(default_factory=dict)
    working_dir: str = ""
    user: str | None = None  # USER or USER:GROUP, in place of the image's own
    read_only: bool = False  # the root cannot be written, and /tmp is an empty folder
    env: Mapping[str, str] = field(default_factory=dict)
    # Root keeps the capabilities that the engine gives by default, as an entrypoint may need them.
    has_usual_capabilities: bool = False

    @property
    def files_folder(self) -> str:
        """Returns the folder in which `files` are unpacked.

        An engine copies into a read-only container only where that has a volume. So the files of
        such a sandbox must all lie in one folder below the root.
        """
        if not self.read_only or not self.files:
            return "/"
        (top_folder,) = {Path(name).parts[1] for name in self.files}
        return f"/{top_folder}"

    def files_archive(self) -> bytes:
        """Returns `files` as a tar archive, to be unpacked in `files_folder`."""
        folder = self.files_folder.rstrip("/")
        return as_archive({name.removeprefix(folder): data for name, data in self.files.items()})


@dataclass(frozen=True)
class ImageFile:
    """A file, folder or symbolic link of an image."""

    is_regular: bool
    mode: int
    link: str  # its target, if it is a symbolic link
    head: bytes  # the first bytes of a regular file


ReadFile = Callable[[str], ImageFile | None]  # takes an absolute path; None if nothing is there


class Engine(ABC):
    """A container engine: Docker or Podman."""

    name: str
    store: str  # names its collection of images and containers
    shares_running_steps: bool  # whether parallel builds wait for a step that they have in common
    pushes_cache_while_building: bool  # or else afterwards, with `export_cache`

    def __init__(self) -> None:
        self._stoppers: set[Callable[[], object]] = set()
        self.aborted = threading.Event()

    @abstractmethod
    def version(self) -> str: ...

    def completed(self, image: Image) -> Image:
        """Fetches whatever the engine has left out of a pulled image, and returns the image."""
        return image

    def reads_zstd(self) -> bool:
        """Returns True if the engine can pull layers that are compressed with zstd."""
        return True

    @abstractmethod
    def storage(self) -> Path | None:
        """Returns the folder in which the engine keeps its images, or None if it is remote."""

    @abstractmethod
    def gpu_modes(self) -> list[str]:
        """Lists which of the GPU modes gpus, cdi and runtime the engine supports, in that order."""

    @abstractmethod
    def image(self, reference: str) -> Image | None:
        """Returns the local image with this name or id, or None if the engine has no such image."""

    @abstractmethod
    def image_ids(self) -> set[str]:
        """Returns the ids of the images in the engine."""

    @abstractmethod
    def pull(
        self, reference: str, platform: str | None = None, access: Access | None = None
    ) -> None:
        """Pulls an image from its registry into the engine."""

    @abstractmethod
    def push(self, image: Image, target: str, access: Access, log: Callable[[str], None]) -> None:
        """Pushes the image to a registry, under the name `target`."""

    @abstractmethod
    def program(self) -> str:
        """Returns the name or path of the engine's command-line client."""

    @abstractmethod
    def import_rootfs(self, archive: Path, tag: str, platform: str) -> None:
        """Makes an image called `tag` from a tar archive of a root file system."""

    @abstractmethod
    def build(self, job: BuildJob, log: Callable[[str], None]) -> str:
        """Runs the build. Returns the id of the image, if the job makes an image."""

    @abstractmethod
    def _load(self, delivery: "Delivery") -> None:
        """Sends a stored image to the engine, in the form that this engine loads."""

    @abstractmethod
    def tag(self, image_id: str, tag: str) -> None:
        """Gives the image another name, which any other image then loses."""

    @abstractmethod
    def untag(self, tag: str) -> None:
        """Removes a name from its image, and keeps the image."""

    def discard(self, image_id: str) -> None:  # noqa: B027
        """Removes an image that was built only for its cached layers, if it has no name."""

    def export_cache(self, image: Image, cache: Cache, log: Callable[[str], None]) -> None:  # noqa: B027
        """Pushes the image as a build cache, if the engine did not do that during the build."""

    @abstractmethod
    def is_in_use(self, image: Image) -> bool:
        """Returns True if any container, running or not, uses the image."""

    @abstractmethod
    def delete(self, image: Image) -> bool:
        """Deletes the image and its names. Returns False if it stays as the base of another."""

    @abstractmethod
    def prune_steps(self, is_ours: Callable[[str], bool]) -> None:
        """Removes cached build steps that no image needs, if `is_ours` accepts their command."""

    @abstractmethod
    def save(self, image_id: str) -> Generator[bytes, None, None]:
        """Yields the image as a `docker save` archive, in chunks."""

    @abstractmethod
    def _create(self, sandbox: Sandbox, name: str) -> None:
        """Creates the sandbox's container under `name`, and does not start it."""

    @abstractmethod
    def _copy_in(self, container: str, folder: str, archive: bytes) -> None:
        """Unpacks a tar archive in a folder of the container."""

    @abstractmethod
    def _copy_out(self, container: str, path: str) -> bytes | None:
        """Returns a file or folder of the container as a tar archive, or None if it is absent."""

    @abstractmethod
    def _start(self, container: str) -> Stream:
        """Starts the container, and yields its output until it ends."""

    @abstractmethod
    def _exit_code(self, container: str) -> int:
        """Waits for a started container to end, and returns its exit status."""

    @abstractmethod
    def _remove(self, container: str) -> None:
        """Stops and removes the container. It is no error if the container is gone already."""

    def built(self, job: BuildJob, log: Callable[[str], None]) -> Image:
        """Runs the build, and returns the image. It is recorded, so that `clean` knows it."""
        image = self.image(self.build(job, log))
        if not image:
            raise EngineError("The image vanished after it was built.", "Build it again.")
        contexts.remember(f"image-{image.id.removeprefix('sha256:')}", image.id)
        return image

    def load(self, delivery: "Delivery") -> Image:
        """Loads a stored image into the engine, checks its layers, and returns the new image."""
        self._load(delivery)
        image = self.image(delivery.tag)
        if image is None or image.layers != delivery.image.image.layers:
            message = f"{self.name} does not have the image that it was given."
            raise EngineError(message, "Build it again.")
        return image

    def cdi_folders(self) -> Sequence[Path]:
        """Returns the folders in which the engine looks for CDI specs."""
        return CDI_FOLDERS

    def config_digest(self, image: Image, read_saved: ReadSaved = saved_config_digest) -> str:
        """Returns the digest of the image's config, which is the same in every engine.

        An engine that can tell it only by saving the image passes the archive to `read_saved`.
        """
        return image.id

    def prepare_to_build(self) -> None:  # noqa: B027
        """Finds or downloads the tools that only a build needs, such as buildx."""

    @contextmanager
    def run(self, sandbox: Sandbox) -> Iterator[tuple[Output, Callable[[], object]]]:
        """Runs the sandbox, and removes its container when the block ends.

        Yields the container's output, and a function that stops the container from any thread.
        """
        with self._container(sandbox) as container:
            stop = partial(self._try_to_remove, container)
            with self._running(container, sandbox, stop) as output:
                yield output, stop

    def run_to_end(
        self, sandbox: Sandbox, follow: Callable[[Output, Callable[[], object]], None]
    ) -> tuple[int | None, str]:
        """Runs the sandbox, and returns its exit status, or else why the engine did not start it.

        `follow` reads the output to its end. If `follow` stops the container, both are empty.
        """
        stopped = threading.Event()
        try:
            with self._container(sandbox) as container:

                def stop() -> None:
                    stopped.set()
                    self._try_to_remove(container)

                with self._running(container, sandbox, stop) as output:
                    follow(self._output_until_exit(container, output), stop)
                    exit_code = self._exit_code(container)
        except EngineError as error:
            if self.aborted.is_set():
                raise StoppedError from error
            return None, "" if stopped.is_set() else str(error)
        return None if stopped.is_set() else exit_code, ""

    def _output_until_exit(self, container: str, output: Output) -> Output:
        """Yields the output, and then waits for a program that has closed it and goes on."""
        yield from output
        self._exit_code(container)

    @contextmanager
    def _running(
        self, container: str, sandbox: Sandbox, stop: Callable[[], object]
    ) -> Iterator[Output]:
        """Copies the sandbox's files into its new container, starts that, and yields its output."""
        with self.stopping(stop):
            if sandbox.files:
                self._copy_in(container, sandbox.files_folder, sandbox.files_archive())
            # Docker cannot remove a container whose output waits to be read.
            with closing(self._start(container)) as output:
                yield output

    def output_of(self, sandbox: Sandbox, seconds: float = 300) -> tuple[str, str]:
        """Runs the sandbox for at most `seconds`. Returns the last MB of stdout and of stderr."""
        stdout = stderr = b""
        with self.run(sandbox) as (output, stop):
            timer = threading.Timer(seconds, stop)
            timer.start()
            try:
                for more_stdout, more_stderr in output:
                    stdout = (stdout + more_stdout)[-_MOST_KEPT_OUTPUT:]
                    stderr = (stderr + more_stderr)[-_MOST_KEPT_OUTPUT:]
            finally:
                timer.cancel()
        return stdout.decode(errors="replace"), stderr.decode(errors="replace")

    def read_files(self, image: Image, places: Sequence[str]) -> dict[str, bytes]:
        """Returns the image's files at or below the paths in `places`. Nothing in it is run."""
        files: dict[str, bytes] = {}
        with self._container(Sandbox(image.id, ["true"])) as container:
            for place in places:
                if archive := self._copy_out(container, place):
                    files |= _files_in_archive(archive, Path(place).parent)
        return files

    @contextmanager
    def file_reader(self, image: Image) -> Iterator[ReadFile]:
        """Yields a function that looks at one path of the image. Nothing in the image is run."""
        with self._container(Sandbox(image.id, ["true"])) as container:
            yield lambda path: _first_in_archive(self._copy_out(container, path))

    @contextmanager
    def _container(self, sandbox: Sandbox) -> Iterator[str]:
        """Creates the sandbox's container, yields its name, and removes it afterwards."""
        name = f"imagesmith-sandbox-{os.urandom(8).hex()}"
        cancel_cleanup = register_cleanup(CleanupTask(self.name, self.store, "container", name))
        self._create(sandbox, name)  # if this is cut short, the cleanup task stays
        try:
            yield name
        finally:
            if self._try_to_remove(name):
                cancel_cleanup()

    def _try_to_remove(self, container: str) -> bool:
        """Removes the container, and returns False if the engine fails to do so."""
        with suppress(EngineError):
            self._remove(container)
            return True
        return False

    def stop_builder(self, pid: int) -> None:
        """Ends the build that the client process with this pid is running."""
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)

    def finish_cleanup(self) -> None:
        """Does the cleanup tasks that dead imagesmith processes left for this engine.

        A task that fails is kept for later.
        """
        for folder in scratch.abandoned():
            for task, path in tasks_in(folder):
                if (task.engine, task.store) == (self.name, self.store):
                    with suppress(EngineError, OSError, ValueError):
                        self._do_cleanup_task(task, folder)
                        path.unlink()

    def _do_cleanup_task(self, task: CleanupTask, folder: Path) -> None:
        """Removes the task's container or tag, or stops its builder.

        `folder` is the scratch folder of the process that left the task.
        """
        if task.kind == "container":
            self._remove(task.name)
        elif task.kind == "builder":
            if processes.has_argument_below(int(task.name), folder):  # else the pid was reused
                self.stop_builder(int(task.name))
        else:
            image = self.image(task.name)
            if image and image.id == task.image_id:
                self.untag(task.name)

    def abort(self) -> None:
        """Ends every build and container in flight, and refuses new ones."""
        self.aborted.set()
        for stop in list(self._stoppers):
            stop()

    @contextmanager
    def stopping(self, stop: Callable[[], object]) -> Iterator[None]:
        """Makes `abort` call `stop` while the block runs. Raises StoppedError after an abort."""
        self._stoppers.add(stop)
        try:
            if self.aborted.is_set():
                stop()
            yield
        finally:
            self._stoppers.discard(stop)
        if self.aborted.is_set():
            raise StoppedError


def _first_in_archive(data: bytes | None) -> ImageFile | None:
    """Returns the first member of a tar archive, or None if there is no archive."""
    if not data:
        return None
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        member = next(iter(archive))
        file = archive.extractfile(member) if member.isfile() else None
        head = file.read(_HEAD_SIZE) if file else b""
    return ImageFile(member.isfile(), member.mode, member.linkname, head)


def _files_in_archive(data: bytes, folder: Path) -> dict[str, bytes]:
    """Returns the regular files of a tar archive, by the paths that they have below `folder`."""
    files = {}
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                files[str(folder / member.name)] = file.read()
    return files
