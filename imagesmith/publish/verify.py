"""Checks the certificates of one image in a registry."""

from collections.abc import Sequence
from dataclasses import dataclass

from imagesmith.model.finding import Finding
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import opened
from imagesmith.publish import tags
from imagesmith.publish.evidence import SignedCertificate, evidence_for, is_removed, why_not
from imagesmith.publish.trust import Trust


@dataclass(frozen=True)
class Verification:
    pinned: str | None  # None if there is no such image
    certificates: Sequence[SignedCertificate]
    findings: Sequence[Finding]  # what stands against the image


def verify_image(reference: Reference, archs: Sequence[int], trust: Trust) -> Verification:
    """Without `archs`, it checks the one that the tag claims, or else all that are signed."""
    if not archs and not reference.is_pinned and (claimed := tags.arch_of(reference.version)):
        archs = [claimed]
    trusted = trust.keys
    with opened(reference, trust.network) as registry:
        manifest = registry.manifest(reference.version)
        if manifest is None or is_removed(manifest):
            remedy = "Check the name; it may have been withdrawn."
            gone = Finding("no-certificate", f"There is no image {reference}.", remedy)
            return Verification(None, [], [gone])
        found = evidence_for(registry, manifest, trusted)
    signed = [found.valid[arch] for arch in archs or sorted(found.valid) if arch in found.valid]
    findings = [why_not(found, arch) for arch in archs if arch not in found.valid]
    if not (archs or signed):
        findings.append(why_not(found, None))
    for certificate in signed:
        findings += _against(certificate, reference)
    return Verification(str(reference.at(manifest.digest)), signed, findings)


def _against(signed: SignedCertificate, reference: Reference) -> list[Finding]:
    """Finds what a good signature does not rule out: a swap of tags, or a bug found since."""
    entry = signed.entry
    found = entry.blocking_bugs
    prefix = None if reference.is_pinned else tags.digest_prefix_of(reference.version)
    is_ours = not reference.is_pinned and tags.arch_of(reference.version) == entry.arch
    if prefix and not entry.config_digest.startswith(f"sha256:{prefix}"):
        message = f"The tag is that of another image; this one is {signed.tags.immutable}."
        found.append(Finding("wrong-digest", message, "Do not use this tag; ask its publisher."))
    elif is_ours and reference.version not in signed.tags.all:
        message = f"The publisher did not give it this tag; it is {signed.tags.immutable}."
        found.append(
            Finding("wrong-tag", message, "If that is the image you want, verify it by digest.")
        )
    return found
