"""Which certified images fit a need, and in what order. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from imagesmith.compat.forward import takes_over
from imagesmith.compat.jetpack import same_line
from imagesmith.model.contents import Contents
from imagesmith.model.finding import Finding
from imagesmith.model.versions import at_least, numbers, starts_with
from imagesmith.store.entry import Entry
from imagesmith.store.projects import ProjectImages


@dataclass(frozen=True)
class Need:
    archs: tuple[int, ...]
    platform: str
    driver: str | None = None
    contents: Contents = field(default_factory=Contents)  # its `l4t` is the host's
    project: ProjectImages | None = None  # that --matrix names
    is_here: bool = True  # for this host, not for one that is described
    models: tuple[str, ...] = ()  # the names of its GPUs, where they are known
    drivers: Mapping[int, str] = field(default_factory=dict, hash=False)  # in place of `driver`

    def driver_on(self, arch: int) -> str | None:
        return self.drivers.get(arch, self.driver)


@dataclass(frozen=True)
class Candidate:
    """One image, with the entry that counts for each arch."""

    config_digest: str
    standing: Mapping[int, Entry]

    def entry(self, need: Need) -> Entry:
        return self.standing.get(need.archs[0]) or next(iter(self.standing.values()))


def violations(candidate: Candidate, need: Need) -> list[Finding]:
    entry = candidate.entry(need)
    found = [*_not_asked_for(entry, need), *_other_host(entry, need)]
    for arch in need.archs:
        found += _on_arch(candidate, arch, need)
    return list(dict.fromkeys(found))


def rank(candidate: Candidate, need: Need) -> tuple[Any, ...]:
    """Prefers no known bug, the host's driver, torch if none is asked for, and the newest."""
    entry, wanted = candidate.entry(need), need.contents.frameworks
    held = entry.contents.frameworks
    has_bug = any(candidate.standing[arch].bugs for arch in need.archs)
    first = held[0] if held else ""
    kind = () if wanted else (first == "torch", first)
    releases = [entry.rank_of(name) for name in wanted or held[:1]]
    is_plain = not any(is_by_forward_compatibility(candidate.standing[a], need) for a in need.archs)
    return (
        not has_bug,
        is_plain,
        kind,
        releases,
        -len(held),
        numbers(entry.contents.python),
        entry.created,
    )


def why_outranked(loser: Candidate, winner: Candidate, need: Need) -> Finding:
    reasons = (
        "has no known bug",
        "runs on the host's own driver",
        "has the framework that is taken when none is asked for",
        "has a newer release or CUDA",
        "has fewer other frameworks",
        "has a newer Python",
        "was certified later",
    )
    pairs = zip(rank(winner, need), rank(loser, need), reasons, strict=True)
    reason = next((why for first, second, why in pairs if first != second), "came first")
    message = f"It fits too, but {winner.entry(need).name} {reason}."
    return Finding("outranked", message, "Narrow the choice to get this one.")


def _not_asked_for(entry: Entry, need: Need) -> Iterator[Finding]:
    held, wanted = entry.contents, need.contents
    if not (held.releases or need.project):
        message = "It has no framework, and such an image is picked only from a named matrix."
        yield Finding("not-asked-for", message, "Name its matrix with --matrix.")
    lacks = []
    for name, version in wanted.releases:
        if name not in held.frameworks or not _is(held.version_of(name), version):
            lacks.append(f"{name} {version}".strip())
    asked = [name for name in wanted.frameworks if name in held.frameworks] or held.frameworks
    cudas = [held.cuda_of(name) for name in asked] or [held.cuda]
    if not all(_is(cuda, wanted.cuda) for cuda in cudas):
        lacks.append(f"CUDA {wanted.cuda}")
    if not _is(held.python, wanted.python):
        lacks.append(f"Python {wanted.python}")
    if lacks:
        yield Finding(
            "not-asked-for",
            f"It does not have {', '.join(lacks)}.",
            "Leave out --framework, --cuda or --python.",
        )
    if need.project and not need.project.includes(entry):
        yield Finding(
            "not-asked-for",
            f"It is not from the matrix {need.project.name}.",
            "Leave out --matrix.",
        )


def _other_host(entry: Entry, need: Need) -> Iterator[Finding]:
    if entry.platform != need.platform:
        message = f"It is for {entry.platform}, not {need.platform}."
        yield Finding("platform-unsupported", message, "Build it for that platform.")
    # Somebody else's image names no L4T, but ran on one.
    tested = (entry.driver or "").removeprefix("L4T ") if "L4T" in (entry.driver or "") else None
    l4t, of_host = entry.contents.l4t or tested, need.contents.l4t
    if l4t and of_host and not same_line(l4t, of_host):
        message = f"It is for L4T {l4t}, which does not run on {of_host}."
        yield Finding("driver-mismatch", message, "Build it for that JetPack.")


def _on_arch(candidate: Candidate, arch: int, need: Need) -> Iterator[Finding]:
    entry = candidate.standing.get(arch)
    if entry is None:
        yield Finding("wrong-arch", f"It has not been tested on sm_{arch}.", "Certify it there.")
        return
    if entry.verdict != "certified":
        why = f": {entry.reason}" if entry.reason else ""
        message = f"It is `{entry.verdict}` on sm_{arch}, as of {entry.created:%Y-%m-%d}{why}."
        yield Finding("not-certified", message, "Certify it on such a GPU.")
    yield from against_driver(entry, need)
    yield from entry.blocking_bugs


def against_driver(entry: Entry, need: Need) -> list[Finding]:
    floor, driver = _floor(entry), need.driver_on(entry.arch)
    if not _is_below(driver, floor) or is_by_forward_compatibility(entry, need):
        return []
    message = f"It needs driver {floor} or later on sm_{entry.arch}, not {driver}."
    return [Finding("driver-too-old", message, "Upgrade the driver.")]


def is_by_forward_compatibility(entry: Entry, need: Need) -> bool:
    """Whether the driver is too old for the image, and the image's own libcuda makes up for it."""
    compat, floor, driver = entry.compat_driver, _floor(entry), need.driver_on(entry.arch)
    if not (compat and _is_below(driver, floor)) or _is_below(compat.version, floor):
        return False
    return all(takes_over(compat, driver, entry.arch, model) for model in need.models or [""])


def _floor(entry: Entry) -> str | None:
    """With no floor known, only the driver that was seen to work counts."""
    return entry.driver_floor or entry.own_driver or entry.driver


def _is_below(driver: str | None, floor: str | None) -> bool:
    return bool(driver and floor and numbers(floor) and not at_least(driver, floor))


def _is(version: str, wanted: str) -> bool:
    return not numbers(wanted) or starts_with(version, wanted)
