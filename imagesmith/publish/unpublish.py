"""Takes a certificate out of a registry: first its tags, so that no tag lacks evidence."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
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
from imagesmith.publish.own_tags import last_signed_for
from imagesmith.store.ledger import Ledger


def repository_lock(registry: Registry) -> FileLock:
    """Returns the lock that lets only one process on this host change a repository at a time.

    Registries ignore If-Match, so two writers of one tag would lose each other's entries.
    """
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
    """Removes an image's tags and certificates for `archs` from a registry, and yields each step.

    The certificates for other archs stay. The caller must hold the repository's lock.
    """
    certificates = evidence_for(registry, manifest, keys).valid
    certified_archs = list(certificates)
    withdrawn_archs = [arch for arch in certified_archs if arch in archs]
    successors = _other_good_images(registry, manifest, withdrawn_archs, keys, ledger)
    stuck_tags = []
    own_tags = _own_tags_to_remove(certificates, archs)
    for tag in _certified_tags_of(registry, manifest, archs, own_tags):
        try:
            yield _move_or_remove_tag(registry, tag, successors, dry_run)
        except ImmutableTagError:
            stuck_tags.append(tag)

    def is_unwanted(envelope: Envelope) -> bool:
        """Returns whether the envelope is one of ours that the withdrawal must remove."""
        statement = verify_envelope(envelope, keys)
        if statement is None:
            return False
        if statement.predicate_type == SBOM_TYPE:
            # `cosign verify` takes any signed bundle for a signature, so no SBOM may stay alone.
            return withdrawn_archs == certified_archs
        return arch_of_type(statement.predicate_type) in archs

    attachments = Attachments(registry, manifest)
    if not dry_run:
        attachments.remove(is_unwanted)
    for arch in withdrawn_archs:
        yield f"remove the certificate for sm_{arch}"

    repository = registry.reference.name
    signed_by_others = _archs_still_claimed(attachments, is_unwanted) & set(archs)
    if signed_by_others:
        raise UnsatisfiableError(
            f"Another key has signed it for sm_{signed_by_others.pop()} in {repository}.",
            "Give that public key with --key.",
            "bad-signature",
        )
    if stuck_tags:
        raise HostError(
            f"Its certificate is gone from {repository}, but the tags {some(stuck_tags)} "
            "cannot be changed.",
            "Remove them in the registry, and run the command again.",
            "tag-immutable",
        )


def _other_good_images(
    registry: Registry,
    manifest: Manifest,
    archs: Collection[int],
    keys: Sequence[PublicKey],
    ledger: Ledger,
) -> list[SignedCertificate]:
    """Returns the certificates for `archs` of the other images that are not known to be bad."""
    if not archs:
        return []
    certificates, _ = survey(registry, keys, archs)
    good = []
    for signed in certificates:
        if signed.manifest.digest != manifest.digest and not ledger.overrules(signed.entry):
            good.append(signed)
    return good


def _archs_still_claimed(
    attachments: Attachments, is_unwanted: Callable[[Envelope], bool]
) -> set[int]:
    """Returns the archs that the remaining attachments claim to certify, whoever signed them."""
    archs = set()
    for envelopes in attachments.layouts().values():
        for envelope in envelopes:
            arch = arch_of_type(claimed_type(envelope))
            if arch is not None and not is_unwanted(envelope):
                archs.add(arch)
    return archs


def _own_tags_to_remove(
    certificates: Mapping[int, SignedCertificate], archs: Collection[int]
) -> set[str]:
    """Returns the team's tags that no certificate of the image states, once `archs` are gone."""
    withdrawn_tags: set[str] = set()
    kept_tags: set[str] = set()
    for arch, signed in certificates.items():
        own_tags = withdrawn_tags if arch in archs else kept_tags
        own_tags.update(own.tag for own in signed.tags.own)
    return withdrawn_tags - kept_tags


def _certified_tags_of(
    registry: Registry, manifest: Manifest, archs: Collection[int], own_tags: Collection[str]
) -> list[str]:
    """Returns the image's tags that claim one of `archs` or are `own_tags`, immutable tags last."""
    certified_tags = []
    for tag in registry.tags():
        if tags.arch_of(tag) not in archs and tag not in own_tags:
            continue
        tagged = registry.manifest(tag)
        if tagged and tagged.digest == manifest.digest:
            certified_tags.append(tag)
    return sorted(certified_tags, key=lambda tag: bool(tags.digest_prefix_of(tag)))


def _move_or_remove_tag(
    registry: Registry, tag: str, successors: Sequence[SignedCertificate], dry_run: bool
) -> str:
    """Moves a tag to the best of `successors` that was signed for it, or else removes the tag.

    Returns the step in words.
    """
    if best := _successor_for(tag, successors):
        with suppress(ImmutableTagError):  # a tag that cannot move may still be removable
            if not dry_run:
                registry.put_manifest(tag, best.manifest)
            return f"move the tag {tag} to {best.tags.immutable}"
    if not dry_run:
        registry.remove_tag(tag)
    return f"remove the tag {tag}"


def _successor_for(tag: str, successors: Sequence[SignedCertificate]) -> SignedCertificate | None:
    """Returns the image that a moving tag falls back to, or None if the tag is to be removed."""
    if last := last_signed_for(tag, successors):
        signed, own = last
        return signed if own.moves else None
    candidates = [signed for signed in successors if tag in signed.tags.moving]
    return max(candidates, key=lambda signed: signed.entry.rank, default=None)
