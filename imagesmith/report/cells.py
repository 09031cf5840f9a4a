"""Chooses the cells of a report, and reads the evidence behind each."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from imagesmith.certify.reuse import checks_behind
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.pick.reach import Reaches
from imagesmith.pick.rules import Candidate, Need, violations
from imagesmith.pick.selection import Sources, find_reference
from imagesmith.publish.tags import arch_of
from imagesmith.report.model import Evidence, GridCell, RunCommand
from imagesmith.store.certificate import Certificate, read_certificate
from imagesmith.store.entry import Entry, shows_a_pass
from imagesmith.store.ledger import Ledger
from imagesmith.store.projects import ProjectImages
from imagesmith.store.tags import as_tag

if TYPE_CHECKING:  # these are slow to import
    from imagesmith.publish.evidence import SignedCertificate
    from imagesmith.resolve.cell import Plan

Place = tuple[str, int, str]  # an image's name, an arch and a platform
# Is given an image, its entry, its reference, and the mode of GPU access that certified it.
MakeCommands = Callable[[Candidate, Entry, str, str | None], Sequence[RunCommand]]


class CellReader:
    """Finds the builds that a report shows, and reads their certificates one at a time.

    Each name, arch and platform has the build that was tested last. It also has each earlier build
    that `pick` would prefer to the later builds on some host.
    """

    def __init__(
        self,
        ledger: Ledger,
        published: Sequence["SignedCertificate"],
        project: ProjectImages | None,
        is_local: Callable[[Entry], bool],
        make_commands: MakeCommands,
    ) -> None:
        """Sorts the ledger's entries into their places. It reads no certificate yet."""
        self.damaged: list[Path] = []  # the passes that turn out to be damaged
        self._ledger = ledger
        self._project = project
        self._is_local = is_local
        self._make_commands = make_commands
        self._reaches = Reaches()
        self._standing = ledger.standing(signed.entry for signed in published)
        self._signed: dict[tuple[str, int], SignedCertificate] = {}
        for signed in published:
            self._signed.setdefault((signed.entry.config_digest, signed.entry.arch), signed)
        self._last_tested: dict[tuple[str, int], datetime] = {}
        for entry in sorted(ledger.entries, key=lambda entry: entry.created):
            self._last_tested[entry.config_digest, entry.arch] = entry.created
        self._builds: dict[Place, list[Entry]] = {}
        for by_arch in self._standing.values():
            for entry in by_arch.values():
                if not project or project.includes(entry):
                    place = (entry.name, entry.arch, entry.platform)
                    self._builds.setdefault(place, []).append(entry)
        self._planned: dict[Place, Evidence] = {}

    def add_plan(self, plan: "Plan", matrix: str) -> None:
        """Adds those of the plan's cells that have no certificate, as `excluded` or `not built`."""
        tested = {(name, arch) for name, arch, _ in self._builds}
        planned: list[tuple[Axes, str, Sequence[Finding]]] = []
        planned += [(cell.axes, "excluded", cell.reasons) for cell in plan.excluded]
        planned += [(cell.axes, "not built", cell.warnings) for cell in plan.cells]
        for axes, verdict, findings in planned:
            name = f"{matrix}-{axes.stack}"
            if (name, axes.arch) not in tested:
                cell = GridCell(name, axes.arch, verdict, axes.frameworks)
                self._planned[name, axes.arch, ""] = Evidence(cell, findings)

    def __len__(self) -> int:
        """Returns the number of places, each of which has one cell or a few."""
        return len(self._builds) + len(self._planned)

    def __iter__(self) -> Iterator[Evidence]:
        """Yields each cell with its evidence, by name and arch. An earlier build follows later."""
        for place in sorted([*self._builds, *self._planned]):
            if place in self._planned:
                yield self._planned[place]
            else:
                yield from self._read_place(self._builds[place])

    def _read_place(self, builds: Sequence[Entry]) -> Iterator[Evidence]:
        """Yields the latest of these builds, and the earlier builds that `pick` may choose."""
        # Builds with the same contents that fit the same hosts are ranked by their age alone.
        newest_offered: dict[object, tuple[datetime, str]] = {}
        has_latest = False
        for entry in sorted(builds, key=self._test_order, reverse=True):
            if has_latest and entry.verdict != "certified":
                continue
            cell = self._cell_of(entry)
            cell.is_earlier_build = has_latest
            alike = (entry.contents, cell.reaches)
            age = (entry.created, entry.config_digest)
            is_outranked = age < newest_offered.get(alike, age)
            if has_latest and (is_outranked or not cell.reaches):
                continue
            evidence = self._read_evidence(cell, entry)
            if evidence is None:
                continue
            has_latest = True
            if cell.reaches:
                newest_offered[alike] = age
            yield evidence

    def _test_order(self, entry: Entry) -> tuple[datetime, str]:
        """Returns a sort key that is highest for the build that was tested last."""
        time = self._last_tested.get((entry.config_digest, entry.arch), entry.created)
        return time, entry.config_digest

    def _cell_of(self, entry: Entry) -> GridCell:
        """Returns the entry's cell, with what `pick` makes of the image. It reads no file."""
        cell = GridCell(entry.name, entry.arch, entry.verdict, entry.contents.frameworks, entry)
        if entry.verdict != "certified":
            return cell
        candidate = self._candidate(entry)
        any_host = Need((entry.arch,), entry.platform, project=self._project, is_here=False)
        obstacles = violations(candidate, any_host)
        if any(obstacle.code == "known-bug" for obstacle in obstacles):
            cell.verdict = "known bug"  # which became known after the image was certified
            return cell
        if entry.is_environment:
            return cell
        reference = find_reference(candidate, any_host, self._sources(entry))
        if isinstance(reference, Finding):
            obstacles.insert(0, reference)
        else:
            cell.reference = reference
        if obstacles:
            cell.obstacle = obstacles[0]
        else:
            cell.reaches = self._reaches.of(entry)
        return cell

    def _candidate(self, entry: Entry) -> Candidate:
        """Returns the entry's image, with its entries for every arch."""
        return Candidate(entry.config_digest, self._standing[entry.config_digest])

    def _sources(self, entry: Entry) -> Sources:
        """Returns where the entry's image may be. No registry is asked, and no file is read."""
        signed = self._signed.get((entry.config_digest, entry.arch))
        remote = [signed.entry] if signed else []
        return Sources(
            self._ledger,
            self._is_local,
            confirm=lambda reference, archs: None,
            remote=remote,
            is_intact=lambda entry: True,  # `_read_evidence` finds that out
        )

    def _read_evidence(self, cell: GridCell, entry: Entry) -> Evidence | None:
        """Reads the cell's certificate, and completes the cell. Returns None for a damaged pass."""
        signed = self._signed.get((entry.config_digest, entry.arch))
        certificate = read_certificate(entry.path)
        if entry.verdict == "certified" and entry.path and not _is_intact(entry, certificate):
            self.damaged.append(entry.path)
            if not signed:
                return None
            certificate = signed.certificate
        if signed and not entry.path:
            certificate = signed.certificate

        findings = entry.blocking_bugs if cell.verdict == "known bug" else []
        behind: Sequence[str] = ()
        if certificate:
            findings += certificate.findings
            if not cell.frameworks and certificate.image.declared:  # none could be imported
                cell.frameworks = certificate.image.declared.frameworks
            if cell.verdict == "certified":
                behind = checks_behind(certificate)
        cell.is_behind = bool(behind)
        if findings and cell.verdict != "certified":
            cell.first_finding = findings[0]
        if not cell.reference:
            return Evidence(cell, findings, certificate, behind)
        access = certificate.record.gpu_access if certificate else None
        commands = self._make_commands(self._candidate(entry), entry, cell.reference, access)
        tags = self._tags(cell, entry)
        cell.own_tags = tuple(tag for tag in tags if not _repeats_the_name(tag, entry))
        return Evidence(cell, findings, certificate, behind, commands, tags)

    def _tags(self, cell: GridCell, entry: Entry) -> Sequence[str]:
        """Returns the tags with which the image was published at the cell's reference."""
        signed = self._signed.get((entry.config_digest, entry.arch))
        if signed:
            return signed.tags.all
        for publication in self._ledger.published(entry):
            if publication.pinned == cell.reference:
                return publication.tags
        return ()


def _repeats_the_name(tag: str, entry: Entry) -> bool:
    """Returns True for a tag such as `publish` makes by itself, of the image's name and arch."""
    return bool(arch_of(tag)) and tag.startswith(as_tag(entry.matrix or entry.name))


def _is_intact(entry: Entry, certificate: Certificate | None) -> bool:
    """Does the work of `Entry.is_intact_pass`, with no second reading of a file that was read."""
    if certificate is None:
        return entry.is_intact_pass()
    statuses: set[str] = {check.status for check in certificate.checks}
    return shows_a_pass(certificate.record.complete, statuses)
