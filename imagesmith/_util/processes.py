"""Runs programs that can be stopped, and reads facts about other processes from /proc."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from imagesmith._util.threads import woken_by


def run_program(
    command: Sequence[str], folder: Path, env: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    """Runs a program that may wait for the network, and captures its output.

    Ctrl-C, or a stop of this thread's pool, kills the program and the programs that it started.
    """
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, cwd=folder, env=env, stdout=pipe, stderr=pipe, text=True)
    with process, woken_by(partial(_kill_with_descendants, process)):
        try:
            stdout, stderr = process.communicate()
        except BaseException:
            _kill_with_descendants(process)
            raise
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def _kill_with_descendants(process: subprocess.Popen[str]) -> None:
    """Kills a process and its descendants, which would otherwise hold its pipes open."""
    if process.returncode is not None:  # its pid may be another process's by now
        return
    for pid in [process.pid, *_descendants(process.pid)]:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def has_argument_below(pid: int, folder: Path) -> bool:
    """Returns True if an argument of the process is a path below `folder`."""
    try:
        return os.fsencode(f"\0{folder}/") in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def is_alive(pid: int) -> bool:
    """Returns True if the process exists, and is not a zombie."""
    return _status(Path(f"/proc/{pid}")).get("State", "Z")[0] != "Z"


def contained_below(pid: int) -> list[int]:
    """Lists the descendants of a process that run in a container: in a deeper PID namespace."""
    # NSpid has the process's id in each of its nested namespaces, with tabs between them.
    ids_in_namespaces = _status(Path(f"/proc/{pid}")).get("NSpid")
    if not ids_in_namespaces:
        return []
    depth = ids_in_namespaces.count("\t")
    descendants = _descendants(pid).items()
    return [child for child, status in descendants if status["NSpid"].count("\t") > depth]


def _descendants(pid: int) -> dict[int, dict[str, str]]:
    """Returns the status of each descendant of a process, by its pid. Parents come first."""
    statuses = {int(path.name): _status(path) for path in Path("/proc").glob("[0-9]*")}
    descendants: dict[int, dict[str, str]] = {}
    parents = {str(pid)}
    while parents:
        children = [child for child, status in statuses.items() if status.get("PPid") in parents]
        descendants |= {child: statuses[child] for child in children}
        parents = set(map(str, children))
    return descendants


def _status(folder: Path) -> dict[str, str]:
    """Returns the fields of the `status` file in a process's folder, or {} if it has ended."""
    try:
        lines = (folder / "status").read_text(errors="replace").splitlines()
    except OSError:
        return {}
    fields = {}
    for line in lines:
        name, _, value = line.partition(":\t")
        fields[name] = value
    return fields
