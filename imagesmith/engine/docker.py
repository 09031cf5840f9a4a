"""Drives Docker: the Engine API through its SDK, and BuildKit through a command-line client."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound
from docker.utils import parse_repository_tag
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from imagesmith._util import conda, scratch
from imagesmith._util.network import Network
from imagesmith._util.threads import run_stoppably
from imagesmith.engine.access import Access
from imagesmith.engine.build_job import BuildJob, Cache
from imagesmith.engine.build_process import BuildError, run_builder
from imagesmith.engine.interface import Engine, EngineError, NoZstdError, Sandbox, Stream
from imagesmith.engine.sandbox_rules import docker_api_config
from imagesmith.model.errors import StoppedError
from imagesmith.model.progress import Progress
from imagesmith.oci import config_digests
from imagesmith.oci.archive import ReadSaved, saved_config_digest, write_image
from imagesmith.oci.image import Image

if TYPE_CHECKING:
    from imagesmith.engine.delivery import Delivery

_TRANSIENT = (
    r"toomanyrequests|too many requests|status:? (429|5\d\d)|HTTP (429|5\d\d)|connection reset"
    r"|: 50[0234] (internal|bad gateway|service unavailable|gateway time)"
)


@contextmanager
def _engine_call(what: str) -> Iterator[None]:
    """Turns an error of Docker's SDK in the block into an EngineError: could not `what`."""
    try:
        yield
    except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
        reason = error.explanation if isinstance(error, APIError) else error
        raise EngineError(
            f"Docker could not {what}: {reason}", "Check that `docker info` works, and try again."
        ) from error


