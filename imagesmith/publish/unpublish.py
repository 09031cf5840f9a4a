"""Takes a certificate out of a registry: its tags first, so that none outlasts its evidence."""

from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256

from filelock import FileLock

from imagesmith._util import paths
from imagesmith._util.text import some
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.oci.registry import ImmutableTagError, Manifest, Registry
from imagesmith.publish import tags
from imagesmith.publish.attachments import Attachments
from imagesmith.publish.envelope import Envelope, claimed_type, verify_envelope
from imagesmith.publish.evidence import (
    SBOM_TYPE,
    SignedCertificate,
    arch_of_type,
    evidence_for,
    survey,
)
from imagesmith.publish.keys import PublicKey
from imagesmith.store.ledger import Ledger


def repository_lock(registry: Registry) -> FileLock:
    """Registries ignore If-Match, so two writers of one tag would lose each other's entries."""
    name = sha256(registry.reference.name.encode()).hexdigest()
    return FileLock(paths.cache_dir() / "locks" / name)


def withdraw_from(
    registry: Registry,
    manifest: Manifest,
    archs: Collection[int],
    keys: Sequence[PublicKey],
    ledger: Ledger,
    dry_run: bool,
) -> Iterator[str]:
    """Yields the steps. Of the image's own certificates, those for other archs stay.

    The caller holds the repository's lock.
    """
    valid = evidence_for(registry, manifest, keys).valid
    going = [arch for arch in valid if arch in archs]
    others = survey(registry, keys, going)[0] if going else []
    others = [signed for signed in others if signed.manifest.digest != manifest.digest]
    others = [signed for signed in others if not ledger.overrules(signed.entry)]
    stuck = []
    for tag in _claims(registry, manifest, archs):
        try:
            yield _release_tag(registry, tag, others, dry_run)
        except ImmutableTagError:
            stuck.append(tag)

    # `cosign verify` takes any signed bundle for a signature, so the SBOM must not stay alone.
    def is_unwanted(envelope: Envelope) -> bool:
        statement = verify_envelope(envelope, keys)
        kind = statement.predicate_type if statement else ""
        return arch_of_type(kind) in archs or (kind == SBOM_TYPE and len(going) == len(valid))

    attachments = Attachments(registry, manifest)
    if not dry_run:
        attachments.remove(is_unwanted)
    yield from (f"remove the certificate for sm_{arch}" for arch in going)
    left = (e for layout in attachments.layouts().values() for e in layout if not is_unwanted(e))
    if foreign := {arch_of_type(claimed_type(envelope)) for envelope in left} & set(archs):
        raise UnsatisfiableError(
            f"Another key has signed it for sm_{foreign.pop()} in {registry.reference.name}.",
            "Give that public key with --key.",
            "bad-signature",
        )
    if stuck:
        message = (
            f"Its certificate is gone from {registry.reference.name}, but the tags {some(stuck)} "
            "cannot be changed."
        )
        raise HostError(
            message, "Remove them in the registry, and run the command again.", "tag-immutable"
        )


def _claims(registry: Registry, manifest: Manifest, archs: Collection[int]) -> list[str]:
    """Every tag by which it claims one of the archs, the immutable ones last."""
    named = (tag for tag in registry.tags() if tags.arch_of(tag) in archs)
    own = (t for t in named if (held := registry.manifest(t)) and held.digest == manifest.digest)
    return sorted(own, key=lambda tag: bool(tags.digest_prefix_of(tag)))


def _release_tag(
    registry: Registry, tag: str, others: Sequence[SignedCertificate], dry_run: bool
) -> str:
    heirs = [signed for signed in others if tag in signed.tags.moving]
    heir = max(heirs, key=lambda signed: signed.entry.rank, default=None)
    if heir and not dry_run:
        try:
            registry.put_manifest(tag, heir.manifest)
        except ImmutableTagError:
            heir = None
    if not (heir or dry_run):
        registry.remove_tag(tag)
    return f"move the tag {tag} to {heir.tags.immutable}" if heir else f"remove the tag {tag}"
