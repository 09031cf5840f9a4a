"""The certificates that a registry holds, as far as their signatures bear them out."""

import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from pydantic import BaseModel, ValidationError

from imagesmith.model.finding import Finding
from imagesmith.oci.registry import Manifest, Registry
from imagesmith.publish import tags
from imagesmith.publish.attachments import Attachments
from imagesmith.publish.envelope import Statement, verify_envelope
from imagesmith.publish.keys import PublicKey
from imagesmith.store.certificate import Certificate
from imagesmith.store.entry import Entry

SBOM_TYPE = "https://cyclonedx.org/bom"
_TYPE = re.compile(r"urn:imagesmith:certificate:v1:sm(\d+)")
_DISTRUST = "Do not use this image; ask its publisher."


def certificate_type(arch: int) -> str:
    """cosign looks at no predicate, so the arch is in the type, which it does check."""
    return f"urn:imagesmith:certificate:v1:sm{arch}"


def arch_of_type(predicate_type: str) -> int | None:
    found = _TYPE.fullmatch(predicate_type)
    return int(found[1]) if found else None


class _Published(BaseModel):
    """What the predicate holds beside the certificate's own fields."""

    tags: list[str]  # the immutable one, then the moving ones that it may hold


@dataclass(frozen=True)
class SignedCertificate:
    certificate: Certificate
    entry: Entry
    tags: tags.Tags
    manifest: Manifest


@dataclass(frozen=True)
class Evidence:
    valid: dict[int, SignedCertificate]  # the newest for each arch
    doubts: tuple[Finding, ...]  # about what else is attached


def evidence_for(registry: Registry, manifest: Manifest, keys: Sequence[PublicKey]) -> Evidence:
    valid: list[SignedCertificate] = []
    doubts = []
    layouts = Attachments(registry, manifest).layouts()
    for envelope in [
        *layouts["bundle"],
        *(e for e in layouts["att"] if e not in layouts["bundle"]),
    ]:
        statement = verify_envelope(envelope, keys)
        if statement is None:
            message = "What is attached was signed with another key, or was changed afterwards."
            doubts.append(
                Finding("bad-signature", message, "Check that the key is the publisher's.")
            )
        elif arch_of_type(statement.predicate_type):
            found = _read(statement, manifest, str(registry.reference.at(manifest.digest)))
            if isinstance(found, SignedCertificate):
                valid.append(found)
            else:
                doubts.append(found)
    valid.sort(key=lambda signed: signed.entry.created)
    return Evidence({signed.entry.arch: signed for signed in valid}, tuple(dict.fromkeys(doubts)))


def _read(statement: Statement, manifest: Manifest, pinned: str) -> SignedCertificate | Finding:
    try:
        certificate = Certificate.model_validate(statement.predicate)
        immutable, *moving = _Published.model_validate(statement.predicate).tags
        entry = replace(Entry.from_fields(statement.predicate), remote=pinned)
    except (ValidationError, ValueError):
        message = "A signed certificate is in a format that this imagesmith does not know."
        return Finding("unreadable", message, "Upgrade imagesmith.")
    if manifest.digest not in statement.digests or entry.config_digest != manifest.config_digest:
        return Finding("wrong-digest", "Its certificate was made for another image.", _DISTRUST)
    if entry.verdict != "certified" or entry.arch != arch_of_type(statement.predicate_type):
        message = f"Its certificate says `{entry.verdict}` for sm_{entry.arch}."
        return Finding("not-certified", message, _DISTRUST)
    return SignedCertificate(certificate, entry, tags.Tags(immutable, tuple(moving)), manifest)


def survey(
    registry: Registry, keys: Sequence[PublicKey], archs: Collection[int] = ()
) -> tuple[list[SignedCertificate], dict[str, Finding]]:
    """Every published certificate for `archs`, or for any. Then each tag that has none, and why."""

    def look(tag: str) -> SignedCertificate | Finding | None:
        manifest, arch = registry.manifest(tag), tags.arch_of(tag) or 0
        if manifest is None or is_removed(manifest):
            return None
        found = evidence_for(registry, manifest, keys)
        return found.valid.get(arch) or why_not(found, arch)

    listed = [tag for tag in registry.tags() if tags.digest_prefix_of(tag)]
    listed = [tag for tag in listed if not archs or tags.arch_of(tag) in archs]
    with ThreadPoolExecutor(8) as pool:
        results = dict(zip(listed, pool.map(look, listed), strict=True))
    return (
        [found for found in results.values() if isinstance(found, SignedCertificate)],
        {tag: found for tag, found in results.items() if isinstance(found, Finding)},
    )


def is_removed(manifest: Manifest) -> bool:
    """Whether it is what a removed tag points to, in a registry that deletes nothing."""
    return bool(manifest.document.get("artifactType"))


def why_not(found: Evidence, arch: int | None) -> Finding:
    if found.valid:
        listed = ", ".join(f"sm_{known}" for known in sorted(found.valid))
        message = f"It is certified for {listed}, and not for sm_{arch}."
        return Finding("wrong-arch", message, "Use `imagesmith pick` to find one that is.")
    message = "It has no certificate. It never had one, or that was withdrawn."
    return next(iter(found.doubts), Finding("no-certificate", message, "Use another image."))
