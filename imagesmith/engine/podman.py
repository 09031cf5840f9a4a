"""Drives Podman through its command line."""

import base64
import json
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from imagesmith._util import processes, scratch
from imagesmith._util.text import last_lines
from imagesmith._util.threads import woken_by
from imagesmith.engine.access import Access
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.build_process import run_builder
from imagesmith.engine.interface import Engine, EngineError, Sandbox, Stream
from imagesmith.engine.sandbox_rules import podman_flags
from imagesmith.oci.image import Image

if TYPE_CHECKING:
    from imagesmith.engine.delivery import Delivery

_STOP_SECONDS = 30  # for a build to finish the layer that it is writing


class Podman(Engine):
    """The host's Podman, or the embedded Podman if `program` is its launcher."""

    shares_running_steps = False
    pushes_cache_while_building = True

    def __init__(self, program: str = "podman", name: str = "podman") -> None:
        super().__init__()
        self.name = name
        self._program = program
        self._info = json.loads(self._run("start", "info", "--format", "json"))
        self.store = f"{self._info['host'].get('hostname')}:{self._info['store']['graphRoot']}"

    def _run(self, what: str, *arguments: str, stdin: bytes = b"") -> str:
        """Runs `podman` and returns its stdout. An error says that it could not do `what`."""
        try:
            process = subprocess.run([self._program, *arguments], input=stdin, capture_output=True)
        except OSError as error:
            raise self._error(what, str(error)) from error
        if process.returncode:
            raise self._error(what, process.stderr.decode(errors="replace"))
        return process.stdout.decode(errors="replace")

    @staticmethod
    def _error(what: str, output: str) -> EngineError:
        """Returns the error that says Podman could not do `what`, with the end of its output."""
        return EngineError(
            f"Podman could not {what}: {last_lines(output, 3)}",
            "Fix what it names, or choose another engine with --engine.",
        )

    def version(self) -> str:
        return str(self._info["version"]["Version"])

    def storage(self) -> Path | None:
        """Returns the folder that holds the images, or None if the engine is remote."""
        if self._info["host"].get("serviceIsRemote"):
            return None
        return Path(self._info["store"]["graphRoot"])

    def gpu_modes(self) -> list[str]:
        """Returns only cdi, since Podman has no other mode that uses NVIDIA's toolkit."""
        return ["cdi"]

    def image(self, reference: str) -> Image | None:
        """Returns the local image with this name or id, or None."""
        try:
            details = self._run(f"look up {reference}", "image", "inspect", "--", reference)
        except EngineError as error:
            if "image not known" in str(error):
                return None
            raise
        return Image.from_inspect(json.loads(details)[0])

    def image_ids(self) -> set[str]:
        return set(self._run("list its images", "images", "--quiet", "--no-trunc").split())

    def pull(
        self, reference: str, platform: str | None = None, access: Access | None = None
    ) -> None:
        with _registry_flags(access) as flags:
            if platform:
                flags.append(f"--platform={platform}")
            list(self._stream(f"pull {reference}", ["pull", "--quiet", *flags, "--", reference]))

    def push(self, image: Image, target: str, access: Access, log: Callable[[str], None]) -> None:
        with _registry_flags(access) as flags:
            arguments = ["push", *flags, image.id, f"docker://{target}"]
            for _, stderr in self._stream(f"push {target}", arguments):
                log(last_lines(stderr.decode(errors="replace"), 1))

    def program(self) -> str:
        """Returns the command that starts the engine's client."""
        return self._program

    def import_rootfs(self, archive: Path, tag: str, platform: str) -> None:
        """Makes an image called `tag` from a tar archive of a root file system."""
        change = ["--change", 'CMD ["bash"]', "--os=linux", f"--arch={platform.partition('/')[2]}"]
        self._run(f"import {tag}", "import", "--quiet", *change, str(archive), tag)

    def _load(self, delivery: "Delivery") -> None:
        """Writes a stored image to a temporary OCI folder, loads that, and tags the image."""
        with scratch.scratch_dir() as folder:
            for name, _, chunks in delivery.for_podman():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                with Path(folder, name).open("wb") as file:
                    file.writelines(chunks)
            arguments = ["load", "--quiet", "--input", folder]
            list(self._stream(f"load {delivery.tag}", arguments))
        self.tag(delivery.image.config_digest, delivery.tag)

    def build(self, job: BuildJob, log: Callable[[str], None]) -> str:
        """Runs the build with `podman build`, and returns the id that it reports."""
        command = [self._program, "build", "--layers", "--force-rm", "--http-proxy=false"]
        # The OCI format would drop SHELL and HEALTHCHECK.
        command += ["--format=docker", "--pull=missing" if job.is_users else "--pull=never"]
        if job.dockerfile:
            command.append(f"--ignorefile={job.dockerfile}.dockerignore")
        accesses = []
        for flag, cache in (("--cache-from", job.cache_from), ("--cache-to", job.cache_to)):
            if cache:
                command.append(f"{flag}={cache.repository}")
                accesses.append(cache.access)
        with _registry_flags(*accesses) as flags:
            image_id = run_builder(self, [*command, *flags], os.environ, job, log, detached=True)
        if job.output:  # it makes an image of those files too
            with suppress(EngineError):
                self._run("remove an image", "rmi", "--no-prune", image_id)
        return image_id

    def stop_builder(self, pid: int) -> None:
        """Ends a build by killing the step that it is running, after which Podman tidies up.

        A signal to Podman itself would leave the step running, so that is the last resort.
        """
        deadline = time.monotonic() + _STOP_SECONDS
        while processes.is_alive(pid) and time.monotonic() < deadline:
            for step in processes.contained_below(pid):
                with suppress(OSError):
                    os.kill(step, signal.SIGKILL)
            time.sleep(0.1)
        if processes.is_alive(pid):
            super().stop_builder(pid)

    def tag(self, image_id: str, tag: str) -> None:
        self._run(f"tag {tag}", "tag", image_id, tag)

    def untag(self, tag: str) -> None:
        """Removes a name from its image, and keeps the image."""
        if image := self.image(tag):
            self._run(f"remove the tag {tag}", "untag", image.id, tag)

    def is_in_use(self, image: Image) -> bool:
        """Returns True if any container, running or not, uses the image."""
        listing = self._run("list its containers", "ps", "--all", "--no-trunc", "--format=json")
        containers = json.loads(listing) or ()
        return any(container["ImageID"] == image.id[7:] for container in containers)

    def delete(self, image: Image) -> bool:
        """Deletes the image. If another image is built on it, only its tags are removed."""
        with suppress(EngineError):  # `--force` would take its containers along
            names = image.tags or [image.id]
            self._run("remove an image", "rmi", "--", *names)
        remaining = self.image(image.id)
        return remaining is None or remaining.tags != image.tags

    def prune_steps(self, is_ours: Callable[[str], bool]) -> None:
        """Removes our cached build steps, which in Podman are images with no name.

        An image with our labels is kept: it is a finished image, or was made from one.
        """
        ids = self._run("list its images", "images", "--quiet", "--filter=dangling=true").split()
        if not ids:
            return
        for details in json.loads(self._run("look up images", "image", "inspect", *ids)):
            labels = details.get("Labels") or ()
            if any(label.startswith("imagesmith.") for label in labels):
                continue
            history = details.get("History") or ()
            if any(is_ours(step.get("created_by", "")) for step in history):
                self.delete(Image.from_inspect(details))

    def save(self, image_id: str) -> Generator[bytes, None, None]:
        """Yields the image as a `docker save` archive, in chunks."""
        arguments = ["save", "--quiet", "--format", "docker-archive", image_id]
        for out, _ in self._stream("save the image", arguments):
            if out:
                yield out

    def _create(self, sandbox: Sandbox, name: str) -> None:
        """Creates the sandbox's container under `name`, and does not start it."""
        arguments = [f"--name={name}", *podman_flags(sandbox), sandbox.image_id, *sandbox.command]
        self._run("create a container", "create", *arguments)

    def _copy_in(self, container: str, folder: str, archive: bytes) -> None:
        """Unpacks a tar archive in a folder of the container."""
        self._run("copy files into a container", "cp", "-", f"{container}:{folder}", stdin=archive)

    def _copy_out(self, container: str, path: str) -> bytes | None:
        """Returns a path of the container as a tar archive, or None if it is absent."""
        chunks = self._stream("copy files out", ["cp", f"{container}:{path}", "-"])
        try:
            return b"".join(out for out, _ in chunks)
        except EngineError as error:
            if "could not be found" in str(error) or "no such file" in str(error):
                return None
            raise

    def _start(self, container: str) -> Stream:
        """Starts the container, and yields its output until it ends."""
        arguments = ["start", "--attach", container]
        return self._stream("run a container", arguments, is_failure=lambda code: code == 125)

    def _exit_code(self, container: str) -> int:
        """Waits for a started container to end, and returns its exit status."""
        return int(self._run("wait for a container", "wait", container))

    def _remove(self, container: str) -> None:
        self._run("remove a container", "rm", "-f", "--ignore", "--volumes", "--time=0", container)

    def _stream(
        self, what: str, arguments: list[str], is_failure: Callable[[int], bool] = bool
    ) -> Stream:
        """Runs `podman` with the arguments, and yields its output as it comes.

        Raises EngineError if `is_failure` says so of the exit status: by default, unless it is 0.
        """
        errors = b""
        pipe = subprocess.PIPE
        command = [self._program, *arguments]
        with (
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
            ) as process,
            selectors.DefaultSelector() as pipes,
            woken_by(process.kill),
        ):
            assert process.stdout and process.stderr
            pipes.register(process.stdout, selectors.EVENT_READ)
            pipes.register(process.stderr, selectors.EVENT_READ)
            try:
                while pipes.get_map():
                    for key, _ in pipes.select():
                        chunk = os.read(key.fd, 1 << 20)
                        if not chunk:
                            pipes.unregister(key.fileobj)
                        elif key.fileobj is process.stdout:
                            yield chunk, b""
                        else:
                            errors = (errors + chunk)[-4000:]
                            yield b"", chunk
            except BaseException:
                process.kill()
                raise
        if is_failure(process.returncode):
            raise self._error(what, errors.decode(errors="replace"))


@contextmanager
def _registry_flags(*optional_accesses: Access | None) -> Iterator[list[str]]:
    """Yields the flags that give Podman the logins and the CA, in files that last for the block.

    Podman does not ask Docker's credential store, and other users can read a command line.
    """
    accesses = [access for access in optional_accesses if access]
    if not accesses:
        yield []
        return
    logins = {}
    for access in accesses:
        if access.user or access.identity_token:
            logins[access.host] = _auth_entry(access)
    with scratch.scratch_dir() as folder:
        Path(folder, "auth.json").write_text(json.dumps({"auths": logins}))
        if trusted := accesses[0].trusted:
            Path(folder, "ca.crt").write_bytes(trusted.read_bytes())
        flags = [f"--authfile={folder}/auth.json", f"--cert-dir={folder}"]
        if all(access.plain_http for access in accesses):
            flags.append("--tls-verify=false")
        yield flags


def _auth_entry(access: Access) -> dict[str, str]:
    """Returns the login as an entry of Podman's auth.json."""
    entry = {"auth": base64.b64encode(f"{access.user}:{access.password}".encode()).decode()}
    if access.identity_token:
        entry["identitytoken"] = access.identity_token
    return entry
