"""`list` and `report`."""

from collections import defaultdict
from collections.abc import Sequence

from imagesmith.certify.reuse import checks_behind
from imagesmith.config.extras_files import read_extras
from imagesmith.config.flags import read_gpus
from imagesmith.config.matrix_file import find_matrix, load_matrix
from imagesmith.model import answers
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import archs_of, drivers_by_arch
from imagesmith.model.platform import host_platform
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Words, command
from imagesmith.pick.rules import Need, against_driver
from imagesmith.plan.base_image import assume_base
from imagesmith.publish.evidence import SignedCertificate
from imagesmith.publish.trust import Trust
from imagesmith.report.audit_page import AUDIT_PAGE
from imagesmith.report.folder import write_report
from imagesmith.report.model import gather
from imagesmith.resolve.cell import Plan
from imagesmith.resolve.lockfile import LockFile
from imagesmith.resolve.resolver import make_plan
from imagesmith.store.certificate import read_certificate
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger, read_ledger
from imagesmith.workflows.projects import project_images
from imagesmith.workflows.store import certificate_of, open_ledger, warn_of_damage


@command
def list_(
    *,
    arch: Words = None,
    all: bool = False,
    matrix: File | None = None,
    sources: Words = None,
    key: Files = None,
    progress: Progress | None = None,
) -> answers.Listing:
    """Lists the certificate that counts for each image and arch or, with `all`, every one."""
    gpus, progress = read_gpus(arguments.words("arch", arch)), progress or Progress()
    archs = archs_of(gpus)
    need = Need(archs, "", drivers=drivers_by_arch(gpus))
    ledger = read_ledger().with_environments()
    project = project_images(arguments.word("matrix", matrix)) if matrix else None
    passes = [entry for entry in ledger.entries if entry.verdict == "certified"]
    damaged = {entry.path for entry in passes if entry.path and not entry.is_intact_pass()}
    warn_of_damage([*ledger.damaged, *sorted(damaged)], progress)
    signed = _trust(progress, key, sources).survey(ledger, archs)
    standing = ledger.standing(each.entry for each in signed)
    entries = [entry for by_arch in standing.values() for entry in by_arch.values()]
    if all:
        entries = list(dict.fromkeys([*ledger.entries, *entries]))

    images, copies = [], defaultdict(list)
    for each in signed:
        copies[each.entry.config_digest, each.entry.arch].append(each)
    for entry in sorted(entries, key=lambda entry: (entry.name, entry.arch, entry.created)):
        if project and not project.includes(entry):
            continue
        is_wanted = not archs or entry.arch in archs
        is_wanted = is_wanted and not against_driver(entry, need)
        if is_wanted and not (entry.verdict == "certified" and entry.path in damaged):
            images.append(_stored(entry, ledger, copies[entry.config_digest, entry.arch]))
    return answers.Listing(images=tuple(images))


@command
def report(
    *,
    out: File,
    matrix: File | None = None,
    sources: Words = None,
    key: Files = None,
    progress: Progress | None = None,
) -> answers.Report:
    """Writes the stored certificates as a page and as a Markdown summary."""
    folder, progress = arguments.file("out", out), progress or Progress()
    ledger = open_ledger(progress).with_environments()
    signed = _trust(progress, key, sources).survey(ledger)
    project = plan = None
    if matrix:
        project = project_images(arguments.word("matrix", matrix))
        plan = _plan_of(arguments.word("matrix", matrix))
    gathered = gather(ledger, signed, project, plan)
    gathered.has_audit = (folder / AUDIT_PAGE).exists()
    html, markdown = write_report(gathered, folder)
    return answers.Report(page=html, summary=markdown, counts=gathered.counts)


def _trust(progress: Progress, key: Files, sources: Words) -> Trust:
    return Trust(progress, arguments.words("key", key), arguments.words("sources", sources))


def _stored(
    entry: Entry, ledger: Ledger, copies: Sequence[SignedCertificate]
) -> answers.StoredCertificate:
    places = [str(each.entry.remote) for each in copies]
    places += [publication.pinned for publication in ledger.published(entry)]
    certificate = None
    if entry.verdict == "certified":
        certificate = read_certificate(entry.path) if entry.path else copies[0].certificate
    return answers.StoredCertificate(
        **vars(certificate_of(entry)),
        published=tuple(dict.fromkeys(places)),
        behind=tuple(checks_behind(certificate)) if certificate else (),
    )


def _plan_of(file_or_name: str) -> Plan | None:
    """Only a matrix that names its archs and no base gives the same cells on every host.

    Where the packages choose the cells, only those that were built are known.
    """
    try:
        path = find_matrix(file_or_name).path
    except InputError:
        return None
    matrix = load_matrix(path)
    if not matrix.arch or (matrix.base and "auto" in matrix.python):
        return None
    base, own = (
        assume_base(matrix.base, matrix.platform or host_platform()),
        read_extras(matrix, path.parent),
    )
    if not own.packages.is_empty and (
        not matrix.frameworks or LockFile(path.with_suffix(".lock")).lock.choices
    ):
        return None
    return make_plan(matrix, base, own=own)
