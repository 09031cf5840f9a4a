"""Checks the certificates of one image in a registry."""

from collections.abc import Sequence
from dataclasses import dataclass

from imagesmith.model.finding import Finding
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import opened
from imagesmith.publish import tags
from imagesmith.publish.evidence import SignedCertificate, evidence_for, is_removed, survey, why_not
from imagesmith.publish.trust import Trust


@dataclass(frozen=True)
class Verification:
    pinned: str | None  # None if there is no such image
    certificates: Sequence[SignedCertificate]
    findings: Sequence[Finding]  # what stands against the image


def verify_image(reference: Reference, archs: Sequence[int], trust: Trust) -> Verification:
    """Without `archs`, it checks the one that the tag claims, or else all that are signed."""
    if not archs and (claimed := tags.arch_of(reference.tag or "")):
        archs = [claimed]
    trusted = trust.keys
    with opened(reference, trust.network) as registry:
        manifest = registry.manifest(reference.version)
        if manifest is None or is_removed(manifest):
            remedy = "Check the name; it may have been withdrawn."
            gone = Finding("no-certificate", f"There is no image {reference}.", remedy)
            return Verification(None, [], [gone])
        found = evidence_for(registry, manifest, trusted)
        own = found.valid.get(tags.arch_of(reference.tag or "") or 0)
        is_moving = own and not reference.is_pinned and reference.tag in own.tags.moving
        others = survey(registry, trusted, [own.entry.arch])[0] if own and is_moving else []
    signed = [found.valid[arch] for arch in archs or sorted(found.valid) if arch in found.valid]
    findings = [why_not(found, arch) for arch in archs if arch not in found.valid]
    if not (archs or signed):
        findings.append(why_not(found, None))
    for certificate in signed:
        findings += _against(certificate, reference) + _newer(certificate, reference, others)
    return Verification(str(reference.at(manifest.digest)), signed, findings)


def _against(signed: SignedCertificate, reference: Reference) -> list[Finding]:
    """Finds what a good signature does not rule out: a swap of tags, or a bug found since."""
    entry = signed.entry
    found = entry.blocking_bugs
    tag = reference.tag or ""
    prefix, is_ours = tags.digest_prefix_of(tag), tags.arch_of(tag) == entry.arch
    if prefix and not entry.config_digest.startswith(f"sha256:{prefix}"):
        message = f"The tag is that of another image; this one is {signed.tags.immutable}."
        found.append(Finding("wrong-digest", message, "Do not use this tag; ask its publisher."))
    elif is_ours and tag not in signed.tags.all:
        message = f"The publisher did not give it this tag; it is {signed.tags.immutable}."
        found.append(
            Finding("wrong-tag", message, "If that is the image you want, verify it by digest.")
        )
    return found


def _newer(
    signed: SignedCertificate, reference: Reference, others: Sequence[SignedCertificate]
) -> list[Finding]:
    """Whoever may push can point a moving tag back at an older image, which is still signed."""
    rivals = [
        each
        for each in others
        if reference.tag in each.tags.moving
        and each.entry.arch == signed.entry.arch
        and each.entry.rank > signed.entry.rank
        and each.manifest.digest != signed.manifest.digest
        and not each.entry.blocking_bugs
    ]
    if not rivals:
        return []
    newest = max(rivals, key=lambda each: each.entry.rank).tags.immutable
    message = f"The tag points to an older image than {newest}, which was also signed for it."
    remedy = f"Use that one. If you want this one, verify it as {signed.tags.immutable}."
    return [Finding("stale-tag", message, remedy)]
