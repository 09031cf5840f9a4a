"""Which certified images fit a need, and in what order. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from imagesmith.compat.forward import takes_over
from imagesmith.compat.jetpack import same_line
from imagesmith.model.contents import Contents
from imagesmith.model.finding import Finding
from imagesmith.model.project import TRIAL_PREFIX
from imagesmith.model.versions import at_least, numbers, starts_with
from imagesmith.store.entry import Entry
from imagesmith.store.projects import ProjectImages


@dataclass(frozen=True)
class Need:
    """The host that an image must run on, and what the image must hold."""

    archs: tuple[int, ...]
    platform: str
    driver: str | None = None
    contents: Contents = field(default_factory=Contents)  # its `l4t` is the host's
    project: ProjectImages | None = None  # that --matrix names
    is_here: bool = True  # for this host, not for a host that the user describes
    models: tuple[str, ...] = ()  # the names of the host's GPUs, where they are known
    drivers: Mapping[int, str] = field(default_factory=dict, hash=False)  # in place of `driver`

    def driver_on(self, arch: int) -> str | None:
        """Returns the host's driver for its GPU of this arch, or None if that is unknown."""
        return self.drivers.get(arch, self.driver)


@dataclass(frozen=True)
class Candidate:
    """One image, with the entry that counts for each arch."""

    config_digest: str
    standing: Mapping[int, Entry]

    def entry(self, need: Need) -> Entry:
        """Returns the image's entry for the need's first arch, or else any of its entries."""
        return self.standing.get(need.archs[0]) or next(iter(self.standing.values()))


class Rank(NamedTuple):
    """How good a fitting image is. Higher is better, and an earlier field outweighs a later."""

    has_no_bug: bool
    uses_host_driver: bool
    default_framework: tuple[Any, ...]
    releases: list[Any]
    few_frameworks: int
    python: tuple[int, ...]
    certified_at: datetime
    config_digest: str  # so that no two images are equal


# What the winner has, if it wins by that field of `Rank`.
_ADVANTAGES = {
    "has_no_bug": "has no known bug",
    "uses_host_driver": "runs on the host's own driver",
    "default_framework": "has the framework that is taken when none is asked for",
    "releases": "has a newer release or CUDA",
    "few_frameworks": "has fewer other frameworks",
    "python": "has a newer Python",
    "certified_at": "was certified later",
    "config_digest": "came first",
}


def violations(candidate: Candidate, need: Need) -> list[Finding]:
    """Returns every reason why the image does not fit the need. An empty list means it fits."""
    entry = candidate.entry(need)
    findings = [*_content_violations(entry, need), *against_platform(entry, need)]
    for arch in need.archs:
        findings += _arch_violations(candidate, arch, need)
    return list(dict.fromkeys(findings))


def rank(candidate: Candidate, need: Need) -> Rank:
    """Returns the sort key of an image that fits. The best image has the highest key.

    It prefers no known bug, then the host's own driver, then torch if no framework is asked for,
    and then the newest.
    """
    entry = candidate.entry(need)
    entries = [candidate.standing[arch] for arch in need.archs]
    frameworks = entry.contents.frameworks
    compared_frameworks = need.contents.frameworks
    default_framework: tuple[Any, ...] = ()
    if not compared_frameworks:
        compared_frameworks = frameworks[:1]
        main_framework = frameworks[0] if frameworks else ""
        default_framework = (main_framework == "torch", main_framework)
    has_bug = any(on_arch.bugs for on_arch in entries)
    is_forward = any(is_by_forward_compatibility(on_arch, need) for on_arch in entries)
    return Rank(
        has_no_bug=not has_bug,
        uses_host_driver=not is_forward,
        default_framework=default_framework,
        releases=[entry.rank_of(name) for name in compared_frameworks],
        few_frameworks=-len(frameworks),
        python=numbers(entry.contents.python),
        certified_at=entry.created,
        config_digest=candidate.config_digest,
    )


def why_outranked(loser: Candidate, winner: Candidate, need: Need) -> Finding:
    """Returns a finding that names the first way in which the winner is better than the loser."""
    winner_rank, loser_rank = rank(winner, need), rank(loser, need)
    differences = []
    for name in Rank._fields:
        if getattr(winner_rank, name) != getattr(loser_rank, name):
            differences.append(name)
    advantage = _ADVANTAGES[differences[0]]
    message = f"It fits too, but {winner.entry(need).name} {advantage}."
    return Finding("outranked", message, "Narrow the choice to get this one.")


def against_driver(entry: Entry, need: Need) -> list[Finding]:
    """Returns a finding if the host's driver is too old for the image, and else an empty list."""
    floor = oldest_proven_driver(entry)
    driver = need.driver_on(entry.arch)
    if not _is_older(driver, floor) or is_by_forward_compatibility(entry, need):
        return []
    message = f"It needs driver {floor} or later on sm_{entry.arch}, not {driver}."
    return [Finding("driver-too-old", message, "Upgrade the driver.")]


