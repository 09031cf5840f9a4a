"""What imagesmith asks of a container engine."""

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

from imagesmith._util import scratch
from imagesmith.engine import processes
from imagesmith.engine.cleanup import CleanupTask, register_cleanup, tasks_in
from imagesmith.gpu.access import CDI_FOLDERS, NO_GPU, GpuPassthrough
from imagesmith.model.errors import HostError, StoppedError
from imagesmith.oci.archive import ReadSaved, as_archive, saved_config_digest
from imagesmith.oci.image import Image

if TYPE_CHECKING:
    from imagesmith.engine.delivery import Delivery

SHARED_MEMORY = "2g"
_KEPT = 1 << 20
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")

Output = Iterator[tuple[bytes, bytes]]  # chunks of stdout and stderr; one of each pair is empty
Stream = Generator[tuple[bytes, bytes], None, None]  # the same, which can be closed


class EngineError(HostError):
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


@dataclass(frozen=True, repr=False)
class Access:
    """How a registry is reached. Docker's daemon has its own settings for TLS."""

    host: str
    user: str = ""
    password: str = ""
    identity_token: str = ""
    trusted: Path | None = None
    plain_http: bool = False


@dataclass(frozen=True)
class Cache:
    """A repository that holds layers for builds on other hosts."""

    repository: str
    tags: tuple[str, ...]  # for an engine that keeps its cache in images
    access: Access


@dataclass(frozen=True)
class BuildJob:
    context: Path
    tag: str | None
    secrets: Mapping[str, Path]
    offline: bool
    target: str | None = None
    platform: str | None = None
    cache_from: Cache | None = None
    cache_to: Cache | None = None
    is_users: bool = False  # the Dockerfile may copy from any image, and knows no secret of ours
    output: Path | None = None  # a folder for the last stage's files, in place of an image
    # If it is not in the context. Its patterns to ignore lie beside it, in NAME.dockerignore.
    dockerfile: Path | None = None

    def flags(self) -> list[str]:
        """The part of the command line that Docker and Podman share."""
        # The host's network reaches mirrors on loopback or behind a VPN, and needs no bridge.
        flags = ["--network", "none" if self.offline else "host"]
        for name, path in self.secrets.items():
            flags += ["--secret", f"id={name},src={path}"]
        for name in _PROXIES if self.is_users else ():  # the builders keep these out of the image
            flags += ["--build-arg", name] if name in os.environ else []
        flags += ["--platform", self.platform] if self.platform else []
        flags += ["--file", str(self.dockerfile)] if self.dockerfile else []
        flags += ["--tag", self.tag] if self.tag else []
        flags += ["--output", f"type=local,dest={self.output}"] if self.output else []
        return flags + (["--target", self.target] if self.target else [])


