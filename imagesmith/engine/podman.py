"""Podman, through its command line."""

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

from imagesmith._util import scratch
from imagesmith._util.text import last_lines
from imagesmith.engine import processes
from imagesmith.engine.build_process import run_builder
from imagesmith.engine.interface import (
    Access,
    BuildJob,
    Engine,
    EngineError,
    Sandbox,
    Stream,
)
from imagesmith.engine.sandbox_rules import podman_flags
from imagesmith.oci.image import Image

if TYPE_CHECKING:
    from imagesmith.engine.delivery import Delivery

_PATIENCE = 30  # seconds, for a build to finish the layer that it is writing


class Podman(Engine):
    shares_running_steps = False

    def __init__(self, program: str = "podman", name: str = "podman") -> None:
        super().__init__()
        self.name, self._program = name, program
        self._info = json.loads(self._ask("start", "info", "--format", "json"))
        self.store = f"{self._info['host'].get('hostname')}:{self._info['store']['graphRoot']}"

    def _ask(self, what: str, *arguments: str, stdin: bytes = b"") -> str:
        try:
            done = subprocess.run([self._program, *arguments], input=stdin, capture_output=True)
        except OSError as error:
            raise self._error(what, str(error)) from error
        if done.returncode:
            raise self._error(what, done.stderr.decode(errors="replace"))
        return done.stdout.decode(errors="replace")

    @staticmethod
    def _error(what: str, output: str) -> EngineError:
        return EngineError(
            f"Podman could not {what}: {last_lines(output, 3)}",
            "Fix what it names, or choose another engine with --engine.",
        )

    def version(self) -> str:
        return str(self._info["version"]["Version"])

    def storage(self) -> Path | None:
        remote = self._info["host"].get("serviceIsRemote")
        return None if remote else Path(self._info["store"]["graphRoot"])

    def gpu_modes(self) -> list[str]:
        return ["cdi"]

    def image(self, reference: str) -> Image | None:
        try:
            found = self._ask(f"look up {reference}", "image", "inspect", "--", reference)
        except EngineError as error:
            if "image not known" in str(error):
                return None
            raise
        return Image.from_inspect(json.loads(found)[0])

    def image_ids(self) -> set[str]:
        return set(self._ask("list its images", "images", "--quiet", "--no-trunc").split())

    def pull(
        self, reference: str, platform: str | None = None, access: Access | None = None
    ) -> None:
        with _flags_for(access) as flags:
            flags += [f"--platform={platform}"] if platform else []
            self._ask(f"pull {reference}", "pull", "--quiet", *flags, "--", reference)

    def push(self, image: Image, target: str, access: Access, log: Callable[[str], None]) -> None:
        with _flags_for(access) as flags:
            arguments = ["push", *flags, image.id, f"docker://{target}"]
            for _, err in self._stream(f"push {target}", arguments, fails=lambda code: code != 0):
                log(last_lines(err.decode(errors="replace"), 1))

    def program(self) -> str:
        return self._program

    def import_rootfs(self, archive: Path, tag: str, platform: str) -> None:
        change = ["--change", 'CMD ["bash"]', "--os=linux", f"--arch={platform.partition('/')[2]}"]
        self._ask(f"import {tag}", "import", "--quiet", *change, str(archive), tag)

    def _load(self, delivery: "Delivery") -> None:
        with scratch.scratch_dir() as folder:
            for name, _, chunks in delivery.for_podman():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                with Path(folder, name).open("wb") as file:
                    file.writelines(chunks)
            arguments = ["load", "--quiet", "--input", folder]
            list(self._stream(f"load {delivery.tag}", arguments, fails=bool))
        self.tag(delivery.image.config_digest, delivery.tag)

    def build(self, job: BuildJob, log: Callable[[str], None]) -> str:
        command = [self._program, "build", "--layers", "--force-rm", "--http-proxy=false"]
        # The OCI format would drop a user's SHELL and HEALTHCHECK.
        command += ["--pull=missing", "--format=docker"] if job.is_users else ["--pull=never"]
        if job.dockerfile:
            command.append(f"--ignorefile={job.dockerfile}.dockerignore")
        caches = {"from": job.cache_from, "to": job.cache_to}
        command += [f"--cache-{way}={cache.repository}" for way, cache in caches.items() if cache]
        with _flags_for(*(cache.access for cache in caches.values() if cache)) as flags:
            image_id = run_builder(self, [*command, *flags], os.environ, job, log, detached=True)
        if job.output:  # it makes an image of those files too
            with suppress(EngineError):
                self._ask("remove an image", "rmi", "--no-prune", image_id)
        return image_id

    def stop_builder(self, pid: int) -> None:
        """Podman tidies up after a step that fails. A signal of its own leaves the step running."""
        deadline = time.monotonic() + _PATIENCE
        while processes.is_alive(pid) and time.monotonic() < deadline:
            for step in processes.contained_below(pid):
                with suppress(OSError):
                    os.kill(step, signal.SIGKILL)
            time.sleep(0.1)
        if processes.is_alive(pid):
            super().stop_builder(pid)

    def tag(self, image_id: str, tag: str) -> None:
        self._ask(f"tag {tag}", "tag", image_id, tag)

    def untag(self, tag: str) -> None:
        if image := self.image(tag):
            self._ask(f"remove the tag {tag}", "untag", image.id, tag)

    def is_in_use(self, image: Image) -> bool:
        listed = self._ask("list its containers", "ps", "--all", "--no-trunc", "--format=json")
        return any(each["ImageID"] == image.id[7:] for each in json.loads(listed) or ())

    def delete(self, image: Image) -> bool:
        """One that another is built on loses its names, and goes with that other."""
        with suppress(EngineError):  # `--force` would take its containers along
            self._ask("remove an image", "rmi", "--", *(image.tags or [image.id]))
        left = self.image(image.id)
        return left is None or left.tags != image.tags

    def prune_steps(self, is_ours: Callable[[str], bool]) -> None:
        """They are images with no name. One with our labels is a whole image, or made from one."""
        ids = self._ask("list its images", "images", "--quiet", "--filter=dangling=true").split()
        found = self._ask("look up images", "image", "inspect", *ids) if ids else "[]"
        for each in json.loads(found):
            is_whole = any(label.startswith("imagesmith.") for label in each.get("Labels") or ())
            commands = (step.get("created_by", "") for step in each.get("History") or ())
            if not is_whole and any(map(is_ours, commands)):
                self.delete(Image.from_inspect(each))

    def save(self, image_id: str) -> Generator[bytes, None, None]:
        arguments = ["save", "--quiet", "--format", "docker-archive", image_id]
        for out, _ in self._stream("save the image", arguments, fails=lambda code: code != 0):
            if out:
                yield out

    def _create(self, sandbox: Sandbox, name: str) -> None:
        arguments = [f"--name={name}", *podman_flags(sandbox), sandbox.image_id, *sandbox.command]
        self._ask("create a container", "create", *arguments)

    def _copy_in(self, container: str, archive: bytes) -> None:
        self._ask("copy files into a container", "cp", "-", f"{container}:/", stdin=archive)

    def _copy_out(self, container: str, path: str) -> bytes | None:
        chunks = self._stream("copy files out", ["cp", f"{container}:{path}", "-"], fails=bool)
        try:
            return b"".join(out for out, _ in chunks)
        except EngineError as error:
            if "could not be found" in str(error) or "no such file" in str(error):
                return None
            raise

    def _start(self, container: str) -> Stream:
        arguments = ["start", "--attach", container]
        return self._stream("run a container", arguments, fails=lambda code: code == 125)

    def _remove(self, container: str) -> None:
        self._ask("remove a container", "rm", "-f", "--ignore", "--volumes", "--time=0", container)

    def _stream(self, what: str, arguments: list[str], fails: Callable[[int], bool]) -> Stream:
        errors, pipe = b"", subprocess.PIPE
        command = [self._program, *arguments]
        with (
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
            ) as process,
            selectors.DefaultSelector() as pipes,
        ):
            assert process.stdout and process.stderr
            pipes.register(process.stdout, selectors.EVENT_READ)
            pipes.register(process.stderr, selectors.EVENT_READ)
            try:
                while pipes.get_map():
                    for key, _ in pipes.select():
                        if not (chunk := os.read(key.fd, 1 << 20)):
                            pipes.unregister(key.fileobj)
                        elif key.fileobj is process.stdout:
                            yield chunk, b""
                        else:
                            errors = (errors + chunk)[-4000:]
                            yield b"", chunk
            except BaseException:
                process.kill()
                raise
        if fails(process.returncode):
            raise self._error(what, errors.decode(errors="replace"))


@contextmanager
def _flags_for(*given: Access | None) -> Iterator[list[str]]:
    """Podman does not ask Docker's credential store, and a command line is open to other users."""
    accesses = [access for access in given if access]
    if not accesses:
        yield []
        return
    with scratch.scratch_dir() as folder:
        known = {a.host: _login(a) for a in accesses if a.user or a.identity_token}
        Path(folder, "auth.json").write_text(json.dumps({"auths": known}))
        if trusted := accesses[0].trusted:
            Path(folder, "ca.crt").write_bytes(trusted.read_bytes())
        flags = [f"--authfile={folder}/auth.json", f"--cert-dir={folder}"]
        yield flags + (["--tls-verify=false"] if all(a.plain_http for a in accesses) else [])


def _login(access: Access) -> dict[str, str]:
    login = {"auth": base64.b64encode(f"{access.user}:{access.password}".encode()).decode()}
    return login | ({"identitytoken": access.identity_token} if access.identity_token else {})
