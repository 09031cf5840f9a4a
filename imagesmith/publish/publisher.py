"""Publishes certified images: the image, then its evidence, and the tags last."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256

from filelock import FileLock

from imagesmith._util import paths
from imagesmith.engine.interface import Engine
from imagesmith.engine.upload import upload, upload_tag, uploaded
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.model.progress import Progress
from imagesmith.oci.registry import Manifest, Registry
from imagesmith.publish.attachments import Attachments
from imagesmith.publish.eligibility import Publishable
from imagesmith.publish.envelope import Envelope, Statement, sign_envelope, verify_envelope
from imagesmith.publish.evidence import SBOM_TYPE, certificate_type, evidence_for, is_removed
from imagesmith.publish.keys import PrivateKey, PublicKey, parse_public
from imagesmith.publish.sbom import sbom_of
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger, store_publication


@dataclass
class Published:
    release: Publishable
    pinned: str | None = None  # unknown in a dry run, until the image has been pushed
    steps: list[str] = field(default_factory=list)  # empty if all was in place
    tags: list[str] = field(default_factory=list)  # those that point to it


def repository_lock(registry: Registry) -> FileLock:
    """Registries ignore If-Match, so two writers of one tag would lose each other's entries."""
    name = sha256(registry.reference.name.encode()).hexdigest()
    return FileLock(paths.cache_dir() / "locks" / name)


@dataclass(frozen=True)
class Publisher:
    engine: Engine
    registry: Registry
    key: PrivateKey
    ledger: Ledger
    progress: Progress
    dry_run: bool = False
    earlier: Sequence[Published] = ()  # of this run, which a dry one has not put in the registry

    def publish(self, release: Publishable) -> Published:
        done, task = Published(release), release.tags.immutable
        self.progress.stage(task, "planning" if self.dry_run else "publishing")
        with repository_lock(self.registry):
            manifest = self._existing(release)
            if manifest is None:
                done.steps.append(
                    f"push the image as {upload_tag(release.entry.config_digest[7:19])}"
                )
                manifest = None if self.dry_run else self._push(release, task)
            keys = self._begin(release, manifest, done) if manifest else set()
            self._attach(release, manifest, done)
            self._move_tags(release, manifest, done)
            if done.pinned and not self.dry_run:
                store_publication(release.entry, done.pinned, done.tags, keys)
        return done

    def _begin(self, release: Publishable, manifest: Manifest, done: Published) -> set[str]:
        """Notes it before anything is signed, so that `withdraw` finds even what was cut short.

        Returns every key that it has been signed with.
        """
        entry, done.pinned = release.entry, str(self.registry.reference.at(manifest.digest))
        begun = self.ledger.begun(entry.config_digest, entry.arch)
        earlier = next((found for found in begun if found.pinned == done.pinned), None)
        keys = {self.key.public.pem, *(earlier.public_keys if earlier else ())}
        # If the image had to be pushed again, the registry lost it, and nobody withdrew it.
        was_finished = bool(earlier and earlier.tags and not done.steps)
        if earlier and was_finished:
            trusted = [parse_public(pem.encode(), "A stored key") for pem in keys]
            was_finished = entry.arch in evidence_for(self.registry, manifest, trusted).valid
            if not was_finished and entry.created < earlier.created:
                raise UnsatisfiableError(
                    f"It was published as {done.pinned}, and somebody has withdrawn it since.",
                    "Ask them why. Only a new `certified` run lifts that.",
                    "not-certified",
                )
        if not self.dry_run and not (earlier and was_finished and keys == {*earlier.public_keys}):
            store_publication(
                entry, done.pinned, earlier.tags if earlier and was_finished else (), keys
            )
        return keys

    def _existing(self, release: Publishable) -> Manifest | None:
        """An image that is there keeps its manifest, which another engine would compress anew."""
        digest = release.entry.config_digest
        held = self.registry.manifest(release.tags.immutable)
        if held and not is_removed(held):
            if held.config_digest != digest:
                raise UnsatisfiableError(
                    f"The immutable tag {release.tags.immutable} points to another image.",
                    "Find out who moved it, and remove it from the registry.",
                    "wrong-digest",
                )
            return held
        return uploaded(self.registry, release.image, digest)

    def _push(self, release: Publishable, task: str) -> Manifest:
        log = partial(self.progress.detail, task)
        return upload(self.engine, self.registry, release.image, release.entry.config_digest, log)

    def _attach(self, release: Publishable, manifest: Manifest | None, done: Published) -> None:
        arch, keys = release.entry.arch, [self.key.public]
        predicate = {**release.certificate, "tags": list(release.tags.all)}
        wanted = {f"the certificate for sm_{arch}": (certificate_type(arch), predicate)}
        if sbom := sbom_of(self.engine, release.image, release.entry.name):
            wanted["the SBOM"] = (SBOM_TYPE, sbom)
        if manifest is None:
            done.steps += [f"attach {what}" for what in wanted]
            return
        attachments = Attachments(self.registry, manifest)
        for what, (kind, content) in wanted.items():
            statement = Statement((manifest.digest,), kind, content)
            envelope = sign_envelope(self.registry.reference.name, statement, self.key)
            if not self._is_attached(attachments, envelope):
                done.steps.append(f"attach {what}")
                if not self.dry_run:
                    attachments.attach(envelope, kind, self.key.public.hint)
                    self._require_attached(attachments, envelope)
            if not self.dry_run:
                _remove_earlier(attachments, envelope, kind, keys, self.progress)

    @staticmethod
    def _is_attached(attachments: Attachments, envelope: Envelope) -> bool:
        return all(envelope in layout for layout in attachments.layouts().values())

    def _require_attached(self, attachments: Attachments, envelope: Envelope) -> None:
        if not self._is_attached(attachments, envelope):
            raise HostError(
                "The registry does not give back what was just attached, so no tag was moved.",
                "If another host is publishing this image, let it finish. Then publish again.",
            )

    def _move_tags(self, release: Publishable, manifest: Manifest | None, done: Published) -> None:
        taken = {tag for other in self.earlier for tag in other.tags}
        for tag in (tag for tag in release.tags.all if tag not in taken):
            held = self.registry.manifest(tag)
            if not (held and manifest and held.digest == manifest.digest):
                if (
                    held
                    and tag in release.tags.moving
                    and self._is_better(held, tag, release.entry)
                ):
                    continue
                done.steps.append(f"{'move' if held else 'add'} the tag {tag}")
                if manifest and not self.dry_run:
                    self.registry.put_manifest(tag, manifest)
            done.tags.append(tag)

    def _is_better(self, held: Manifest, tag: str, entry: Entry) -> bool:
        """A moving tag does not go back to an older release, unless the newer has proved bad."""
        signed = evidence_for(self.registry, held, [self.key.public]).valid.get(entry.arch)
        return bool(
            signed
            and tag in signed.tags.moving
            and signed.entry.rank > entry.rank
            and not self.ledger.overrules(signed.entry)
        )


def _remove_earlier(
    attachments: Attachments,
    kept: Envelope,
    kind: str,
    keys: Sequence[PublicKey],
    progress: Progress,
) -> None:
    def is_earlier(envelope: Envelope) -> bool:
        statement = envelope != kept and verify_envelope(envelope, keys)
        return bool(statement and statement.predicate_type == kind)

    try:
        attachments.remove(is_earlier)
    except HostError as error:  # it is still true, and the newest counts
        progress.notice(f"An earlier certificate stays beside the new one: {error}")
