"""What a report shows: a grid of images by arch, and the evidence behind each cell."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

from imagesmith._util.text import tally
from imagesmith.model.finding import Finding
from imagesmith.model.verdict import CheckResult
from imagesmith.publish.evidence import SignedCertificate
from imagesmith.resolve.cell import Plan
from imagesmith.store.certificate import Certificate, read_certificate
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger
from imagesmith.store.projects import ProjectImages


@dataclass(frozen=True)
class GridCell:
    """One image on one arch. `excluded` and `not built` have no entry."""

    name: str
    arch: int
    verdict: str
    findings: Sequence[Finding] = ()
    entry: Entry | None = None
    certificate: Certificate | None = None
    pinned: str | None = None  # where it is published, if it may be used

    @property
    def is_usable(self) -> bool:
        return self.verdict == "certified"

    @cached_property
    def checks(self) -> tuple[list[CheckResult], list[CheckResult]]:
        """Those that passed, and the others."""
        every, good = self.certificate.checks if self.certificate else [], ("native", "runtime-ptx")
        return [c for c in every if c.status in good], [c for c in every if c.status not in good]

    @property
    def names_passed(self) -> str:
        return ", ".join(check.name for check in self.checks[0]) or "none"

    @cached_property
    def tally(self) -> str:
        return tally(check.status for check in self.certificate.checks) if self.certificate else ""


@dataclass
class Report:
    title: str
    squares: dict[tuple[str, int], GridCell] = field(default_factory=dict)
    has_audit: bool = False  # a page that `scan` has put beside it
    damaged: list[str] = field(default_factory=list)
    created: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def names(self) -> list[str]:
        return sorted({name for name, _ in self.squares})

    @property
    def archs(self) -> list[int]:
        return sorted({arch for _, arch in self.squares})

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(square.verdict for square in self.squares.values()).most_common())


def gather(
    ledger: Ledger,
    remote: Iterable[SignedCertificate],
    project: ProjectImages | None,
    plan: Plan | None,
) -> Report:
    """Of the images that have had one name, a cell shows the one that was tested last.

    It reads no certificate whole. `with_evidence` does that.
    """
    matrix = project.name if project else None
    report = Report(
        f"{matrix} images" if matrix else "CUDA images", damaged=[p.name for p in ledger.damaged]
    )
    signed = {(found.entry.config_digest, found.entry.arch): found for found in remote}
    standing = ledger.standing(found.entry for found in signed.values())
    tested = {
        (e.config_digest, e.arch): e.created
        for e in sorted(ledger.entries, key=lambda e: e.created)
    }
    entries = [entry for by_arch in standing.values() for entry in by_arch.values()]
    entries.sort(key=lambda entry: tested.get((entry.config_digest, entry.arch), entry.created))
    for out in plan.excluded if plan else ():
        name = f"{matrix}-{out.axes.stack}"
        report.squares[name, out.axes.arch] = GridCell(name, out.axes.arch, "excluded", out.reasons)
    for cell in plan.cells if plan else ():
        name = f"{matrix}-{cell.axes.stack}"
        report.squares[name, cell.axes.arch] = GridCell(
            name, cell.axes.arch, "not built", cell.warnings
        )
    latest = {(e.name, e.arch): e for e in entries if not project or project.includes(e)}
    for key, entry in latest.items():
        found = signed.get((entry.config_digest, entry.arch))
        certificate = found.certificate if found and not entry.path else None
        places = [found.entry.remote] if found else [p.pinned for p in ledger.published(entry)]
        pinned = places[0] if places and entry.verdict == "certified" else None
        findings: list[Finding] = []
        verdict = entry.verdict
        if verdict == "certified" and entry.blocking_bugs:  # found after it was certified
            verdict, findings, pinned = "known bug", entry.blocking_bugs, None
        report.squares[key] = GridCell(*key, verdict, findings, entry, certificate, pinned)
    return report


def with_evidence(report: Report, keys: Iterable[tuple[str, int]]) -> Iterator[GridCell]:
    """Reads these cells' certificates one by one. The report keeps the first finding of each.

    A cell whose certificate is damaged leaves the report.
    """
    for key in keys:
        cell = report.squares[key]
        if entry := cell.entry:
            certificate = read_certificate(entry.path) if entry.path else cell.certificate
            if not certificate:
                report.damaged.append(entry.path.name if entry.path else entry.name)
                del report.squares[key]
                continue
            cell = replace(
                cell, certificate=certificate, findings=[*cell.findings, *certificate.findings]
            )
            report.squares[key] = replace(cell, certificate=None, findings=cell.findings[:1])
        yield cell
