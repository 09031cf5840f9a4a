"""Reads the certificates that a registry holds, and keeps those whose signatures verify."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from pydantic import BaseModel, ValidationError

from imagesmith._util.threads import map_in_threads
from imagesmith.model.finding import Finding
from imagesmith.oci.registry import Manifest, Registry
from imagesmith.publish import tags
from imagesmith.publish.attachments import Attachments
from imagesmith.publish.envelope import Statement, verify_envelope
from imagesmith.publish.keys import PublicKey
from imagesmith.publish.tags import SignedTag
from imagesmith.store.certificate import Certificate
from imagesmith.store.entry import Entry

SBOM_TYPE = "https://cyclonedx.org/bom"
_TYPE = re.compile(r"urn:imagesmith:certificate:v1:sm(\d+)")
_DISTRUST = "Do not use this image; ask its publisher."


def certificate_type(arch: int) -> str:
    """Returns the predicate type of a certificate for an arch.

    The arch is part of the type, because cosign checks the type and does not read the predicate.
    """
    return f"urn:imagesmith:certificate:v1:sm{arch}"


def arch_of_type(predicate_type: str) -> int | None:
    """Returns the arch in a certificate's predicate type, or None for any other type."""
    match = _TYPE.fullmatch(predicate_type)
    return int(match[1]) if match else None


class _PublishedFields(BaseModel):
    """Holds the fields that a published predicate has beside those of the certificate."""

    tags: list[str]  # the immutable tag, then the other tags that may point to the image
    own_tags: list[SignedTag] = []  # those of `tags` that the team chose


@dataclass(frozen=True)
class SignedCertificate:
    """Holds a registry's certificate whose signature is good, with its image's signed tags."""

    certificate: Certificate
    entry: Entry
    tags: tags.Tags
    manifest: Manifest


@dataclass(frozen=True)
class Evidence:
    """Holds what the attachments of one image in a registry show."""

    valid: dict[int, SignedCertificate]  # the newest good certificate for each arch
    doubts: tuple[Finding, ...]  # why other attachments do not count


def evidence_for(registry: Registry, manifest: Manifest, keys: Sequence[PublicKey]) -> Evidence:
    """Fetches the certificates that are attached to an image, and checks them against the keys."""
    layouts = Attachments(registry, manifest).layouts()
    only_in_att = [envelope for envelope in layouts["att"] if envelope not in layouts["bundle"]]
    pinned = str(registry.reference.at(manifest.digest))
    valid: list[SignedCertificate] = []
    doubts = []
    for envelope in layouts["bundle"] + only_in_att:
        statement = verify_envelope(envelope, keys)
        if statement is None:
            message = "What is attached was signed with another key, or was changed afterwards."
            remedy = "Check that the key is the publisher's."
            doubts.append(Finding("bad-signature", message, remedy))
        elif arch_of_type(statement.predicate_type):
            outcome = _certificate_in(statement, manifest, pinned)
            if isinstance(outcome, SignedCertificate):
                valid.append(outcome)
            else:
                doubts.append(outcome)
    valid.sort(key=_times_of)
    newest_by_arch = {signed.entry.arch: signed for signed in valid}
    return Evidence(newest_by_arch, tuple(dict.fromkeys(doubts)))


def _times_of(signed: SignedCertificate) -> list[datetime]:
    """Returns a key that sorts certificates by their run, and then by their latest own tags."""
    tag_times = sorted((own.since for own in signed.tags.own), reverse=True)
    return [signed.entry.created, *tag_times]


def _certificate_in(
    statement: Statement, manifest: Manifest, pinned: str
) -> SignedCertificate | Finding:
    """Returns the certificate in a verified statement, or why it does not certify this image."""
    try:
        certificate = Certificate.model_validate(statement.predicate)
        published = _PublishedFields.model_validate(statement.predicate)
        immutable, *others = published.tags
        entry = replace(Entry.from_fields(statement.predicate), remote=pinned)
    except (ValidationError, ValueError):
        message = "A signed certificate is in a format that this imagesmith does not know."
        return Finding("unreadable", message, "Upgrade imagesmith.")
    if manifest.digest not in statement.digests or entry.config_digest != manifest.config_digest:
        return Finding("wrong-digest", "Its certificate was made for another image.", _DISTRUST)
    if entry.verdict != "certified" or entry.arch != arch_of_type(statement.predicate_type):
        message = f"Its certificate says `{entry.verdict}` for sm_{entry.arch}."
        return Finding("not-certified", message, _DISTRUST)
    own_names = {own.tag for own in published.own_tags}
    moving = tuple(tag for tag in others if tag not in own_names)
    signed_tags = tags.Tags(immutable, moving, tuple(published.own_tags))
    return SignedCertificate(certificate, entry, signed_tags, manifest)


def survey(
    registry: Registry, keys: Sequence[PublicKey], archs: Collection[int] = ()
) -> tuple[list[SignedCertificate], dict[str, Finding]]:
    """Checks every immutable tag of a repository, for `archs` or for any arch.

    Returns the good certificates, and for each tag that has none, the reason.
    """
    immutable_tags = []
    for tag in registry.tags():
        if tags.digest_prefix_of(tag) and (not archs or tags.arch_of(tag) in archs):
            immutable_tags.append(tag)
    outcomes = map_in_threads(partial(_check_tag, registry, keys), immutable_tags, at_once=8)

    certificates, unverified = [], {}
    for tag, outcome in zip(immutable_tags, outcomes, strict=True):
        if isinstance(outcome, SignedCertificate):
            certificates.append(outcome)
        elif isinstance(outcome, Finding):
            unverified[tag] = outcome
    return certificates, unverified


def _check_tag(
    registry: Registry, keys: Sequence[PublicKey], tag: str
) -> SignedCertificate | Finding | None:
    """Returns the certificate for the arch that a tag claims, or why there is no good certificate.

    Returns None if the tag has been removed.
    """
    manifest = registry.manifest(tag)
    if manifest is None or is_removed(manifest):
        return None
    arch = tags.arch_of(tag) or 0
    evidence = evidence_for(registry, manifest, keys)
    return evidence.valid.get(arch) or why_not_certified(evidence, arch)


def is_removed(manifest: Manifest) -> bool:
    """Returns whether a manifest is the placeholder that a removed tag points to.

    A registry that deletes nothing gets such a placeholder.
    """
    return bool(manifest.document.get("artifactType"))


def why_not_certified(evidence: Evidence, arch: int | None) -> Finding:
    """Explains why an image's attachments hold no good certificate for the arch."""
    if evidence.valid:
        certified_archs = ", ".join(f"sm_{other}" for other in sorted(evidence.valid))
        message = f"It is certified for {certified_archs}, and not for sm_{arch}."
        return Finding("wrong-arch", message, "Use `imagesmith pick` to find one that is.")
    if evidence.doubts:
        return evidence.doubts[0]
    message = "It has no certificate. It never had one, or that was withdrawn."
    return Finding("no-certificate", message, "Use another image.")
