"""Decides what may be published, and under which tags. It touches no registry."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from imagesmith.certify.judge import judge
from imagesmith.engine.interface import Engine
from imagesmith.model.finding import Finding
from imagesmith.model.own_tags import OwnTag
from imagesmith.model.verdict import CheckResult
from imagesmith.oci.image import Image
from imagesmith.oci.secret_layers import secrets_finding
from imagesmith.publish.tags import Tags, tags_for
from imagesmith.store.certificate import Certificate
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger
from imagesmith.store.projects import ProjectImages
from imagesmith.store.tags import REPOSITORY, is_chosen_name

_CERTIFY_AGAIN = "Run `imagesmith certify` on it, on a GPU of that arch."


@dataclass(frozen=True)
class Publishable:
    """Holds an image that is certified on one arch, with the certificate and tags to publish."""

    image: Image
    entry: Entry
    certificate: dict[str, Any]  # the JSON of the stored file
    tags: Tags
    own_tags: tuple[OwnTag, ...] = ()  # that this command is to set

    @property
    def arch(self) -> int:
        return self.entry.arch


@dataclass(frozen=True)
class Refusal:
    """Says why an image may not be published for one arch, or with no `arch` for any."""

    reference: str
    arch: int | None
    finding: Finding


def built_names(ledger: Ledger, project: ProjectImages, archs: Collection[int]) -> list[str]:
    """Lists the tags that the project's tested images were built under, for `archs` or for any."""
    tag_of = {image_id: tag for tag, image_id in project.latest.items()}
    names = set()
    for entry in ledger.entries:
        if not (entry.is_cell and project.includes(entry)):
            continue
        if archs and entry.arch not in archs:
            continue
        name = tag_of.get(entry.image_id) or tag_of.get(entry.config_digest) or entry.reference
        if name.startswith(f"{REPOSITORY}:{project.name}-") and is_chosen_name(name):
            names.add(name)
    return sorted(names)


def eligibility_of(
    engine: Engine, image: Image, reference: str, ledger: Ledger, archs: Collection[int]
) -> list[Publishable | Refusal]:
    """Decides whether an image may be published, for each of `archs` or for each tested arch.

    The image is looked up by its config digest, so that an untested image cannot pass under the
    name of a tested image.
    """
    if secrets := secrets_finding(image):
        return [Refusal(reference, None, secrets)]
    digest = engine.config_digest(image)
    standing = ledger.standing().get(digest, {})
    if not standing:
        return [Refusal(reference, None, _why_no_verdict(digest, reference, ledger))]

    is_cell = any(entry.is_cell for entry in ledger.entries if entry.config_digest == digest)
    decisions: list[Publishable | Refusal] = []
    for arch in archs or sorted(standing):
        entry = standing.get(arch)
        if entry is None:
            finding = Finding("not-tested", f"It has not been tested on sm_{arch}.", _CERTIFY_AGAIN)
            decisions.append(Refusal(reference, arch, finding))
            continue
        certificate = _checked_certificate(entry, image)
        if isinstance(certificate, Finding):
            finding = _with_published_copy(certificate, entry, ledger)
            decisions.append(Refusal(reference, arch, finding))
            continue
        tags = tags_for(_tag_stems(image, entry, is_cell), arch, digest)
        decisions.append(Publishable(image, entry, certificate, tags))
    return decisions


def _why_no_verdict(digest: str, reference: str, ledger: Ledger) -> Finding:
    """Explains why an image has no verdict: a damaged file, a rebuild, or no test at all."""
    for path in ledger.damaged:
        if path.parent.name == digest[7:]:
            return _damaged_certificate(path)
    message = "This image has never been tested here."
    if any(entry.reference == reference for entry in ledger.entries):
        message = "This is not the image that was tested: it has been rebuilt or retagged."
    return Finding("not-tested", message, _CERTIFY_AGAIN)


def _with_published_copy(refusal: Finding, entry: Entry, ledger: Ledger) -> Finding:
    """Adds to the refusal of an uncertified image that a copy is still published, if one is."""
    if entry.verdict == "certified":
        return refusal
    warnings = ledger.still_published(entry.config_digest, entry.arch)
    if not warnings:
        return refusal
    message = f"{refusal.message} {warnings[0].message}"
    return replace(refusal, message=message, remedy=warnings[0].remedy)


def _tag_stems(image: Image, entry: Entry, is_cell: bool) -> list[str]:
    """Returns the names, without an arch, that an image is published under, the most exact first.

    An image that a matrix built for this arch also gets a name with no versions in it.
    """
    origin = image.origin
    if not (origin and is_cell and entry.arch in origin.axes.image_archs):
        return [entry.name]
    parts = [origin.matrix, *origin.axes.frameworks, origin.axes.variant]
    return [origin.name, "-".join(part for part in parts if part)]


def _damaged_certificate(path: Path) -> Finding:
    """Returns the finding for a certificate's file that cannot be read."""
    return Finding("unreadable", f"Its certificate {path} is damaged.", _CERTIFY_AGAIN)


def _checked_certificate(entry: Entry, image: Image) -> dict[str, Any] | Finding:
    """Returns the JSON of the entry's certificate, or the reason why it may not be published.

    The stored verdict is not trusted: the certificate's evidence is judged again.
    """
    if entry.verdict != "certified" or entry.path is None:
        message = f"It is `{entry.verdict}` on sm_{entry.arch}, not `certified`."
        return Finding("not-certified", message, _CERTIFY_AGAIN)
    try:
        fields: dict[str, Any] = json.loads(entry.path.read_bytes())
        stored = Certificate.model_validate(fields)
    except (OSError, ValueError):
        return _damaged_certificate(entry.path)

    judgement = judge(stored.record, stored.scan, stored.question())
    if judgement.verdict != "certified":
        reason = judgement.findings[0].message if judgement.findings else "It names no GPU."
        message = f"The evidence in {entry.path} gives `{judgement.verdict}` today. {reason}"
        return Finding("not-certified", message, _CERTIFY_AGAIN)

    loaded = {name: stored.record.versions(name) for name in stored.record.frameworks}
    if (
        stored.image.platform != image.platform
        or stored.loaded != loaded
        or _outcomes(stored.checks) != _outcomes(judgement.checks)
    ):
        message = f"{entry.path} does not agree with its evidence."
        return Finding("not-certified", message, _CERTIFY_AGAIN)
    return fields


def _outcomes(checks: Iterable[CheckResult]) -> list[tuple[str, str, float]]:
    """Lists each check's name, status and time. The wording of its detail may have changed."""
    return [(check.name, check.status, check.seconds) for check in checks]
