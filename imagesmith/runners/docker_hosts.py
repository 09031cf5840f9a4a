"""Docker engines on other hosts, through the client's contexts and ssh:// addresses."""

import json
import re
import subprocess
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress

from imagesmith._util.text import last_lines
from imagesmith.compat.archs import is_tegra
from imagesmith.config import targets
from imagesmith.engine.interface import SHARED_MEMORY, Engine
from imagesmith.model.errors import HostError
from imagesmith.oci.archive import as_archive
from imagesmith.oci.image import Image
from imagesmith.runners.backend import State, ask
from imagesmith.runners.hosts import Hosts
from imagesmith.runners.results import Report, explained
from imagesmith.runners.suite_files import HOME, SCRATCH, in_home
from imagesmith.runners.ticket import Ticket

_LABEL, _LOADED = "imagesmith.job", "imagesmith.loaded"


class Engines(Hosts):
    """A container is left to run by itself, so it outlives an imagesmith that is killed."""

    def __init__(self, target: targets.Engines, local: Engine) -> None:
        super().__init__(target)
        self._local = local

    def _answers(self, host: str) -> bool:
        try:
            return bool(ask([*_client(host), "version"], timeout=30))
        except HostError:
            return False

    def submit(
        self, ticket: Ticket, image: Image, suite: Mapping[str, bytes], tell: Callable[[str], None]
    ) -> None:
        docker, name = _client(ticket.host), ticket.name
        flags = [f"--name={name}", f"--label={_LABEL}={name}", "--pull=never", "--network=none"]
        flags += ["--cap-drop=ALL", "--security-opt=no-new-privileges", "--no-healthcheck"]
        flags += [f"--shm-size={SHARED_MEMORY}", f"--tmpfs={SCRATCH}:rw,exec,mode=1777"]
        flags += ["--log-driver=json-file", "--log-opt=max-size=64m", *self._gpu_flags(ticket)]
        flags += [] if ticket.entrypoint == "used" else ["--entrypoint="]
        flags += [
            f"--mount=type=bind,readonly,src={path},dst={to}" for to, path in ticket.mounts.items()
        ]
        files = as_archive(in_home(suite))
        try:
            ask([*docker, "version"])
            tell(f"sending the image to {ticket.host}")
            reference = self._send(ticket, image)
            flags.append(f"--label={_LOADED}={'' if ticket.pinned else reference}")
            self.remove(ticket)  # one that was created, and never started
            ask([*docker, "create", *flags, reference, f"{HOME}/{ticket.start}"])
            ask([*docker, "cp", "-", f"{name}:/"], files)
            ask([*docker, "start", name])
        except HostError as error:
            raise explained(f"On {ticket.host}: {error}", "target-error") from error

    def _gpu_flags(self, ticket: Ticket) -> Sequence[str]:
        if self._target.gpu_flags is not None:
            return self._target.gpu_flags
        env = [
            "--env=NVIDIA_VISIBLE_DEVICES=all",
            "--env=NVIDIA_DRIVER_CAPABILITIES=compute,utility",
        ]
        return ["--runtime=nvidia" if is_tegra(ticket.arch) else "--gpus=all", *env]

    def _send(self, ticket: Ticket, image: Image) -> str:
        """Returns the image's name there. Another kind of image store gives it another id."""
        docker = _client(ticket.host)
        if ticket.pinned:
            self._transfer([*docker, "pull", "--quiet", ticket.pinned], ())
            return ticket.pinned
        for known in dict.fromkeys([ticket.image_id, ticket.config_digest]):
            with suppress(HostError):
                ask([*docker, "image", "inspect", known])
                return known
        with closing(self._local.save(image.id)) as chunks:
            printed = self._transfer([*docker, "load", "--quiet"], chunks)
        loaded = re.search(r"Loaded image ID: (sha256:[0-9a-f]{64})", printed)
        return loaded[1] if loaded else ticket.config_digest

    def _transfer(self, command: list[str], chunks: Iterable[bytes]) -> str:
        """It ends at the time limit, or when the runner is stopped."""
        pipe = subprocess.PIPE
        with (
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as process,
            self._local.stopping(process.kill),
        ):
            (limit := threading.Timer(self._target.time_limit, process.kill)).start()
            try:
                with suppress(BrokenPipeError):
                    assert process.stdin
                    process.stdin.writelines(chunks)
                printed = process.communicate()[0].decode(errors="replace")
            finally:
                limit.cancel()
        if process.returncode:
            why = last_lines(printed, 2) or "it was cut short"
            raise HostError(f"The image did not arrive: {why}", "Try again.")
        return printed

    def states(self, tickets: Sequence[Ticket]) -> dict[str, State]:
        by_host = defaultdict(list)
        found: dict[str, State] = {}
        for ticket in tickets:
            by_host[ticket.host].append(ticket.name)
        for host, names in by_host.items():
            command = ["ps", "--all", f"--filter=label={_LABEL}", "--format={{.Names}} {{.State}}"]
            try:
                lines = ask([*_client(host), *command], timeout=30).decode().splitlines()
            except HostError as error:
                found |= dict.fromkeys(names, State("unknown", f"{host} does not answer: {error}"))
                continue
            listed = dict(line.partition(" ")[::2] for line in lines)
            found |= {name: _state(listed.get(name), host) for name in names}
        return found

    def report(self, ticket: Ticket) -> Report:
        docker = _client(ticket.host)
        (found,) = json.loads(ask([*docker, "container", "inspect", ticket.name]))
        facts = {"node": _bare(ticket.host), "image": found["Image"], "runtime": "docker"}
        facts["loaded"] = found["Config"]["Labels"].get(_LOADED, "")
        state = found["State"]
        if state["ExitCode"] > 128 or state["OOMKilled"]:
            facts["trouble"] = f"The container was killed (status {state['ExitCode']})."
        return Report(ask([*docker, "logs", ticket.name]), facts | {"end": ""})

    def remove(self, ticket: Ticket) -> None:
        try:
            ask([*_client(ticket.host), "rm", "--force", "--volumes", ticket.name], timeout=30)
        except HostError as error:
            if "No such container" not in str(error):
                raise


def _client(host: str | None) -> list[str]:
    return ["docker", f"--host={host}" if "://" in (host or "") else f"--context={host}"]


def _bare(host: str | None) -> str:
    return (host or "").rpartition("://")[2].rpartition("@")[2]


def _state(word: str | None, host: str | None) -> State:
    if word in (None, "created"):
        return State("absent")
    if word in ("running", "exited"):
        return State("running" if word == "running" else "ended", f"on {host}")
    return State("lost", f"its container on {host} is {word}")
