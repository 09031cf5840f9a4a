"""Looks up the known bugs of framework releases in bugs.toml."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from imagesmith.compat.tables import bundled, table
from imagesmith.model.finding import Finding


@dataclass(frozen=True)
class Bug:
    """A known bug, with the finding that reports it."""

    id: str
    confirmed: bool
    finding: Finding


@dataclass(frozen=True)
class Suspect(Bug):
    """A known bug that may apply to a setup that is known only in part."""

    shows_as: tuple[str, ...]  # the names of the symptoms by which a log shows the bug
    matched: int  # how many of the bug's conditions hold
    assumed: int  # how many of the bug's conditions cannot be checked


def bug_ids() -> list[str]:
    """Returns the sorted ids of all known bugs, with those that the user added."""
    return sorted({row["id"] for row in table("bugs")["bugs"]})


def matching_bugs(framework: str, version: str, cuda: str, arch: int) -> list[Bug]:
    """Returns the known bugs of a framework's release with this CUDA on this arch.

    If several rows with the same id match, the first row counts.
    """
    release = version.partition("+")[0]
    setup = {"versions": release, "cuda": cuda, "archs": arch}
    bugs: dict[str, Bug] = {}
    for row in table("bugs")["bugs"]:
        if row["framework"] != framework or row["id"] in bugs:
            continue
        conditions = _check_conditions(row, setup)
        if all(conditions):
            finding = _finding_for_release(row, release, cuda)
            bugs[row["id"]] = Bug(row["id"], row["confirmed"], finding)
    return list(bugs.values())


def suspected_bugs(
    framework: str | None, version: str | None, cuda: str | None, arch: int | None
) -> Iterator[Suspect]:
    """Yields the known bugs that the arguments do not rule out. None stands for "unknown"."""
    setup = {"versions": version, "cuda": cuda, "archs": arch}
    for row in bundled("bugs")["bugs"]:  # a user's rows name no symptoms, so no log shows them
        conditions = _check_conditions(row, setup)
        if framework not in (None, row["framework"]) or False in conditions:
            continue
        yield Suspect(
            id=row["id"],
            confirmed=row["confirmed"],
            finding=_finding_for_row(row),
            shows_as=tuple(row["shows_as"]),
            matched=conditions.count(True),
            assumed=conditions.count(None),
        )


def _check_conditions(row: dict[str, Any], setup: dict[str, Any]) -> list[bool | None]:
    """Returns, for each condition of a bug's row, whether the setup meets it; None if unknown."""
    results: list[bool | None] = []
    for key, value in setup.items():
        if key not in row:
            continue
        if value:
            results.append(value in row[key])
        else:
            results.append(None)
    return results


def _finding_for_release(row: dict[str, Any], release: str, cuda: str) -> Finding:
    """Returns the finding that says that this release and CUDA have the bug in `row`."""
    verb = "may have"
    remedy = row["fix"]
    if row["confirmed"]:
        verb = "has"
        remedy += f" To certify it anyway, pass --waive {row['id']}."
    message = (
        f"{row['framework']} {release} with CUDA {cuda} {verb} a known bug: "
        f"{row['symptom']} ({row['source']})."
    )
    return Finding("known-bug", message, remedy)


def _finding_for_row(row: dict[str, Any]) -> Finding:
    """Returns a finding that describes a bug, with every release, CUDA and arch that has it."""
    affected = row["framework"]
    if row.get("versions"):
        affected += " " + " or ".join(row["versions"])
    if "cuda" in row:
        affected += " with CUDA " + " or ".join(row["cuda"])
    for arch in row.get("archs", ()):
        affected += f" on sm_{arch}"
    return Finding("known-bug", f"In {affected}, {row['symptom']} ({row['source']}).", row["fix"])