class Engine(ABC):
    name: str
    store: str  # names its collection of images and containers
    shares_running_steps: bool  # whether parallel builds wait for a step that they have in common

    def __init__(self) -> None:
        self._stoppers: set[Callable[[], object]] = set()
        self.aborted = threading.Event()

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def storage(self) -> Path | None:
        """Where the images are kept, if that is on this host."""

    @abstractmethod
    def gpu_modes(self) -> list[str]:
        """Which of gpus, cdi and runtime it could use, if the host has them."""

    @abstractmethod
    def image(self, reference: str) -> Image | None: ...

    @abstractmethod
    def image_ids(self) -> set[str]: ...

    @abstractmethod
    def pull(
        self, reference: str, platform: str | None = None, access: Access | None = None
    ) -> None: ...

    @abstractmethod
    def push(
        self, image: Image, target: str, access: Access, log: Callable[[str], None]
    ) -> None: ...

    @abstractmethod
    def program(self) -> str:
        """Its command-line client."""

    @abstractmethod
    def import_rootfs(self, archive: Path, tag: str, platform: str) -> None: ...

    @abstractmethod
    def build(self, job: BuildJob, log: Callable[[str], None]) -> str:
        """Returns the id of the image, if the job makes one."""

    @abstractmethod
    def _load(self, delivery: "Delivery") -> None: ...

    @abstractmethod
    def tag(self, image_id: str, tag: str) -> None: ...

    @abstractmethod
    def untag(self, tag: str) -> None:
        """Removes a name. The image stays."""

    def discard(self, image_id: str) -> None:  # noqa: B027
        """Forgets a nameless image that was built for its layers' sake."""

    def export_cache(self, image: Image, cache: Cache, log: Callable[[str], None]) -> None:  # noqa: B027
        """For an engine that does not do so as it builds."""

    @abstractmethod
    def is_in_use(self, image: Image) -> bool:
        """By a container, running or not."""

    @abstractmethod
    def delete(self, image: Image) -> bool:
        """With its names. False if it stays, as another is built on it."""

    @abstractmethod
    def prune_steps(self, is_ours: Callable[[str], bool]) -> None:
        """Removes the cached steps of a build, given their commands, that no image needs."""

    @abstractmethod
    def save(self, image_id: str) -> Generator[bytes, None, None]:
        """The image as a `docker save` archive."""

    @abstractmethod
    def _create(self, sandbox: Sandbox, name: str) -> None: ...

    @abstractmethod
    def _copy_in(self, container: str, archive: bytes) -> None: ...

    @abstractmethod
    def _copy_out(self, container: str, path: str) -> bytes | None:
        """A tar archive. None if there is no such path."""

    @abstractmethod
    def _start(self, container: str) -> Stream: ...

    @abstractmethod
    def _remove(self, container: str) -> None:
        """One that is gone already is no error."""

    def built(self, job: BuildJob, log: Callable[[str], None]) -> Image:
        if not (image := self.image(self.build(job, log))):
            raise EngineError("The image vanished after it was built.", "Build it again.")
        return image

    def load(self, delivery: "Delivery") -> Image:
        self._load(delivery)
        image = self.image(delivery.tag)
        if image is None or image.layers != delivery.image.image.layers:
            message = f"{self.name} does not have the image that it was given."
            raise EngineError(message, "Build it again.")
        return image

    def cdi_folders(self) -> Sequence[Path]:
        """Where it looks for CDI specs."""
        return CDI_FOLDERS

    def config_digest(self, image: Image, read_saved: ReadSaved = saved_config_digest) -> str:
        """An engine that tells it only by saving the image passes the archive to `read_saved`."""
        return image.id

    def prepare_to_build(self) -> None:  # noqa: B027
        """Gets whatever building needs beyond running."""

    @contextmanager
    def run(self, sandbox: Sandbox) -> Iterator[tuple[Output, Callable[[], object]]]:
        """Gives the container's output, and a function that ends it from any thread."""
        with self._container(sandbox) as container:
            stop = partial(self._try_to_remove, container)
            with self.stopping(stop):
                if sandbox.files:
                    self._copy_in(container, as_archive(sandbox.files))
                # Docker cannot remove a container whose output waits to be read.
                with closing(self._start(container)) as output:
                    yield output, stop

    def output_of(self, sandbox: Sandbox, seconds: float = 300) -> tuple[str, str]:
        """The end of stdout and of stderr, of a short command."""
        out = err = b""
        with self.run(sandbox) as (output, stop):
            (limit := threading.Timer(seconds, stop)).start()
            try:
                for more_out, more_err in output:
                    out, err = (out + more_out)[-_KEPT:], (err + more_err)[-_KEPT:]
            finally:
                limit.cancel()
        return out.decode(errors="replace"), err.decode(errors="replace")

    def read_files(self, image: Image, places: Sequence[str]) -> dict[str, bytes]:
        """The files at or below `places`. Nothing is run."""
        files = {}
        with self._container(Sandbox(image.id, ["true"])) as container:
            for place in places:
                if data := self._copy_out(container, place):
                    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                        for member in archive:
                            if member.isfile() and (file := archive.extractfile(member)):
                                files[str(Path(place).parent / member.name)] = file.read()
        return files

    @contextmanager
    def _container(self, sandbox: Sandbox) -> Iterator[str]:
        name = f"imagesmith-sandbox-{os.urandom(8).hex()}"
        done = register_cleanup(CleanupTask(self.name, self.store, "container", name))
        self._create(sandbox, name)  # if this is cut short, the note stays
        try:
            yield name
        finally:
            if self._try_to_remove(name):
                done()

    def _try_to_remove(self, container: str) -> bool:
        with suppress(EngineError):
            self._remove(container)
            return True
        return False

    def stop_builder(self, pid: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)

    def finish_cleanup(self) -> None:
        """Those that dead processes left in this engine. One that fails is kept for later."""
        for folder in scratch.abandoned():
            for task, path in tasks_in(folder):
                if (task.engine, task.store) == (self.name, self.store):
                    with suppress(EngineError, OSError, ValueError):
                        self._do(task, folder)
                        path.unlink()

    def _do(self, task: CleanupTask, folder: Path) -> None:
        if task.kind == "container":
            self._remove(task.name)
        elif task.kind == "builder":
            if processes.has_argument_below(int(task.name), folder):  # else the number is reused
                self.stop_builder(int(task.name))
        elif (image := self.image(task.name)) and image.id == task.image_id:
            self.untag(task.name)

    def abort(self) -> None:
        """Ends every build and container in flight, and refuses new ones."""
        self.aborted.set()
        for stop in list(self._stoppers):
            stop()

    @contextmanager
    def stopping(self, stop: Callable[[], object]) -> Iterator[None]:
        self._stoppers.add(stop)
        try:
            if self.aborted.is_set():
                stop()
            yield
        finally:
            self._stoppers.discard(stop)
        if self.aborted.is_set():
            raise StoppedError
