"""Runs jobs through Slurm's sbatch, squeue and scancel. Results come back in a shared folder."""

import math
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from imagesmith.config import targets
from imagesmith.model.errors import HostError
from imagesmith.oci.image import Image
from imagesmith.runners.backend import (
    Backend,
    ClientTimeoutError,
    State,
    no_such_node,
    require_listed_arch,
    run_client,
)
from imagesmith.runners.job import node_script
from imagesmith.runners.results import Report, from_script, read_output
from imagesmith.runners.suite_files import watcher_part
from imagesmith.runners.ticket import Ticket

_NO_NODE = (
    r"Invalid (feature|generic resource|partition)|invalid partition|configuration is not avail"
)
_NO_REPLY = r"Socket timed out|Zero Bytes were transmitted|receive failure"
_WAITING = ("PENDING", "CONFIGURING", "EXPEDITING", "RESV_DEL_HOLD")
_REQUEUED = ("REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED")
_BUSY = ("RUNNING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT")
_LAG = 60  # seconds that a network file system may take to show a file's end
_FOR_ENVIRONMENTS = (
    "PATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "PYTHONPATH",
    "CUDA_HOME",
    "CUDA_PATH",
)

# Each default, and the options that sbatch refuses beside it.
_DEFAULTS = {"--cpus-per-task=2": "--cpus-per-gpu", "--mem=16G": "--mem-per-"}
_WITHHELD = (
    # These would hide some jobs from the question.
    *("SQUEUE_", "SCANCEL_"),
    # sbatch is to return at once, and to start one plain job with one file of output.
    *("SBATCH_WAIT=", "SBATCH_ARRAY_INX=", "SBATCH_ERROR=", "SBATCH_CONTAINER"),
    # Those of a job that imagesmith itself runs in get past --export=NONE, and mislead srun.
    *("SLURM_MEM_PER_", "SLURM_CPU_BIND", "SLURM_NTASKS", "SLURM_NPROCS="),
)


