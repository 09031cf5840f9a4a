"""The steps of `list` and `report`, which show the stored certificates."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from imagesmith.certify.reuse import checks_behind
from imagesmith.config.extras_files import read_extras
from imagesmith.config.flags import read_gpus
from imagesmith.config.matrix_file import find_matrix, load_matrix
from imagesmith.model import answers
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import archs_of, drivers_by_arch
from imagesmith.model.platform import host_platform
from imagesmith.model.progress import Progress
from imagesmith.options.picking import CertificateSources
from imagesmith.pick.rules import Need, against_driver
from imagesmith.plan.base_image import assume_base
from imagesmith.publish.evidence import SignedCertificate
from imagesmith.publish.trust import Trust
from imagesmith.report.audit_page import AUDIT_PAGE
from imagesmith.report.cells import CellReader
from imagesmith.report.folder import write_report
from imagesmith.report.model import Report
from imagesmith.resolve.cell import Plan
from imagesmith.resolve.lockfile import LockFile
from imagesmith.resolve.resolver import make_plan
from imagesmith.store.certificate import read_certificate
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger, read_ledger
from imagesmith.workflows.local_images import LocalImages
from imagesmith.workflows.projects import project_images, require_known_matrix
from imagesmith.workflows.run_commands import RunCommands
from imagesmith.workflows.store import certificate_of, open_ledger, warn_of_damage


def list_certificates(
    arch: Sequence[str], every_run: bool, sources: CertificateSources, progress: Progress
) -> answers.Listing:
    """Lists the certificate that decides for each image and arch, or those of every run.

    If `arch` names GPUs, only their certificates are listed, and only if their drivers suffice.
    """
    gpus = read_gpus(arch)
    archs = archs_of(gpus)
    need = Need(archs, "", drivers=drivers_by_arch(gpus))
    ledger = read_ledger().with_environments()
    project = project_images(sources.matrix) if sources.matrix else None
    damaged_passes = _find_damaged_passes(ledger)
    warn_of_damage([*ledger.damaged, *sorted(damaged_passes)], progress)
    published = Trust(progress, sources.key, sources.sources).survey(ledger, archs)
    require_known_matrix(sources.matrix, _all_entries(ledger, published))
    copies = defaultdict(list)
    for signed in published:
        copies[signed.entry.config_digest, signed.entry.arch].append(signed)

    images = []
    for entry in _entries_to_list(ledger, published, every_run):
        if project and not project.includes(entry):
            continue
        if archs and entry.arch not in archs:
            continue
        is_damaged = entry.verdict == "certified" and entry.path in damaged_passes
        if is_damaged or against_driver(entry, need):
            continue
        images.append(_describe_entry(entry, ledger, copies[entry.config_digest, entry.arch]))
    return answers.Listing(images=tuple(images))


def make_report(
    folder: Path, sources: CertificateSources, engine_name: str, progress: Progress
) -> answers.Report:
    """Writes the certificates into the folder, as HTML pages and a Markdown summary."""
    ledger = open_ledger(progress).with_environments()
    published = Trust(progress, sources.key, sources.sources).survey(ledger)
    require_known_matrix(sources.matrix, _all_entries(ledger, published))
    project = project_images(sources.matrix) if sources.matrix else None
    local_images = LocalImages(ledger, engine_name, progress)
    run_commands = RunCommands(local_images, engine_name)
    reader = CellReader(ledger, published, project, local_images.has, run_commands.of)
    report = Report(f"{project.name if project else 'CUDA'} images")
    if project and sources.matrix and (plan := _plan_for_any_host(sources.matrix)):
        reader.add_plan(plan, project.name)
    report.damaged = [path.name for path in ledger.damaged]
    report.has_audit = (folder / AUDIT_PAGE).exists()
    index_page, summary_file = write_report(report, reader, folder)
    warn_of_damage(reader.damaged, progress)
    return answers.Report(page=index_page, summary=summary_file, counts=report.counts)


def _all_entries(ledger: Ledger, published: Sequence[SignedCertificate]) -> list[Entry]:
    """Returns this host's entries, and then those of the registries."""
    return [*ledger.entries, *(signed.entry for signed in published)]


def _find_damaged_passes(ledger: Ledger) -> set[Path]:
    """Returns the files of the `certified` entries whose contents no longer bear that out."""
    damaged = set()
    for entry in ledger.entries:
        if entry.verdict == "certified" and entry.path and not entry.is_intact_pass():
            damaged.add(entry.path)
    return damaged


def _entries_to_list(
    ledger: Ledger, published: Sequence[SignedCertificate], every_run: bool
) -> list[Entry]:
    """Returns the entries that decide, and with `every_run` all others, by name, arch and time."""
    entries: list[Entry] = []
    for entry_by_arch in ledger.standing(signed.entry for signed in published).values():
        entries += entry_by_arch.values()
    if every_run:
        entries = list(dict.fromkeys([*ledger.entries, *entries]))
    return sorted(entries, key=lambda entry: (entry.name, entry.arch, entry.created))


def _describe_entry(
    entry: Entry, ledger: Ledger, copies: Sequence[SignedCertificate]
) -> answers.StoredCertificate:
    """Returns the entry with where it is published, and the checks that changed since its run.

    `copies` are the entry's signed certificates in registries.
    """
    references = [str(copy.entry.remote) for copy in copies]
    references += [publication.pinned for publication in ledger.published(entry)]
    changed_checks: Sequence[str] = ()
    if entry.verdict == "certified":
        certificate = read_certificate(entry.path) if entry.path else copies[0].certificate
        if certificate:
            changed_checks = checks_behind(certificate)
    return answers.StoredCertificate(
        **vars(certificate_of(entry)),
        published=tuple(dict.fromkeys(references)),
        behind=tuple(changed_checks),
    )


def _plan_for_any_host(file_or_name: str) -> Plan | None:
    """Plans the matrix with no engine and no network. Returns None if its cells depend on those.

    They do if the matrix names no arch, if its base chooses the Python, or if its packages choose
    the cells. The report then shows only the cells that were built.
    """
    try:
        path = find_matrix(file_or_name).path
    except InputError:
        return None
    matrix = load_matrix(path)
    if not matrix.arch or (matrix.base and "auto" in matrix.python):
        return None
    base = assume_base(matrix.base, matrix.platform or host_platform())
    extras = read_extras(matrix, path.parent)
    if not extras.packages.is_empty:
        lock_file = LockFile(path.with_suffix(".lock"))
        if not matrix.frameworks or lock_file.lock.choices:
            return None
    return make_plan(matrix, base, own=extras)
