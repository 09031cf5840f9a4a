"""Takes a certificate back: in the store, in the engines' tags, and in every registry."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from imagesmith.engine.interface import Engine, EngineError
from imagesmith.engine.upload import upload_tag
from imagesmith.model.errors import HostError, ImagesmithError, InputError, UnsatisfiableError
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference, names_a_host
from imagesmith.oci.registry import Manifest, Registry, opened
from imagesmith.publish import tags
from imagesmith.publish.evidence import evidence_for, is_removed
from imagesmith.publish.own_tags import holder_of, last_signed_for
from imagesmith.publish.trust import Trust
from imagesmith.publish.unpublish import repository_lock, withdraw_from
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger, delete_publication, read_ledger, store_withdrawal
from imagesmith.store.save import untagging
from imagesmith.store.tags import certified_arch

Connect = Callable[[str], Engine]  # takes the name of an engine, or "auto"


@dataclass
class Withdrawn:
    """Reports what `withdraw` did, or what it would do in a dry run."""

    config_digest: str
    archs: set[int]
    steps: list[str] = field(default_factory=list)
    errors: list[ImagesmithError] = field(default_factory=list)  # one for each place that is left


@dataclass(frozen=True)
class _NamedImage:
    """Identifies the image that the user has asked to withdraw."""

    config_digest: str
    pinned: str | None = None  # the reference by digest, if the user named it in a registry
    signed_archs: frozenset[int] = frozenset()  # the archs that it has certificates for there


def withdraw_image(
    name: str,
    archs: set[int],
    reason: str,
    dry_run: bool,
    engine_name: str,
    trust: Trust,
    connect: Connect,
) -> Withdrawn:
    """Takes back an image's certificates for `archs`, or for all archs, here and in registries.

    Trouble with one engine or registry goes into the result's `errors`, and stops no other step.
    """
    ledger, engine = read_ledger(), None
    with suppress(EngineError):  # a registry's copy can be withdrawn without an engine
        engine = connect(engine_name)
    image = _identify(name, ledger, engine, trust)
    digest = image.config_digest
    passes = []
    for entry in ledger.entries:
        if entry.config_digest == digest and entry.verdict == "certified":
            passes.append(entry)

    known_archs = {entry.arch for entry in passes} | image.signed_archs
    known_archs |= ledger.was_withdrawn(digest)
    # A tag in a registry is for one arch. A local name may be for several.
    if image.pinned and not archs and (arch_in_tag := tags.arch_of(name)):
        archs = {arch_in_tag}
    archs = archs or known_archs
    if not archs or archs - known_archs:
        raise _no_certificate_error(name, known_archs)

    passes = [entry for entry in passes if entry.arch in archs]
    engine_names = {engine_name}
    if engine_name == "auto":
        engine_names = {entry.engine for entry in passes}
    if engine:
        engine_names.add(engine.name)

    report = Withdrawn(digest, archs)
    _withdraw_on_this_host(report, passes, engine_names, connect, reason, dry_run)
    _withdraw_from_registries(report, image.pinned, trust, dry_run)
    return report


def _withdraw_on_this_host(
    report: Withdrawn,
    passes: list[Entry],
    engine_names: set[str],
    connect: Connect,
    reason: str,
    dry_run: bool,
) -> None:
    """Stores the withdrawal that `report` describes, and then removes the local certified tags."""
    archs = report.archs
    image_id = passes[0].image_id if passes else report.config_digest
    report.steps += [f"record here that it is withdrawn on sm_{arch}" for arch in sorted(archs)]
    with ExitStack() as afterwards:
        for engine_name in sorted(engine_names):
            try:
                engine = connect(engine_name)
                report.steps += _schedule_untagging(afterwards, engine, image_id, archs, dry_run)
            except EngineError as error:
                if passes:
                    report.errors.append(_tags_left_error(engine_name, error))
        if not dry_run:
            for arch in sorted(archs):
                store_withdrawal(report.config_digest, arch, reason)


def _schedule_untagging(
    afterwards: ExitStack, engine: Engine, image_id: str, archs: set[int], dry_run: bool
) -> list[str]:
    """Has the image's certified tags removed when `afterwards` closes. Returns the steps."""
    image = engine.image(image_id)
    if image is None:
        return []
    if not dry_run:
        afterwards.enter_context(untagging(engine, image, archs))
    return [f"remove the local tag {tag}" for tag in image.tags if certified_arch(tag) in archs]


def _withdraw_from_registries(
    report: Withdrawn, named_place: str | None, trust: Trust, dry_run: bool
) -> None:
    """Withdraws the image from `named_place`, and from wherever this host has published it."""
    digest, archs = report.config_digest, report.archs
    # The ledger is read after the withdrawal is stored. `publish` stores its start before it looks
    # for a withdrawal, so if both run at once, at least one command sees the other.
    ledger = read_ledger()
    places = [named_place] if named_place else []
    for arch in sorted(archs):
        places += [publication.pinned for publication in ledger.begun(digest, arch)]
    for pinned in dict.fromkeys(places):
        try:
            for step in _withdraw_from_place(pinned, digest, archs, trust, ledger, dry_run):
                report.steps.append(step)
        except ImagesmithError as error:
            report.errors.append(error)

    for arch in archs:
        for path in ledger.damaged_publications(digest, arch):
            if path.exists():
                report.errors.append(_damaged_publication_error(path))


