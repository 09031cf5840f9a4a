"""The steps of `list`, and the search for certificates that `report` shares."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from imagesmith.certify.reuse import checks_behind
from imagesmith.config.flags import read_gpus
from imagesmith.model.answers import certificates as answers
from imagesmith.model.fleet import archs_of, drivers_by_arch
from imagesmith.model.progress import Progress
from imagesmith.options.picking import CertificateSources
from imagesmith.pick.rules import Need, against_driver
from imagesmith.store.certificate import read_certificate
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger, read_ledger
from imagesmith.store.projects import ProjectImages
from imagesmith.workflows.store import certificate_of, warn_of_damage

if TYPE_CHECKING:
    from imagesmith.publish.evidence import SignedCertificate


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
    damaged_passes = _find_damaged_passes(ledger)
    warn_of_damage([*ledger.damaged, *sorted(damaged_passes)], progress)
    published, project = survey_sources(ledger, sources, archs, progress)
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


def survey_sources(
    ledger: Ledger, sources: CertificateSources, archs: Sequence[int], progress: Progress
) -> tuple[list["SignedCertificate"], ProjectImages | None]:
    """Returns the certificates that --from adds for `archs`, and the project of --matrix.

    With no `archs`, it returns those of every arch.
    """
    published = []
    if sources.sources:
        from imagesmith.publish.trust import Trust  # slow to import

        trust = Trust(progress, sources.key, sources.sources)
        # A matrix may be known only from its images for other archs.
        published = trust.survey(ledger, () if sources.matrix else archs)
    if not sources.matrix:
        return published, None
    from imagesmith.workflows.projects import project_images, require_known_matrix  # slow to import

    remote_entries = [signed.entry for signed in published]
    require_known_matrix(sources.matrix, [*ledger.entries, *remote_entries])
    return published, project_images(sources.matrix)


def _find_damaged_passes(ledger: Ledger) -> set[Path]:
    """Returns the files of the `certified` entries whose contents no longer bear that out."""
    damaged = set()
    for entry in ledger.entries:
        if entry.verdict == "certified" and entry.path and not entry.is_intact_pass():
            damaged.add(entry.path)
    return damaged


def _entries_to_list(
    ledger: Ledger, published: Sequence["SignedCertificate"], every_run: bool
) -> list[Entry]:
    """Returns the entries that decide, and with `every_run` all others, by name, arch and time."""
    entries: list[Entry] = []
    for entry_by_arch in ledger.standing(signed.entry for signed in published).values():
        entries += entry_by_arch.values()
    if every_run:
        entries = list(dict.fromkeys([*ledger.entries, *entries]))
    return sorted(entries, key=lambda entry: (entry.name, entry.arch, entry.created))


def _describe_entry(
    entry: Entry, ledger: Ledger, copies: Sequence["SignedCertificate"]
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
