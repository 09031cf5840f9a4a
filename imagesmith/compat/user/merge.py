"""Joins a user's rows to a bundled table. Where both speak, the bundled one holds. Pure."""

from typing import Any

from imagesmith.compat.user.values import BadFactError
from imagesmith.model.versions import numbers

Table = dict[str, Any]


def merged(name: str, ours: Table, theirs: Table) -> Table:
    rules = {"archs": _archs, "bugs": _bugs, "cudnn": _cudnn, "toolkits": _toolkits}
    return rules.get(name, _releases)(ours, theirs)


def _releases(ours: Table, theirs: Table) -> Table:
    rows = {version: row for row in ours["releases"] for version in row["versions"]}
    for row in theirs["releases"]:
        for version in row["versions"]:
            rows[version] = _with_builds(rows[version], row) if version in rows else row
    return ours | {"releases": [row | {"versions": [version]} for version, row in rows.items()]}


def _with_builds(ours: Table, theirs: Table) -> Table:
    """A build that only the user lists can still be asked for."""
    if "builds" not in ours:
        return ours
    known = {build["cuda"] for build in ours["builds"]}
    more = [b | {"unconfirmed": True} for b in theirs["builds"] if b["cuda"] not in known]
    return ours | {"builds": [*more, *ours["builds"]]}


def _toolkits(ours: Table, theirs: Table) -> Table:
    return {part: _oldest_first(theirs[part] | rows) for part, rows in ours.items()}


def _cudnn(ours: Table, theirs: Table) -> Table:
    """A row holds for later releases too, so it must not bring back an arch that was dropped."""
    added = {}
    for start, row in theirs.items():
        dropped = [r.get("oldest_arch", 0) for s, r in ours.items() if numbers(s) < numbers(start)]
        added[start] = row | {"oldest_arch": max([row.get("oldest_arch", 0), *dropped])}
    return _oldest_first(added | ours)


def _archs(ours: Table, theirs: Table) -> Table:
    """The user's names stay apart, to be tried after all of the bundled ones."""
    rows = dict(ours)
    for arch, row in theirs.items():
        if arch not in ours and "first" not in row:
            problem = f"{arch}: the key 'first' is missing"
            raise BadFactError(problem, "Add the first CUDA version that compiles for this arch.")
        rows[arch] = ours.get(arch, row | {"gpus": []}) | {"added_gpus": row["gpus"]}
    return _oldest_first(rows)


def _bugs(ours: Table, theirs: Table) -> Table:
    """Of the rows with one id the first match counts, so no doubtful row may precede a sure one."""
    return {"bugs": sorted([*ours["bugs"], *theirs["bugs"]], key=lambda row: not row["confirmed"])}


def _oldest_first(rows: Table) -> Table:
    return {key: rows[key] for key in sorted(rows, key=numbers)}
