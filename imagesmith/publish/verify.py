"""Checks the certificates of one image in a registry."""

from collections.abc import Sequence
from dataclasses import dataclass

from imagesmith.engine.upload import upload_tag
from imagesmith.model.finding import Finding
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry, opened
from imagesmith.publish import tags
from imagesmith.publish.evidence import (
    Evidence,
    SignedCertificate,
    evidence_for,
    is_removed,
    survey,
    why_not_certified,
)
from imagesmith.publish.keys import PublicKey
from imagesmith.publish.own_tags import last_signed_for
from imagesmith.publish.trust import Trust


@dataclass(frozen=True)
class Verification:
    """Holds the good certificates of an image in a registry, and what stands against the image."""

    pinned: str | None  # the reference by digest, or None if there is no such image
    certificates: Sequence[SignedCertificate]
    findings: Sequence[Finding]  # empty if the image is verified


def verify_image(reference: Reference, archs: Sequence[int], trust: Trust) -> Verification:
    """Checks that an image in a registry has a good certificate for each of `archs`.

    Without `archs`, it checks the arch that the tag claims, or else every arch that is signed.
    """
    arch_in_tag = tags.arch_of(reference.tag or "")
    if arch_in_tag and not archs:
        archs = [arch_in_tag]
    trusted_keys = trust.keys
    with opened(reference, trust.network) as registry:
        manifest = registry.manifest(reference.version)
        if manifest is None or is_removed(manifest):
            remedy = "Check the name; it may have been withdrawn."
            gone = Finding("no-certificate", f"There is no image {reference}.", remedy)
            return Verification(None, [], [gone])
        evidence = evidence_for(registry, manifest, trusted_keys)
        # A moving tag can only be judged beside the other images that were signed for it.
        others: list[SignedCertificate] = []
        for_tag = evidence.valid.get(arch_in_tag or 0)
        if for_tag and not reference.is_pinned and reference.tag in for_tag.tags.moving:
            others, _ = survey(registry, trusted_keys, [for_tag.entry.arch])
        own_tag_findings = _check_own_tag(registry, reference, evidence, trusted_keys)

    certificates, findings = [], []
    for arch in archs or sorted(evidence.valid):
        if arch in evidence.valid:
            certificates.append(evidence.valid[arch])
        else:
            findings.append(why_not_certified(evidence, arch))
    if not archs and not certificates:
        findings.append(why_not_certified(evidence, None))
    for signed in certificates:
        findings += signed.entry.blocking_bugs
        findings += _check_tag_was_signed(signed, reference.tag or "")
        findings += _check_tag_is_not_stale(signed, reference.tag or "", others)
    findings += own_tag_findings
    return Verification(str(reference.at(manifest.digest)), certificates, findings)


def _check_own_tag(
    registry: Registry, reference: Reference, evidence: Evidence, keys: Sequence[PublicKey]
) -> list[Finding]:
    """Returns a finding if the tag is one of the team's own, and should name another image.

    Whoever may push can point `v2.0.0` at the image of `v1.0.0`, whose signature is still good.
    """
    tag, certificates = reference.tag, list(evidence.valid.values())
    if not (tag and certificates):
        return []
    signed = certificates[0]
    if tag == upload_tag(signed.entry.config_digest[7:19]):
        return []
    ours = last_signed_for(tag, certificates)
    if ours is None and tags.arch_of(tag):
        return []  # it has the form of imagesmith's tags, whose rules apply
    if ours is None:
        has_own_tags = any(certificate.tags.own for certificate in certificates)
        if has_own_tags or last_signed_for(tag, survey(registry, keys)[0]):
            return [_wrong_tag(signed)]
        return []

    _, own = ours
    if not own.moves or reference.is_pinned:
        return []
    latest, _ = last_signed_for(tag, survey(registry, keys)[0]) or ours
    if latest.manifest.digest == signed.manifest.digest:
        return []
    message = f"The publisher has since given the tag to {latest.tags.immutable}."
    remedy = f"Use that one. If you want this one, verify it as {signed.tags.immutable}."
    return [Finding("stale-tag", message, remedy)]


def _wrong_tag(signed: SignedCertificate) -> Finding:
    """Returns the finding for a tag that the publisher did not sign for this image."""
    message = f"The publisher did not give it this tag; it is {signed.tags.immutable}."
    return Finding("wrong-tag", message, "If that is the image you want, verify it by digest.")


def _check_tag_was_signed(signed: SignedCertificate, tag: str) -> list[Finding]:
    """Returns a finding if `tag` looks certified, but the publisher did not give it this image."""
    digest_prefix = tags.digest_prefix_of(tag)
    if digest_prefix and not signed.entry.config_digest.startswith(f"sha256:{digest_prefix}"):
        message = f"The tag is that of another image; this one is {signed.tags.immutable}."
        return [Finding("wrong-digest", message, "Do not use this tag; ask its publisher.")]
    if tags.arch_of(tag) == signed.entry.arch and tag not in signed.tags.all:
        return [_wrong_tag(signed)]
    return []


def _check_tag_is_not_stale(
    signed: SignedCertificate, tag: str, others: Sequence[SignedCertificate]
) -> list[Finding]:
    """Returns a finding if a newer image among `others` was also signed for this moving tag.

    Whoever may push can point a moving tag back at an older image, whose signature is still good.
    """
    newer = []
    for other in others:
        if tag not in other.tags.moving or other.entry.arch != signed.entry.arch:
            continue
        if other.entry.rank <= signed.entry.rank or other.manifest.digest == signed.manifest.digest:
            continue
        if not other.entry.blocking_bugs:
            newer.append(other)
    if not newer:
        return []
    newest = max(newer, key=lambda other: other.entry.rank).tags.immutable
    message = f"The tag points to an older image than {newest}, which was also signed for it."
    remedy = f"Use that one. If you want this one, verify it as {signed.tags.immutable}."
    return [Finding("stale-tag", message, remedy)]
