"""Reads facts about other processes on this host from /proc."""

import os
from pathlib import Path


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
    statuses = {int(path.name): _status(path) for path in Path("/proc").glob("[0-9]*")}
    # NSpid has the process's id in each of its nested namespaces, with tabs between them.
    ids_in_namespaces = statuses.get(pid, {}).get("NSpid")
    if not ids_in_namespaces:
        return []
    depth = ids_in_namespaces.count("\t")

    contained = []
    parents = {str(pid)}
    while parents:
        children = [child for child, status in statuses.items() if status.get("PPid") in parents]
        contained += [child for child in children if statuses[child]["NSpid"].count("\t") > depth]
        parents = set(map(str, children))
    return contained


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
