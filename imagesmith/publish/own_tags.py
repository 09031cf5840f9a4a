"""The rules for the team's own tags in a registry: who holds one, and when it may move."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.own_tags import OwnTag
from imagesmith.oci.registry import Manifest, Registry
from imagesmith.publish.evidence import SignedCertificate, evidence_for, is_removed, survey
from imagesmith.publish.keys import PublicKey
from imagesmith.publish.tags import SignedTag


def holder_of(registry: Registry, tag: str) -> Manifest | None:
    """Returns the image that a tag points to, or None if the tag is missing or was removed."""
    manifest = registry.manifest(tag)
    if manifest is None or is_removed(manifest):
        return None
    return manifest


def require_free_release_tags(
    registry: Registry, tags: Iterable[OwnTag | SignedTag], config_digest: str
) -> None:
    """Raises if a tag that does not move already names another image."""
    for own in tags:
        holder = None if own.moves else holder_of(registry, own.tag)
        if holder and holder.config_digest != config_digest:
            raise tag_taken(registry, own.tag, holder)


def tag_taken(registry: Registry, tag: str, holder: Manifest) -> UnsatisfiableError:
    """Returns the error for a release's tag that another image has."""
    return UnsatisfiableError(
        f"{registry.reference.at(tag)} already names another image, {holder.digest[:19]}, "
        "and the tag of a release does not move.",
        "Give this one a new version, or other tags with --tag. To replace that release, "
        "first withdraw it, or delete its tag in the registry.",
        "tag-taken",
    )


def tags_to_sign(
    registry: Registry,
    manifest: Manifest,
    arch: int,
    wanted: Sequence[OwnTag],
    keys: Sequence[PublicKey],
) -> tuple[SignedTag, ...]:
    """Returns the own tags for an image's certificate: the `wanted` ones, and all that it had.

    A tag that the image holds already keeps its time, so that publishing again changes nothing.
    """
    earlier = evidence_for(registry, manifest, keys).valid.get(arch)
    signed_tags = {own.tag: own for own in earlier.tags.own} if earlier else {}
    for own in wanted:
        previous = signed_tags.get(own.tag)
        if previous and not previous.moves:
            continue
        rival_time = None
        if own.moves:
            rival_time = _latest_time_of_rivals(registry, manifest, own.tag, bool(previous), keys)
        if previous and own.moves and (rival_time is None or rival_time < previous.since):
            continue
        since = datetime.now(UTC)
        if rival_time:  # the clock of the host that signed for the rival may be ahead
            since = max(since, rival_time + timedelta(microseconds=1))
        signed_tags[own.tag] = SignedTag(own.tag, own.moves, since)
    return tuple(signed_tags.values())


def _latest_time_of_rivals(
    registry: Registry, manifest: Manifest, tag: str, was_signed: bool, keys: Sequence[PublicKey]
) -> datetime | None:
    """Returns when another image was last given a moving tag, or None if none was.

    Only an image that `was_signed` for the tag before needs a look at the whole repository.
    """
    rivals: Iterable[SignedCertificate] = ()
    if was_signed:
        rivals, _ = survey(registry, keys)
    elif holder := holder_of(registry, tag):
        rivals = evidence_for(registry, holder, keys).valid.values()
    others = [signed for signed in rivals if signed.manifest.digest != manifest.digest]
    latest = last_signed_for(tag, others)
    return latest[1].since if latest else None


def last_signed_for(
    tag: str, certificates: Iterable[SignedCertificate]
) -> tuple[SignedCertificate, SignedTag] | None:
    """Returns the certificate that was last given an own tag, with that tag, or else None."""
    signed_for_tag = []
    for signed in certificates:
        signed_for_tag += [(signed, own) for own in signed.tags.own if own.tag == tag]
    return max(signed_for_tag, key=lambda pair: pair[1].since, default=None)