def is_by_forward_compatibility(entry: Entry, need: Need) -> bool:
    """Returns True if the host's driver is too old, but the image's own libcuda makes up for it."""
    image_driver = entry.compat_driver
    host_driver = need.driver_on(entry.arch)
    floor = oldest_proven_driver(entry)
    if not image_driver or not _is_older(host_driver, floor):
        return False
    if _is_older(image_driver.version, floor):
        return False
    models = need.models or [""]
    return all(takes_over(image_driver, host_driver, entry.arch, model) for model in models)


def oldest_proven_driver(entry: Entry) -> str | None:
    """Returns the image's driver floor. If none is known, returns the driver it was tested with."""
    return entry.driver_floor or entry.own_driver or entry.driver


def against_platform(entry: Entry, need: Need) -> list[Finding]:
    """Returns a finding if the image is for another platform, or for another line of L4T."""
    findings = []
    if entry.platform != need.platform:
        message = f"It is for {entry.platform}, not {need.platform}."
        findings.append(Finding("platform-unsupported", message, "Build it for that platform."))
    image_l4t = entry.contents.l4t
    if not image_l4t and entry.driver and "L4T" in entry.driver:
        image_l4t = entry.driver.removeprefix("L4T ")  # another's image names none, but ran on one
    host_l4t = need.contents.l4t
    if image_l4t and host_l4t and not same_line(image_l4t, host_l4t):
        message = f"It is for L4T {image_l4t}, which does not run on {host_l4t}."
        findings.append(Finding("driver-mismatch", message, "Build it for that JetPack."))
    return findings


def _content_violations(entry: Entry, need: Need) -> Iterator[Finding]:
    """Yields a finding for each way in which the image's contents or matrix are not as wanted."""
    if not (entry.contents.releases or need.project):
        message = "It has no framework, and such an image is picked only from a named matrix."
        yield Finding("not-asked-for", message, "Name its matrix with --matrix.")
    if not need.project and (entry.matrix or "").startswith(TRIAL_PREFIX):
        message = "`bisect` built it, with other versions than its project asks for."
        yield Finding("not-asked-for", message, "Name its matrix with --matrix.")
    missing = _missing_contents(entry.contents, need.contents)
    if missing:
        message = f"It does not have {', '.join(missing)}."
        yield Finding("not-asked-for", message, "Leave out --framework, --cuda or --python.")
    if need.project and not need.project.includes(entry):
        message = f"It is not from the matrix {need.project.name}."
        yield Finding("not-asked-for", message, "Leave out --matrix.")


def _missing_contents(contents: Contents, wanted: Contents) -> list[str]:
    """Names each wanted framework, CUDA and Python that the image lacks, as in 'CUDA 12.8'."""
    missing = []
    for name, version in wanted.releases:
        if name not in contents.frameworks or not _matches(contents.version_of(name), version):
            missing.append(f"{name} {version}".strip())
    # Each framework may have its own CUDA. Those that are asked for count, or else all.
    frameworks = [name for name in wanted.frameworks if name in contents.frameworks]
    cuda_versions = [contents.cuda_of(name) for name in frameworks or contents.frameworks]
    if not cuda_versions:
        cuda_versions = [contents.cuda]
    if not all(_matches(cuda, wanted.cuda) for cuda in cuda_versions):
        missing.append(f"CUDA {wanted.cuda}")
    if not _matches(contents.python, wanted.python):
        missing.append(f"Python {wanted.python}")
    return missing


def _arch_violations(candidate: Candidate, arch: int, need: Need) -> Iterator[Finding]:
    """Yields why the image does not fit one arch: no certificate, an old driver, or a known bug."""
    entry = candidate.standing.get(arch)
    if entry is None:
        yield Finding("wrong-arch", f"It has not been tested on sm_{arch}.", "Certify it there.")
        return
    if entry.verdict != "certified":
        message = f"It is `{entry.verdict}` on sm_{arch}, as of {entry.created:%Y-%m-%d}"
        if entry.reason:
            message += f": {entry.reason}"
        yield Finding("not-certified", f"{message}.", "Certify it on such a GPU.")
    yield from against_driver(entry, need)
    yield from entry.blocking_bugs


def _is_older(driver: str | None, floor: str | None) -> bool:
    """Returns True if both versions are known, and `driver` is older than `floor`."""
    if not (driver and floor and numbers(floor)):
        return False
    return not at_least(driver, floor)


def _matches(version: str, wanted: str) -> bool:
    """Returns True if the version starts with `wanted`. A `wanted` with no numbers matches all."""
    return not numbers(wanted) or starts_with(version, wanted)