class Slurm(Backend):
    """A Slurm cluster, whose nodes each run node.sh as a batch job."""

    def __init__(self, target: targets.Slurm) -> None:
        self._target = target
        self._folder = Path(target.folder).expanduser().absolute()

    def require(self, ticket: Ticket) -> None:
        """Raises HostError if the target does not list the ticket's arch."""
        require_listed_arch(ticket, self._target.archs)

    def submit(
        self, ticket: Ticket, image: Image, suite: Mapping[str, bytes], tell: Callable[[str], None]
    ) -> None:
        """Submits the ticket's node script with sbatch."""
        self._folder.mkdir(parents=True, exist_ok=True)
        setup = self._target.setup
        if ticket.environment:
            setup = _lines_that_restore_user_paths() + setup
        # Slurm takes scripts of up to 4 MB, and the watcher is larger.
        suite_archive = self._suite_archive(ticket) if watcher_part(suite) else None
        script = node_script(ticket, suite, self._target.runtime or "", setup, suite_archive)
        try:
            _run_slurm_client(["sbatch", *self._sbatch_flags(ticket)], script.encode())
        except HostError as error:
            if re.search(_NO_NODE, str(error)):
                raise no_such_node(ticket.target, ticket.arch, str(error)) from error
            # A busy controller may take a job, and answer too late.
            timed_out = isinstance(error, ClientTimeoutError) or re.search(_NO_REPLY, str(error))
            if not (timed_out and _states_in_queue([ticket])):
                raise

    def _sbatch_flags(self, ticket: Ticket) -> list[str]:
        """Returns the flags that request one node with a GPU of the ticket's arch."""
        nodes = self._target.archs[ticket.arch]
        user_options = [*self._target.options, *nodes.options]
        flags = _default_flags(user_options)
        flags.append(f"--time={math.ceil(self._target.time_limit / 60)}")
        placement = {
            "partition": nodes.partition,
            "constraint": nodes.constraint,
            "gres": nodes.gres,
        }
        flags += [f"--{name}={value}" for name, value in placement.items() if value]
        flags += user_options
        # These come last, so that no option undoes them. This host's variables may hold secrets.
        flags += [f"--job-name={ticket.name}", "--nodes=1", "--no-requeue", "--export=NONE"]
        output_pattern = str(self._output_file(ticket)).replace("%", "%%")
        flags += [f"--chdir={self._folder}", f"--output={output_pattern}"]
        return flags

    def states(self, tickets: Sequence[Ticket]) -> dict[str, State]:
        """Returns the state of each job by its name, from one call of squeue."""
        in_queue = _states_in_queue(tickets)
        states = {}
        for ticket in tickets:
            if ticket.name in in_queue:
                states[ticket.name] = in_queue[ticket.name]
            elif self._output_file(ticket).exists():  # Slurm forgets a job soon after its end
                states[ticket.name] = State("ended")
            else:
                states[ticket.name] = State("absent")
        return states

    def report(self, ticket: Ticket) -> Report:
        """Reads the job's output from the shared folder, and waits a minute for its last lines."""
        path = self._output_file(ticket)
        until_complete = Retrying(
            retry=retry_if_result(lambda report: not report.facts.keys() & {"end", "trouble"}),
            stop=stop_after_delay(_LAG),
            wait=wait_fixed(1),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        report = until_complete(lambda: from_script(_output_so_far(path), ticket))
        if not path.exists():
            message = f"The job left no output in {self._folder}."
            raise HostError(message, "Give a `folder` that the nodes share.", "job-lost")
        return report

    def remove(self, ticket: Ticket) -> None:
        """Cancels the job, and deletes its files in the shared folder."""
        _run_slurm_client(["scancel", f"--name={ticket.name}"])
        self._output_file(ticket).unlink(missing_ok=True)
        self._suite_archive(ticket).unlink(missing_ok=True)

    def _suite_archive(self, ticket: Ticket) -> Path:
        """Returns the shared file for a suite that is too large to be part of the script."""
        return self._folder / f"{ticket.name}.tar.gz"

    def _output_file(self, ticket: Ticket) -> Path:
        """Returns the shared file to which Slurm writes the job's output."""
        return self._folder / f"{ticket.name}.out"


def _lines_that_restore_user_paths() -> str:
    """Returns shell lines that give a job the user's current folder and search paths.

    A plain `sbatch` would pass these on, but imagesmith's jobs get no variables.
    """
    lines = ""
    for name in _FOR_ENVIRONMENTS:
        if name in os.environ:
            lines += f"export {name}={shlex.quote(os.environ[name])}\n"
    return lines + f"cd {shlex.quote(str(Path.cwd()))} 2>/dev/null\n"


def read_state(state: str, node: str, reason: str) -> State:
    """Converts a job's state, node and reason, as squeue prints them, to a `State`."""
    if state == "REVOKED":
        return State("unknown", "another cluster of the federation took it, and does not list it")
    if state in _WAITING + _REQUEUED:
        return State("pending", "" if reason == "None" else reason)
    if state in _BUSY:
        return State("running", f"on {node}")
    if state in ("COMPLETED", "FAILED"):  # the script says why it failed
        return State("ended")
    # A job that was suspended counts too: its checks would seem to have hung.
    return State("lost", f"Slurm says {state}" + (f" on {node}" if node else ""))


def _default_flags(options: Sequence[str]) -> list[str]:
    """Returns the default flags for cores and memory, except where the user's options clash."""
    flags = []
    for flag, rival in _DEFAULTS.items():
        if not any(option.startswith(rival) for option in options):
            flags.append(flag)
    return flags


def _client_environment(user_env: Mapping[str, str]) -> dict[str, str]:
    """Returns the user's variables for Slurm's commands, without those that would spoil a job."""
    env = {name: value for name, value in user_env.items() if not f"{name}=".startswith(_WITHHELD)}
    if clusters := user_env.get("SBATCH_CLUSTERS"):  # which squeue and scancel do not read
        env.setdefault("SLURM_CLUSTERS", clusters)
    return env


def _run_slurm_client(command: Sequence[str], stdin: bytes = b"") -> bytes:
    """Runs one of Slurm's commands with a cleaned environment, and returns its stdout."""
    return run_client(command, stdin, env=_client_environment(os.environ))


def _states_in_queue(tickets: Sequence[Ticket]) -> dict[str, State]:
    """Asks squeue for the states of the jobs, by name. A job that Slurm has forgotten is absent."""
    names = ",".join(ticket.name for ticket in tickets)
    everywhere = ["--all", "--sibling", "--states=all"]
    listing = _run_slurm_client(["squeue", "-h", *everywhere, f"--name={names}", "-o%j|%T|%N|%r"])
    states = {}
    for line in listing.decode(errors="replace").splitlines():
        fields = line.split("|", 3)
        if len(fields) != 4:
            continue
        name, state, node, reason = fields
        # In a federation, one cluster runs the job, and the others' copies are revoked.
        if state != "REVOKED" or name not in states:
            states[name] = read_state(state, node, reason)
    return states


def _output_so_far(path: Path) -> bytes:
    """Returns the content of a job's output file, which is empty if there is no file yet."""
    try:
        return read_output(path)
    except FileNotFoundError:
        return b""
