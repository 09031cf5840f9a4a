"""Runs the suite in environments on hosts that are reached by ssh alone."""

import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from imagesmith._util.text import last_lines
from imagesmith.model.errors import HostError, InputError
from imagesmith.oci.image import Image
from imagesmith.runners.backend import Hosts, State, run_client
from imagesmith.runners.job import node_script
from imagesmith.runners.results import Report, from_script
from imagesmith.runners.ticket import Ticket
from imagesmith.suite.fingerprint import NOT_ITS_OWN


class Shells(Hosts):
    """Hosts that ssh reaches. A job has its own login shell, and outlives a killed imagesmith."""

    def _answers(self, host: str) -> bool:
        """Returns True if the host runs a command over ssh within 30 seconds."""
        try:
            return bool(run_client(_ssh_command(host, "echo yes"), timeout=30))
        except HostError:
            return False

    def submit(
        self, ticket: Ticket, image: Image, suite: Mapping[str, bytes], tell: Callable[[str], None]
    ) -> None:
        """Copies the job's script to the ticket's host, and starts it in the background."""
        folder = _job_folder(ticket)
        script = f"""
            mkdir -p -m 700 {folder} && cat >{folder}/job.sh || exit
            setsid bash -l {folder}/job.sh </dev/null >{folder}/output 2>&1 &
            echo $! >{folder}/pid
        """
        run_client(_ssh_command(ticket.host, script), node_script(ticket, suite, "").encode())

    def states(self, tickets: Sequence[Ticket]) -> dict[str, State]:
        """Returns the state of each job by its name, with one ssh call for each job."""
        return {ticket.name: _job_state(ticket) for ticket in tickets}

    def report(self, ticket: Ticket) -> Report:
        """Fetches the output of the job's script from its host."""
        output = run_client(_ssh_command(ticket.host, f"cat {_job_folder(ticket)}/output"))
        return from_script(output, ticket)

    def remove(self, ticket: Ticket) -> None:
        """Stops the job if it is running, and deletes its folder on the host."""
        script = f"""
            {_running_test(ticket)} && kill -s TERM -- "-$pid"
            rm -rf {_job_folder(ticket)}
        """
        run_client(_ssh_command(ticket.host, script), timeout=30)


def copy_environment(host: str, path: str, to: Path) -> None:
    """Copies the environment at `path` on a host into the local folder `to`, for the scan."""
    exclusions = ["--exclude=__pycache__"]
    exclusions += [f"--exclude=./{name}" for name in NOT_ITS_OWN]
    script = f"cd {shlex.quote(path)} && tar -cf - {' '.join(exclusions)} ."
    pipe = subprocess.PIPE
    with subprocess.Popen(
        _ssh_command(host, script), stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
    ) as sender:
        receiver = subprocess.run(
            ["tar", "-xof", "-", "-C", to], stdin=sender.stdout, capture_output=True
        )
        errors = (sender.communicate()[1] + receiver.stderr).decode(errors="replace")
    if sender.returncode or receiver.returncode:
        # If the sender fails, the complaint of the local tar about its input adds nothing.
        why = last_lines(errors.partition("\ntar: This does not")[0], 2)
        message = f"Could not read {path} on {host}: {why}"
        raise HostError(message, "Check the path and the host.", "target-error")


def _ssh_command(host: str | None, script: str) -> list[str]:
    """Returns the ssh command that runs a script on the host, with the script as one line.

    The user's login shell may be of any kind, so it only starts `sh`.
    """
    if not (host and host.startswith("ssh://")):
        message = f"{host} is reached as a Docker engine, and an environment needs a shell."
        raise InputError(message, "Name the host as ssh://HOST.")
    line = "; ".join(part.strip() for part in script.strip().splitlines()).replace("&;", "&")
    return ["ssh", "-o", "ConnectTimeout=30", "-T", host, f"sh -c {shlex.quote(line)}"]


def _job_folder(ticket: Ticket) -> str:
    """Returns the job's folder on its host, relative to the home folder, where ssh starts."""
    return f".cache/{ticket.name}"


def _running_test(ticket: Ticket) -> str:
    """Returns a shell command that succeeds if the job is running, and that sets $pid."""
    read_pid = f"pid=$(cat {_job_folder(ticket)}/pid 2>/dev/null)"
    return f"{read_pid} && grep -qs {ticket.name} /proc/$pid/cmdline"


def _job_state(ticket: Ticket) -> State:
    """Asks the ticket's host whether the job is running, has ended, or was never started."""
    script = f"""
        {_running_test(ticket)} && echo running && exit
        [ ! -e {_job_folder(ticket)}/pid ] || echo ended
    """
    try:
        last_word = run_client(_ssh_command(ticket.host, script), timeout=30).split()[-1:]
    except HostError as error:
        return State("unknown", f"{ticket.host} does not answer: {error}")
    if last_word == [b"running"]:
        return State("running", f"on {ticket.host}")
    return State("ended" if last_word == [b"ended"] else "absent")
