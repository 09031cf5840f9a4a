"""Runs jobs in Docker on other hosts, through the client's contexts and ssh:// addresses."""

import json
import os
import re
import subprocess
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from imagesmith._util.text import last_lines
from imagesmith.compat.archs import is_tegra
from imagesmith.config import targets
from imagesmith.engine.interface import Engine
from imagesmith.engine.sandbox_rules import docker_flags
from imagesmith.gpu.access import GpuPassthrough, by_gpus_flag, by_nvidia_runtime
from imagesmith.model.errors import HostError
from imagesmith.oci.image import Image
from imagesmith.runners.backend import Hosts, State, run_client
from imagesmith.runners.job import sandbox_for
from imagesmith.runners.results import Report, explained
from imagesmith.runners.suite_files import in_home
from imagesmith.runners.ticket import Ticket

_JOB_LABEL = "imagesmith.job"
_LOADED_LABEL = "imagesmith.loaded"  # the id that the image got when it was loaded there


class Engines(Hosts):
    """Docker engines on other hosts. A job's container outlives an imagesmith that is killed."""

    def __init__(self, target: targets.Engines, local: Engine) -> None:
        super().__init__(target)
        self._local = local

    def _answers(self, host: str) -> bool:
        """Returns True if Docker on the host answers within 30 seconds."""
        try:
            return bool(run_client([*_docker_on(host), "version"], timeout=30))
        except HostError:
            return False

    def submit(
        self, ticket: Ticket, image: Image, suite: Mapping[str, bytes], tell: Callable[[str], None]
    ) -> None:
        """Sends the image and the suite to the ticket's host, and starts the container there."""
        docker, name = _docker_on(ticket.host), ticket.name
        sandbox = sandbox_for(ticket, self._gpu_passthrough(ticket))
        sandbox = replace(sandbox, files=in_home(suite), keeps_log=True)
        flags = [f"--name={name}", f"--label={_JOB_LABEL}={name}"]
        flags += docker_flags(sandbox, os.environ)
        flags += self._target.gpu_flags or ()
        try:
            run_client([*docker, "version"])
            tell(f"sending the image to {ticket.host}")
            reference = self._send_image(ticket, image)
            loaded_id = "" if ticket.pinned else reference
            flags.append(f"--label={_LOADED_LABEL}={loaded_id}")
            self.remove(ticket)  # a container that was created, and never started
            run_client([*docker, "create", *flags, reference, *sandbox.command])
            copy = [*docker, "cp", "-", f"{name}:{sandbox.files_folder}"]
            run_client(copy, sandbox.files_archive())
            run_client([*docker, "start", name])
        except HostError as error:
            raise explained(f"On {ticket.host}: {error}", "target-error") from error

    def _gpu_passthrough(self, ticket: Ticket) -> GpuPassthrough:
        """Returns how the container gets all of its host's GPUs, of which the suite picks one."""
        if self._target.gpu_flags is not None:
            return GpuPassthrough("the target's own flags")
        if is_tegra(ticket.arch):
            return by_nvidia_runtime("all")
        return by_gpus_flag("all")

    def _send_image(self, ticket: Ticket, image: Image) -> str:
        """Makes sure that the ticket's host has the image, and returns the image's name there.

        Another kind of image store gives the image another id.
        """
        docker = _docker_on(ticket.host)
        if ticket.pinned:
            self._transfer([*docker, "pull", "--quiet", ticket.pinned], ())
            return ticket.pinned
        for known_id in dict.fromkeys([ticket.image_id, ticket.config_digest]):
            with suppress(HostError):
                run_client([*docker, "image", "inspect", known_id])
                return known_id
        with closing(self._local.save(image.id)) as chunks:
            printed = self._transfer([*docker, "load", "--quiet"], chunks)
        loaded = re.search(r"Loaded image ID: (sha256:[0-9a-f]{64})", printed)
        return loaded[1] if loaded else ticket.config_digest

    def _transfer(self, command: list[str], chunks: Iterable[bytes]) -> str:
        """Runs `docker pull` or `docker load` with `chunks` as its input, and returns its output.

        The command is killed at the target's time limit, or when the runner is stopped.
        """
        pipe = subprocess.PIPE
        with (
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as process,
            self._local.stopping(process.kill),
        ):
            timer = threading.Timer(self._target.time_limit, process.kill)
            timer.start()
            try:
                with suppress(BrokenPipeError):
                    assert process.stdin
                    process.stdin.writelines(chunks)
                printed = process.communicate()[0].decode(errors="replace")
            finally:
                timer.cancel()
        if process.returncode:
            why = last_lines(printed, 2) or "it was cut short"
            raise HostError(f"The image did not arrive: {why}", "Try again.")
        return printed

    def states(self, tickets: Sequence[Ticket]) -> dict[str, State]:
        """Returns the state of each job by its name, with one `docker ps` for each host."""
        names_by_host = defaultdict(list)
        for ticket in tickets:
            names_by_host[ticket.host].append(ticket.name)
        states: dict[str, State] = {}
        for host, names in names_by_host.items():
            states |= _states_on(host, names)
        return states

    def report(self, ticket: Ticket) -> Report:
        """Returns the log of the job's container, with the image that ran and how it ended."""
        docker = _docker_on(ticket.host)
        (container,) = json.loads(run_client([*docker, "container", "inspect", ticket.name]))
        facts = {
            "node": _host_name(ticket.host),
            "image": container["Image"],
            "runtime": "docker",
            "loaded": container["Config"]["Labels"].get(_LOADED_LABEL, ""),
            "end": "",
        }
        state = container["State"]
        if state["ExitCode"] > 128 or state["OOMKilled"]:
            facts["trouble"] = f"The container was killed (status {state['ExitCode']})."
        return Report(run_client([*docker, "logs", ticket.name]), facts)

    def remove(self, ticket: Ticket) -> None:
        """Removes the job's container from its host, even if it is still running."""
        docker = _docker_on(ticket.host)
        try:
            run_client([*docker, "rm", "--force", "--volumes", ticket.name], timeout=30)
        except HostError as error:
            if "No such container" not in str(error):
                raise


def _docker_on(host: str | None) -> list[str]:
    """Returns the start of a `docker` command for a host, which is an address or a context."""
    if host and "://" in host:
        return ["docker", f"--host={host}"]
    return ["docker", f"--context={host}"]


def _host_name(host: str | None) -> str:
    """Returns an address without its scheme and its user."""
    without_scheme = (host or "").rpartition("://")[2]
    return without_scheme.rpartition("@")[2]


def _states_on(host: str | None, names: Sequence[str]) -> dict[str, State]:
    """Asks one host for the states of the jobs with these names."""
    command = ["ps", "--all", f"--filter=label={_JOB_LABEL}", "--format={{.Names}} {{.State}}"]
    try:
        listing = run_client([*_docker_on(host), *command], timeout=30).decode()
    except HostError as error:
        return dict.fromkeys(names, State("unknown", f"{host} does not answer: {error}"))
    statuses = {}
    for line in listing.splitlines():
        name, _, status = line.partition(" ")
        statuses[name] = status
    return {name: _job_state(statuses.get(name), host) for name in names}


def _job_state(container_status: str | None, host: str | None) -> State:
    """Converts Docker's word for a container's status to the state of its job."""
    if container_status in (None, "created"):
        return State("absent")
    if container_status == "running":
        return State("running", f"on {host}")
    if container_status == "exited":
        return State("ended", f"on {host}")
    return State("lost", f"its container on {host} is {container_status}")
