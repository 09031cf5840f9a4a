"""Slurm, through sbatch, squeue and scancel. Results come back through a shared folder."""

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
from imagesmith.runners.backend import Backend, State, ask, no_such_node
from imagesmith.runners.job import node_script
from imagesmith.runners.results import Report, from_script, read_output
from imagesmith.runners.suite_files import watcher_part
from imagesmith.runners.ticket import Ticket

_NO_NODE = (
    r"Invalid (feature|generic resource|partition)|invalid partition|configuration is not avail"
)
_NO_REPLY = r"Socket timed out|Zero Bytes were transmitted|receive failure|gave no answer"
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
    def __init__(self, target: targets.Slurm) -> None:
        self._target, self._folder = target, Path(target.folder).expanduser().absolute()

    def require(self, ticket: Ticket) -> None:
        if ticket.arch not in self._target.archs:
            raise no_such_node(ticket.target, ticket.arch, "it is not among its `archs`.")

    def submit(
        self, ticket: Ticket, image: Image, suite: Mapping[str, bytes], tell: Callable[[str], None]
    ) -> None:
        target, where = self._target, self._target.archs[ticket.arch]
        self._folder.mkdir(parents=True, exist_ok=True)
        chosen = {"partition": where.partition, "constraint": where.constraint, "gres": where.gres}
        options = [*target.options, *where.options]
        flags = [*_defaults_beside(options), f"--time={math.ceil(target.time_limit / 60)}"]
        flags += [f"--{name}={value}" for name, value in chosen.items() if value]
        flags += options
        # These come last, so that no option undoes them. This host's variables may hold secrets.
        flags += [f"--job-name={ticket.name}", "--nodes=1", "--no-requeue", "--export=NONE"]
        flags += [f"--chdir={self._folder}", f"--output={self._pattern(ticket)}"]
        setup = f"{_as_the_user_has_it() if ticket.environment else ''}{target.setup}"
        # Slurm takes scripts of up to 4 MB, and the watcher is larger.
        beside = self._payload(ticket) if watcher_part(suite) else None
        script = node_script(ticket, suite, target.runtime or "", setup, beside)
        try:
            _ask(["sbatch", *flags], script.encode())
        except HostError as error:
            if re.search(_NO_NODE, str(error)):
                raise no_such_node(ticket.target, ticket.arch, str(error)) from error
            # A busy controller may take a job, and answer too late.
            if not (re.search(_NO_REPLY, str(error)) and _listed([ticket])):
                raise

    def states(self, tickets: Sequence[Ticket]) -> dict[str, State]:
        found = _listed(tickets)
        # Slurm forgets a job some minutes after its end. Its output tells whether it got through.
        return {
            t.name: found.get(t.name) or State("ended" if self._output(t).exists() else "absent")
            for t in tickets
        }

    def report(self, ticket: Ticket) -> Report:
        path = self._output(ticket)
        waiting = Retrying(
            retry=retry_if_result(lambda report: not report.facts.keys() & {"end", "trouble"}),
            stop=stop_after_delay(_LAG),
            wait=wait_fixed(1),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        found = waiting(lambda: from_script(_read(path), ticket))
        if not path.exists():
            message = f"The job left no output in {self._folder}."
            raise HostError(message, "Give a `folder` that the nodes share.", "job-lost")
        return found

    def remove(self, ticket: Ticket) -> None:
        _ask(["scancel", f"--name={ticket.name}"])
        self._output(ticket).unlink(missing_ok=True)
        self._payload(ticket).unlink(missing_ok=True)

    def _payload(self, ticket: Ticket) -> Path:
        return self._folder / f"{ticket.name}.tar.gz"

    def _pattern(self, ticket: Ticket) -> str:
        return str(self._output(ticket)).replace("%", "%%")

    def _output(self, ticket: Ticket) -> Path:
        return self._folder / f"{ticket.name}.out"


def _as_the_user_has_it() -> str:
    """Returns shell lines for the folder and the paths that a plain `sbatch` would pass on."""
    names = [name for name in _FOR_ENVIRONMENTS if name in os.environ]
    lines = [f"export {name}={shlex.quote(os.environ[name])}\n" for name in names]
    return "".join([*lines, f"cd {shlex.quote(str(Path.cwd()))} 2>/dev/null\n"])


def read_state(state: str, node: str, reason: str) -> State:
    if state == "REVOKED":
        return State("unknown", "another cluster of the federation took it, and does not list it")
    if state in (*_WAITING, *_REQUEUED):
        return State("pending", "" if reason == "None" else reason)
    if state in _BUSY:
        return State("running", f"on {node}")
    if state in ("COMPLETED", "FAILED"):  # the script says why it failed
        return State("ended")
    # A job that was suspended counts too: its checks would seem to have hung.
    return State("lost", f"Slurm says {state}" + (f" on {node}" if node else ""))


def _defaults_beside(options: Sequence[str]) -> list[str]:
    return [
        flag
        for flag, rival in _DEFAULTS.items()
        if not any(option.startswith(rival) for option in options)
    ]


def _environment(own: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in own.items() if not f"{name}=".startswith(_WITHHELD)}
    if clusters := own.get("SBATCH_CLUSTERS"):  # which squeue and scancel do not read
        kept.setdefault("SLURM_CLUSTERS", clusters)
    return kept


def _ask(command: Sequence[str], stdin: bytes = b"") -> bytes:
    return ask(command, stdin, env=_environment(os.environ))


def _listed(tickets: Sequence[Ticket]) -> dict[str, State]:
    names = ",".join(ticket.name for ticket in tickets)
    everywhere = ["--all", "--sibling", "--states=all"]
    listed = _ask(["squeue", "-h", *everywhere, f"--name={names}", "-o%j|%T|%N|%r"])
    lines = listed.decode(errors="replace").splitlines()
    rows = [row for line in lines if len(row := line.split("|", 3)) == 4]
    # In a federation, one cluster runs the job, and the others' copies are revoked.
    rows.sort(key=lambda row: row[1] != "REVOKED")
    return {row[0]: read_state(*row[1:]) for row in rows}


def _read(path: Path) -> bytes:
    try:
        return read_output(path)
    except FileNotFoundError:
        return b""
