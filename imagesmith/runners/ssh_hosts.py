"""Hosts that are reached by ssh alone, for environments."""

import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from imagesmith._util.text import last_lines
from imagesmith.model.errors import HostError, InputError
from imagesmith.oci.image import Image
from imagesmith.runners.backend import State, ask
from imagesmith.runners.hosts import Hosts
from imagesmith.runners.job import node_script
from imagesmith.runners.results import Report, from_script
from imagesmith.runners.ticket import Ticket
from imagesmith.suite.fingerprint import NOT_ITS_OWN


class Shells(Hosts):
    """The job runs in a login shell of its own, so it outlives an imagesmith that is killed."""

    def _answers(self, host: str) -> bool:
        try:
            return bool(ask(_ssh(host, "echo yes"), timeout=30))
        except HostError:
            return False

    def submit(
        self, ticket: Ticket, image: Image, suite: Mapping[str, bytes], tell: Callable[[str], None]
    ) -> None:
        script = f"""
            mkdir -p -m 700 {_folder(ticket)} && cat >{_folder(ticket)}/job.sh || exit
            setsid bash -l {_folder(ticket)}/job.sh </dev/null >{_folder(ticket)}/output 2>&1 &
            echo $! >{_folder(ticket)}/pid
        """
        ask(_ssh(ticket.host, script), node_script(ticket, suite, "").encode())

    def states(self, tickets: Sequence[Ticket]) -> dict[str, State]:
        return {ticket.name: _state(ticket) for ticket in tickets}

    def report(self, ticket: Ticket) -> Report:
        return from_script(ask(_ssh(ticket.host, f"cat {_folder(ticket)}/output")), ticket)

    def remove(self, ticket: Ticket) -> None:
        script = f'{_is_running(ticket)} && kill -s TERM -- "-$pid"; rm -rf {_folder(ticket)}'
        ask(_ssh(ticket.host, script), timeout=30)


def copy_environment(host: str, path: str, to: Path) -> None:
    """Brings a host's environment here, for the scan."""
    left_out = " ".join(
        f"--exclude={name}" for name in ("__pycache__", *(f"./{n}" for n in NOT_ITS_OWN))
    )
    script = f"cd {shlex.quote(path)} && tar -cf - {left_out} ."
    pipe = subprocess.PIPE
    with subprocess.Popen(
        _ssh(host, script), stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
    ) as sender:
        done = subprocess.run(
            ["tar", "-xof", "-", "-C", to], stdin=sender.stdout, capture_output=True
        )
        printed = sender.communicate()[1] + done.stderr
    if sender.returncode or done.returncode:
        why = last_lines(printed.decode(errors="replace").partition("\ntar: This does not")[0], 2)
        raise HostError(
            f"Could not read {path} on {host}: {why}",
            "Check the path and the host.",
            "target-error",
        )


def _ssh(host: str | None, script: str) -> list[str]:
    """The user's login shell may be of any kind, so it only starts `sh`."""
    if not (host and host.startswith("ssh://")):
        message = f"{host} is reached as a Docker engine, and an environment needs a shell."
        raise InputError(message, "Name the host as ssh://HOST.")
    line = "; ".join(part.strip() for part in script.strip().splitlines()).replace("&;", "&")
    return ["ssh", "-o", "ConnectTimeout=30", "-T", host, f"sh -c {shlex.quote(line)}"]


def _folder(ticket: Ticket) -> str:
    return f".cache/{ticket.name}"  # below the home folder, where ssh starts


def _is_running(ticket: Ticket) -> str:
    return (
        f"pid=$(cat {_folder(ticket)}/pid 2>/dev/null) && grep -qs {ticket.name} /proc/$pid/cmdline"
    )


def _state(ticket: Ticket) -> State:
    script = f"""
        {_is_running(ticket)} && echo running && exit
        [ ! -e {_folder(ticket)}/pid ] || echo ended
    """
    try:
        word = ask(_ssh(ticket.host, script), timeout=30).split()[-1:]
    except HostError as error:
        return State("unknown", f"{ticket.host} does not answer: {error}")
    if word == [b"running"]:
        return State("running", f"on {ticket.host}")
    return State("ended" if word == [b"ended"] else "absent")
