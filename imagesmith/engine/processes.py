"""Other processes on this host, as /proc shows them."""

import os
from pathlib import Path


def has_argument_below(pid: int, folder: Path) -> bool:
    try:
        return os.fsencode(f"\0{folder}/") in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def is_alive(pid: int) -> bool:
    return _status(Path(f"/proc/{pid}")).get("State", "Z")[0] != "Z"


def contained_below(pid: int) -> list[int]:
    """The descendants of a process that are in a container of their own."""
    every = {int(path.name): _status(path) for path in Path("/proc").glob("[0-9]*")}
    if not (own := every.get(pid, {}).get("NSpid")):
        return []
    found, parents = [], [str(pid)]
    while children := [p for p, status in every.items() if status.get("PPid") in parents]:
        found += [p for p in children if every[p]["NSpid"].count("\t") > own.count("\t")]
        parents = list(map(str, children))
    return found


def _status(folder: Path) -> dict[str, str]:
    try:
        lines = (folder / "status").read_text(errors="replace").splitlines()
    except OSError:
        return {}
    return dict(line.partition(":\t")[::2] for line in lines)