class Docker(Engine):
    """The Docker daemon that DOCKER_HOST or the current context names."""

    name = "docker"
    shares_running_steps = True
    pushes_cache_while_building = False

    def __init__(self, network: Network, progress: Progress) -> None:
        super().__init__()
        self._network = network
        self._progress = progress
        self._builder: list[str] = []  # the start of a build command, once one is needed
        with _engine_call("be reached"):
            self._api = docker.from_env(timeout=15).api
            self._info: dict[str, Any] = self._api.info()
        self._api.timeout = 900
        self.store = f"{self._info.get('Name')}:{self._info.get('DockerRootDir')}"
        # With this image store, an id is a manifest's digest, and no call gives the config's.
        self._uses_containerd = "io.containerd.snapshotter" in str(self._info.get("DriverStatus"))

    def version(self) -> str:
        return str(self._info["ServerVersion"])

    def storage(self) -> Path | None:
        """Returns the folder that holds the images, or None if the engine is remote."""
        is_local = self._api.base_url == "http+docker://localhost"
        return Path(self._info["DockerRootDir"]) if is_local else None

    def gpu_modes(self) -> list[str]:
        """Lists which of the GPU modes gpus, cdi and runtime this daemon supports."""
        has_nvidia_runtime = "nvidia" in (self._info.get("Runtimes") or {})
        modes = []
        if has_nvidia_runtime or shutil.which("nvidia-container-runtime-hook"):
            modes.append("gpus")
        if self._info.get("CDISpecDirs"):
            modes.append("cdi")
        if has_nvidia_runtime:
            modes.append("runtime")
        return modes

    def cdi_folders(self) -> Sequence[Path]:
        return list(map(Path, self._info.get("CDISpecDirs") or ()))

    def image(self, reference: str) -> Image | None:
        """Returns the local image with this name or id, or None."""
        with _engine_call(f"look up {reference}"):
            try:
                details = self._api.inspect_image(reference)  # type: ignore[no-untyped-call]
                return Image.from_inspect(details)
            except NotFound:
                return None

    def config_digest(self, image: Image, read_saved: ReadSaved = saved_config_digest) -> str:
        """Returns the digest of the image's config. The containerd store must save it once."""
        if not self._uses_containerd:
            return image.id
        if known := config_digests.recall(image.id, image.platform):
            return known
        with closing(self.save(image.id)) as chunks:
            digest = read_saved(chunks)
        config_digests.remember(image.id, image.platform, digest)
        return digest

    def image_ids(self) -> set[str]:
        with _engine_call("list its images"):
            return set(map(str, self._api.images(quiet=True)))

    def pull(
        self, reference: str, platform: str | None = None, access: Access | None = None
    ) -> None:
        login = _auth_config(access) if access else None
        start_pull = partial(self._api.pull, reference, platform=platform, auth_config=login)
        try:
            with _engine_call(f"pull {reference}"):
                run_stoppably(lambda: _read_events(start_pull(stream=True, decode=True)))
        except EngineError as error:
            if self.reads_zstd() or "invalid tar header" not in str(error):
                raise
            message = f"{error}. Docker {self.version()} cannot read layers in zstd."
            remedy = "Use Docker 23 or later, or build the image with `--compression gzip`."
            raise NoZstdError(message, remedy) from error

    def completed(self, image: Image) -> Image:
        """Loads layers from the image's registry until the containerd store can describe it."""
        if not (image.is_blank and image.digests):
            return image
        from imagesmith.engine.missing_blobs import archives_of_layers  # slow to import

        self._progress.notice(f"Fetching the layers of {image.id[7:19]} that Docker left out.")
        for archive in archives_of_layers(image, self._network):
            with _engine_call(f"load a layer of {image.id[7:19]}"):
                _read_events(self._api.load_image(archive, quiet=True))  # type: ignore[no-untyped-call]
            image = self.image(image.id) or image
            if not image.is_blank:
                break
        return image

    def reads_zstd(self) -> bool:
        """Returns False for a Docker before 23."""
        return not re.match(r"(1\d|20)\.", self.version())

    def push(self, image: Image, target: str, access: Access, log: Callable[[str], None]) -> None:
        self.tag(image.id, target)
        try:
            self._push(target, access, log)
        except EngineError as error:
            raise EngineError(str(error), _push_remedy(str(error), access)) from error
        finally:
            with suppress(EngineError):
                self.untag(target)

    @retry(
        retry=retry_if_exception(lambda error: bool(re.search(_TRANSIENT, str(error), re.I))),
        stop=stop_after_attempt(3),
        wait=wait_exponential(2),
        reraise=True,
    )
    def _push(self, target: str, access: Access, log: Callable[[str], None]) -> None:
        """Pushes the local image called `target`, and tries again if the registry is busy."""
        with _engine_call(f"push {target}"):
            start_push = partial(self._api.push, target, auth_config=_auth_config(access))
            run_stoppably(lambda: _read_events(start_push(stream=True, decode=True), log))

    def program(self) -> str:
        """Returns the command that starts the engine's client."""
        if client := shutil.which("docker"):
            return client
        raise EngineError("There is no `docker` command on PATH.", "Install Docker's client.")

    def import_rootfs(self, archive: Path, tag: str, platform: str) -> None:
        """Makes an image called `tag` from a tar archive of a root file system."""
        # Older daemons record their own platform for whatever they import, so it is loaded.
        with _engine_call(f"import {tag}"), scratch.scratch_dir() as folder:
            write_image(archive, tag, platform, Path(folder, "image.tar"))
            with Path(folder, "image.tar").open("rb") as data:
                _read_events(self._api.load_image(data))  # type: ignore[no-untyped-call]

    def _load(self, delivery: "Delivery") -> None:
        """Streams a stored image to the daemon, in the form that its image store loads."""
        archive = delivery.for_containerd() if self._uses_containerd else delivery.as_saved()

        def chunks() -> Iterator[bytes]:
            for chunk in archive:
                if self.aborted.is_set():
                    raise StoppedError
                yield chunk

        with _engine_call(f"load {delivery.tag}"):
            _read_events(self._api.load_image(chunks(), quiet=True))  # type: ignore[no-untyped-call]
        stored = delivery.image
        if self._uses_containerd:
            platform = stored.image.platform
            config_digests.remember(stored.manifest.digest, platform, stored.config_digest)

    def prepare_to_build(self) -> None:
        """Finds a client that can use BuildKit, and downloads buildx if there is none."""
        if self._builder:
            return
        if client := buildkit_client(needs_buildx=self._uses_containerd):
            self._builder = [client, "build"]
            return
        if not conda.is_installed("buildx"):
            self._progress.notice(
                "The Docker client here cannot use BuildKit. Fetching buildx from conda-forge "
                f"into {conda.tool_prefix('buildx')}."
            )
        prefix = conda.install("buildx", ["docker-buildx"], self._network)
        programs = (path for path in prefix.rglob("docker-buildx") if os.access(path, os.X_OK))
        self._builder = [str(next(programs)), "build"]

    def build(self, job: BuildJob, log: Callable[[str], None]) -> str:
        """Runs the build with BuildKit, and returns the image's id if the job makes an image."""
        self.prepare_to_build()
        env = {**os.environ, "DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        # Only the daemon's own builder sees local bases, and leaves its images in the daemon.
        env["BUILDX_BUILDER"] = "default" if env.get("DOCKER_HOST") else _context_name()
        if "docker-buildx" in self._builder[0]:
            env.setdefault("BUILDX_CONFIG", str(conda.tool_prefix("buildx") / "state"))
        command = [*self._builder, "--progress", "plain"]
        if cache := job.cache_from:
            command += [f"--cache-from={cache.repository}:{tag}" for tag in cache.tags]
        if job.cache_to:  # the one kind that the daemon's own builder writes in every version
            command += ["--build-arg", "BUILDKIT_INLINE_CACHE=1"]
        try:
            return self._run_builder(command, env, job, log)
        except BuildError as error:
            with _engine_call("finish the build"):
                self._api.ping()
            # Now and then BuildKit loses its client while it asks for a secret.
            if "rpc error: code = Internal" not in error.output:
                raise
            return self._run_builder(command, env, job, log)

    def _run_builder(
        self, command: list[str], env: dict[str, str], job: BuildJob, log: Callable[[str], None]
    ) -> str:
        """Runs the build command once, and returns the image's id in this daemon's store."""
        if job.output or not self._uses_containerd:
            return run_builder(self, command, env, job, log, reports_id=not job.output)
        # The id that the builder reports is then the config's digest, which names no image.
        with scratch.scratch_dir() as folder:
            path = Path(folder, "metadata.json")
            run_builder(self, [*command, f"--metadata-file={path}"], env, job, log)
            metadata = json.loads(path.read_bytes())
        image_id = str(metadata["containerimage.digest"])
        digest = metadata.get("containerimage.config.digest")
        if digest and (image := self.image(image_id)):
            config_digests.remember(image.id, image.platform, digest)
        return image_id

    def export_cache(self, image: Image, cache: Cache, log: Callable[[str], None]) -> None:
        """Pushes the image, which holds its own build cache, under each of the cache's tags."""
        for tag in cache.tags:
            self.push(image, f"{cache.repository}:{tag}", cache.access, log)

    def discard(self, image_id: str) -> None:
        """Removes the image if it has no name, and keeps its cached layers."""
        image = self.image(image_id)
        if image and not image.tags:
            with suppress(EngineError), _engine_call("remove an image"):
                self._api.remove_image(image_id, noprune=True)

    def tag(self, image_id: str, tag: str) -> None:
        with _engine_call(f"tag {tag}"):
            self._api.tag(image_id, *parse_repository_tag(tag), force=True)

    def untag(self, tag: str) -> None:
        """Removes a name from its image, and keeps the image."""
        image = self.image(tag)
        if image is None:
            return
        if len(image.tags) == 1:  # Docker deletes an image with its last name
            self.tag(image.id, f"{parse_repository_tag(tag)[0]}:untagged-{image.id[7:19]}")
        with _engine_call(f"remove the tag {tag}"):
            self._api.remove_image(tag, noprune=True)

    def is_in_use(self, image: Image) -> bool:
        """Returns True if any container, running or not, uses the image."""
        with _engine_call("list its containers"):
            return bool(self._api.containers(all=True, filters={"ancestor": image.id}))

    def delete(self, image: Image) -> bool:
        """Deletes the image and its names. Returns False if it stays as the base of another."""
        with _engine_call("remove an image"):
            try:  # without `force`, an image that has several names is refused
                self._api.remove_image(image.id, force=True, noprune=True)
            except APIError as error:
                if error.status_code not in (404, 409):
                    raise
        return self.image(image.id) is None

    def prune_steps(self, is_ours: Callable[[str], bool]) -> None:
        """Removes the steps that `is_ours` accepts from BuildKit's cache, if they are unused."""
        with _engine_call("prune its build cache"):
            records = self._api.df().get("BuildCache") or []
            if record_ids := _cache_records_to_prune(records, is_ours):
                filters: Any = {"id": "|".join(record_ids)}  # it is read as a pattern
                self._api.prune_builds(filters=filters)

    def save(self, image_id: str) -> Generator[bytes, None, None]:
        """Yields the image as a `docker save` archive, in chunks."""
        with _engine_call("save the image"):
            yield from self._api.get_image(image_id, chunk_size=1 << 20)

    def _create(self, sandbox: Sandbox, name: str) -> None:
        """Creates the sandbox's container under `name`, and does not start it."""
        with _engine_call("create a container"):
            config = docker_api_config(sandbox)
            self._api.create_container_from_config(config, name)  # type: ignore[no-untyped-call]

    def _copy_in(self, container: str, folder: str, archive: bytes) -> None:
        """Unpacks a tar archive in a folder of the container."""
        with _engine_call("copy files into a container"):
            self._api.put_archive(container, folder, archive)

    def _copy_out(self, container: str, path: str) -> bytes | None:
        """Returns a path of the container as a tar archive, or None if it is absent."""
        with _engine_call("copy files out of a container"):
            try:
                return b"".join(self._api.get_archive(container, path)[0])
            except NotFound:
                return None

    def _start(self, container: str) -> Stream:
        """Starts the container, and yields its output until it ends."""
        with _engine_call("run a container"):
            frames = self._api.attach(container, stream=True, demux=True)
            with closing(frames):
                self._api.start(container)
                for out, err in frames:
                    yield out or b"", err or b""

    def _exit_code(self, container: str) -> int:
        """Waits for a started container to end, and returns its exit status."""
        with _engine_call("wait for a container"):
            return int(self._api.wait(container)["StatusCode"])

    def _remove(self, container: str) -> None:
        with _engine_call("remove a container"), suppress(NotFound):
            self._api.remove_container(container, v=True, force=True)


def _cache_records_to_prune(records: list[Any], is_ours: Callable[[str], bool]) -> set[str]:
    """Returns the ids of our steps in BuildKit's cache, and of the copies that follow them.

    BuildKit keeps a step for as long as it keeps a later step, so those copies must go as well.
    """
    selected = set()
    copies = []
    for record in records:
        description = record.get("Description") or ""
        if is_ours(description):
            selected.add(record["ID"])
        if " from exec " not in description:
            copies.append(record)
    while True:
        followers = {record["ID"] for record in copies if selected & _parent_ids(record)}
        if followers <= selected:
            return selected
        selected |= followers


def _parent_ids(record: Any) -> set[str]:
    """Returns the ids of the records that a record of the build cache is built on."""
    # Some releases of Docker put a space before the key.
    parents = record.get("Parents") or record.get(" Parents") or ()
    return {record.get("Parent"), *parents}


def _auth_config(access: Access) -> dict[str, str] | None:
    """Returns the login in the form that Docker's API takes, or None if there is no login."""
    if access.identity_token:
        return {"identitytoken": access.identity_token}
    if access.user:
        return {"username": access.user, "password": access.password}
    return None


def _read_events(events: Iterable[Any], log: Callable[[str], None] = lambda line: None) -> None:
    """Reads the progress events of a pull, push or load to their end, and logs each event.

    Docker reports a failure as an event, with an HTTP status of success. That raises an error.
    """
    for event in events:
        error_detail = event.get("errorDetail") or {}
        if problem := event.get("error") or error_detail.get("message"):
            raise DockerException(problem)
        parts = [event.get("status"), event.get("id"), event.get("progress")]
        log(" ".join(filter(None, parts)))


def _push_remedy(problem: str, access: Access) -> str:
    """Returns the advice for the error message of a failed push."""
    if "x509" in problem:
        return f"Give Docker the registry's CA as /etc/docker/certs.d/{access.host}/ca.crt."
    if re.search("denied|unauthorized|auth", problem):
        return f"Run `docker login {access.host}` with an account that may push."
    return "Check the registry, and publish again; finished layers are kept."


def _context_name() -> str:
    """Returns the name of the Docker context that the client uses."""
    context = docker.ContextAPI.get_current_context()
    return os.environ.get("DOCKER_CONTEXT") or (context.name if context else "default")


def buildkit_client(needs_buildx: bool = False) -> str | None:
    """Returns the first `docker` on PATH that can build with BuildKit, or None."""
    clients = [shutil.which("docker", path=folder) for folder in os.get_exec_path()]
    for client in dict.fromkeys(clients):
        if client and _can_use_buildkit(client, needs_buildx):
            return client
    return None


def _can_use_buildkit(client: str, needs_buildx: bool) -> bool:
    """Returns True if the program is Docker's client, and has buildx or BuildKit built in."""
    banner = subprocess.run([client, "--version"], capture_output=True, text=True).stdout
    version = re.match(r"Docker version (\d+)", banner)
    if not version:
        return False
    if 20 <= int(version[1]) < 23 and not needs_buildx:
        return True
    return subprocess.run([client, "buildx", "version"], capture_output=True).returncode == 0