def _withdraw_from_place(
    pinned: str, digest: str, archs: set[int], trust: Trust, ledger: Ledger, dry_run: bool
) -> Iterator[str]:
    """Withdraws the image `pinned` from its registry, and deletes this host's record of it there.

    Yields each step in words.
    """
    reference = Reference.parse(pinned)
    with opened(reference, trust.network) as registry, repository_lock(registry):
        manifest = registry.manifest(reference.version)
        keys = trust.keys_for(pinned, read_ledger(digest))
        if manifest:
            for step in withdraw_from(registry, manifest, archs, keys, ledger, dry_run):
                yield f"{step} in {reference.name}"
        if not dry_run:
            for arch in archs:
                delete_publication(digest, arch, pinned)


def _identify(name: str, ledger: Ledger, engine: Engine | None, trust: Trust) -> _NamedImage:
    """Finds the image that a name means: a stored id, a local name or a registry's reference."""
    if re.fullmatch(r"(sha256:)?[0-9a-f]{12,64}", name):
        prefix = f"sha256:{name.removeprefix('sha256:')}"
        for entry in ledger.entries:
            if entry.config_digest.startswith(prefix) or entry.image_id.startswith(prefix):
                return _NamedImage(entry.config_digest)
    is_published_name = names_a_host(name) and ("@" in name or tags.arch_of(name))
    if engine and not is_published_name and (image := engine.image(name)):
        if image.origin and _is_from_its_registry(image, name):
            with suppress(ImagesmithError):  # it may be a copy of another host's release
                return _identify_in_registry(name, ledger, trust)
        return _NamedImage(engine.config_digest(image))
    if not names_a_host(name):
        raise InputError(
            f"There is no image {name} here.", "Give its id from `imagesmith list`, or REPO@DIGEST."
        )
    return _identify_in_registry(name, ledger, trust)


def _is_from_its_registry(image: Image, name: str) -> bool:
    """Returns True if the engine pulled the image from, or pushed it to, the name's repository."""
    repository = name.rpartition(":")[0]
    return names_a_host(name) and any(text.startswith(f"{repository}@") for text in image.digests)


def _identify_in_registry(name: str, ledger: Ledger, trust: Trust) -> _NamedImage:
    """Finds the image that a digest, an immutable tag or a release's tag names.

    Any other tag is refused.
    """
    reference = Reference.parse(name)
    digest_prefix = None
    if not reference.is_pinned:
        digest_prefix = tags.digest_prefix_of(reference.version)
    with opened(reference, trust.network) as registry:
        version = reference.version
        if not (digest_prefix or reference.is_pinned or holder_of(registry, version)):
            version = _digest_published_as(reference, ledger) or version
        manifest = _fetch_manifest(registry, version, digest_prefix)
        pinned = str(reference.at(manifest.digest))
        evidence = evidence_for(registry, manifest, trust.keys_for(pinned, ledger))
        signed_for_tag = last_signed_for(reference.version, evidence.valid.values())
        is_release = signed_for_tag and not signed_for_tag[1].moves
        if not (digest_prefix or reference.is_pinned or is_release):
            raise InputError(
                f"{name} is neither an immutable tag nor that of a signed release, "
                "so a second try could withdraw another image.",
                f"Withdraw {pinned}, which it points to now.",
            )
        return _NamedImage(str(manifest.config_digest), pinned, frozenset(evidence.valid))


def _digest_published_as(reference: Reference, ledger: Ledger) -> str | None:
    """Returns the digest that this host published under a tag, which an earlier try removed."""
    for publication in ledger.publications:
        if publication.repository == reference.name and reference.version in publication.tags:
            return publication.pinned.partition("@")[2]
    return None


def _fetch_manifest(registry: Registry, version: str, digest_prefix: str | None) -> Manifest:
    """Fetches the manifest of the image that a tag or digest names, or raises if there is none.

    `digest_prefix` is from an immutable tag. An earlier try may have removed that tag, or somebody
    may have moved it. The image is then found by the tag that it was uploaded under.
    """
    wanted = f"sha256:{digest_prefix or ''}"

    def is_wanted(manifest: Manifest) -> bool:
        """Returns whether the manifest is an image whose config digest has the wanted start."""
        return (manifest.config_digest or "").startswith(wanted)

    manifest = registry.manifest(version)
    if digest_prefix and not (manifest and is_wanted(manifest)):
        manifest = registry.manifest(upload_tag(digest_prefix))
    if manifest is None or is_removed(manifest) or not is_wanted(manifest):
        raise registry.missing()
    return manifest


def _no_certificate_error(name: str, known_archs: set[int]) -> UnsatisfiableError:
    """Returns the error for an image that has no certificate for an arch to be withdrawn."""
    message = f"{name} has no such certificate to withdraw"
    if known_archs:
        message += "; it has one for " + ", ".join(f"sm_{arch}" for arch in sorted(known_archs))
    remedy = "Check --arch and --key. Name an image that another host published as REPO@DIGEST."
    return UnsatisfiableError(f"{message}.", remedy, "no-certificate")


def _tags_left_error(engine_name: str, error: EngineError) -> HostError:
    """Returns the error for an engine that could not be reached to remove the certified tags."""
    message = f"Its certified tags in {engine_name} are left. {error}"
    remedy = "Start it, and run the command again. If it is gone for good, so are the tags."
    return HostError(message, remedy, "engine-error")


def _damaged_publication_error(path: Path) -> HostError:
    """Returns the error for a publication whose record no longer says which registry has it."""
    message = f"It was published, but {path}, which said where, is damaged."
    remedy = "Withdraw it as REPO@DIGEST, or by its immutable tag, from where it was published."
    return HostError(message, remedy, "unreadable")
