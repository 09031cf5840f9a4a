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
        """Returns True if the image is certified on this arch."""
        return self.verdict == "certified"

    @cached_property
    def checks(self) -> tuple[list[CheckResult], list[CheckResult]]:
        """Returns the checks that passed, and all other checks."""
        passed, others = [], []
        for check in self.certificate.checks if self.certificate else ():
            if check.status in ("native", "runtime-ptx"):
                passed.append(check)
            else:
                others.append(check)
        return passed, others

    @property
    def names_passed(self) -> str:
        """Returns the names of the checks that passed, joined with commas."""
        return ", ".join(check.name for check in self.checks[0]) or "none"

    @cached_property
    def tally(self) -> str:
        """Returns how many checks had each status, as in '64 native, 2 runtime-ptx'."""
        if self.certificate is None:
            return ""
        return tally(check.status for check in self.certificate.checks)


@dataclass
class Report:
    """A grid of images by arch. `squares` has each cell, by its image's name and its arch."""

    title: str
    squares: dict[tuple[str, int], GridCell] = field(default_factory=dict)
    has_audit: bool = False  # whether `scan` has put its page in the same folder
    damaged: list[str] = field(default_factory=list)
    created: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def names(self) -> list[str]:
        """Returns the names of the images, which are the rows of the grid."""
        return sorted({name for name, _ in self.squares})

    @property
    def archs(self) -> list[int]:
        """Returns the archs, which are the columns of the grid."""
        return sorted({arch for _, arch in self.squares})

    @property
    def counts(self) -> dict[str, int]:
        """Returns how many cells have each verdict, the most common first."""
        return dict(Counter(cell.verdict for cell in self.squares.values()).most_common())


def gather(
    ledger: Ledger,
    remote: Iterable[SignedCertificate],
    project: ProjectImages | None,
    plan: Plan | None,
) -> Report:
    """Builds the grid from the stored and the signed certificates, and from the matrix's plan.

    If several images have had one name, the cell shows the image that was tested last. Only the
    ledger's short entries are read; `with_evidence` reads whole certificates.
    """
    matrix = project.name if project else None
    report = Report(f"{matrix or 'CUDA'} images", damaged=[path.name for path in ledger.damaged])
    if plan:
        _add_planned_cells(report, plan, matrix)
    signed = {(copy.entry.config_digest, copy.entry.arch): copy for copy in remote}
    latest = {}
    for entry in _entries_by_test_time(ledger, signed.values()):
        if not project or project.includes(entry):
            latest[entry.name, entry.arch] = entry
    for key, entry in latest.items():
        signed_copy = signed.get((entry.config_digest, entry.arch))
        report.squares[key] = _tested_cell(entry, signed_copy, ledger)
    return report


def _add_planned_cells(report: Report, plan: Plan, matrix: str | None) -> None:
    """Adds the plan's cells as `excluded` or `not built`. Certificates replace them later."""
    for excluded in plan.excluded:
        name, arch = f"{matrix}-{excluded.axes.stack}", excluded.axes.arch
        report.squares[name, arch] = GridCell(name, arch, "excluded", excluded.reasons)
    for cell in plan.cells:
        name, arch = f"{matrix}-{cell.axes.stack}", cell.axes.arch
        report.squares[name, arch] = GridCell(name, arch, "not built", cell.warnings)


def _entries_by_test_time(ledger: Ledger, signed: Iterable[SignedCertificate]) -> list[Entry]:
    """Returns the entry that counts for each image and arch. The one tested last comes last."""
    last_tested = {}
    for entry in sorted(ledger.entries, key=lambda entry: entry.created):
        last_tested[entry.config_digest, entry.arch] = entry.created
    entries: list[Entry] = []
    for by_arch in ledger.standing(copy.entry for copy in signed).values():
        entries += by_arch.values()
    entries.sort(
        key=lambda entry: last_tested.get((entry.config_digest, entry.arch), entry.created)
    )
    return entries


def _tested_cell(entry: Entry, signed: SignedCertificate | None, ledger: Ledger) -> GridCell:
    """Returns the cell for an entry. `signed` is the entry's copy in a registry, if it has one."""
    cell = GridCell(entry.name, entry.arch, entry.verdict, [], entry)
    if signed and not entry.path:
        cell = replace(cell, certificate=signed.certificate)
    if entry.verdict != "certified":
        return cell
    if entry.blocking_bugs:  # these became known after the image was certified
        return replace(cell, verdict="known bug", findings=entry.blocking_bugs)
    if signed:
        return replace(cell, pinned=signed.entry.remote)
    publications = ledger.published(entry)
    if publications:
        return replace(cell, pinned=publications[0].pinned)
    return cell


def with_evidence(report: Report, keys: Iterable[tuple[str, int]]) -> Iterator[GridCell]:
    """Yields these cells with their certificates, which are read one at a time.

    The report keeps only the first finding of each. A cell whose certificate is damaged is removed.
    """
    for key in keys:
        cell = report.squares[key]
        entry = cell.entry
        if entry is None:
            yield cell
            continue
        certificate = read_certificate(entry.path) if entry.path else cell.certificate
        if not certificate:
            report.damaged.append(entry.path.name if entry.path else entry.name)
            del report.squares[key]
            continue
        findings = [*cell.findings, *certificate.findings]
        report.squares[key] = replace(cell, certificate=None, findings=findings[:1])
        yield replace(cell, certificate=certificate, findings=findings)
