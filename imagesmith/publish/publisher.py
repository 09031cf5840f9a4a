"""Publishes certified images: first the image, then its evidence, and the tags last."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from imagesmith.engine.interface import Engine
from imagesmith.engine.upload import upload, upload_tag, uploaded
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Progress
from imagesmith.oci.registry import ImmutableTagError, Manifest, Registry
from imagesmith.publish.attachments import Attachments
from imagesmith.publish.eligibility import Publishable
from imagesmith.publish.envelope import Envelope, Statement, sign_envelope, verify_envelope
from imagesmith.publish.evidence import SBOM_TYPE, certificate_type, evidence_for, is_removed
from imagesmith.publish.keys import PrivateKey, parse_stored
from imagesmith.publish.own_tags import holder_of, require_free_release_tags, tags_to_sign
from imagesmith.publish.sbom import sbom_of
from imagesmith.publish.unpublish import repository_lock, withdraw_from
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Publication, delete_publication, read_ledger, store_publication


@dataclass
class Published:
    """Reports what `publish` did for one image and arch, or what it would do in a dry run."""

    release: Publishable
    pinned: str | None = None  # the reference by digest; None if a dry run would have to push
    steps: list[str] = field(default_factory=list)  # empty if everything was in place
    tags: list[str] = field(default_factory=list)  # the tags that point to the image
    findings: list[Finding] = field(default_factory=list)  # what the registry did not let change


@dataclass(frozen=True)
class Publisher:
    """Publishes certified images to one repository.

    Where a method takes a `manifest` that is None, a dry run has not pushed the image.
    """

    engine: Engine
    registry: Registry
    key: PrivateKey
    progress: Progress
    dry_run: bool = False
    # What this command has published so far. After a dry run, the registry does not show that.
    earlier: Sequence[Published] = ()

    def publish(self, release: Publishable) -> Published:
        """Pushes an image, attaches its signed certificate and SBOM, and sets its tags.

        A step that is already done is skipped, so a second call finishes an interrupted call.
        """
        report = Published(release)
        entry, task = release.entry, release.tags.immutable
        self.progress.stage(task, "planning" if self.dry_run else "publishing")
        with repository_lock(self.registry):
            require_free_release_tags(self.registry, release.own_tags, entry.config_digest)
            manifest = self._existing_manifest(release)
            was_there = manifest is not None
            if not was_there:
                report.steps.append(f"push the image as {upload_tag(entry.config_digest[7:19])}")
                if not self.dry_run:
                    log = partial(self.progress.detail, task)
                    manifest = upload(
                        self.engine, self.registry, release.image, entry.config_digest, log
                    )

            signers: set[str] = set()
            if manifest:
                report.pinned = self._pinned(manifest)
                signers = self._record_start(entry, manifest, was_there)
                release = self._with_signed_tags(release, manifest, signers)
            self._undo_unless_certified(entry, manifest, signers)
            try:
                self._attach_evidence(release, manifest, report)
                self._set_tags(release, manifest, report)
                self._set_own_tags(release, manifest, report)
                if report.pinned and not self.dry_run:
                    store_publication(entry, report.pinned, report.tags, signers)
            finally:
                self._undo_unless_certified(entry, manifest, signers)
        return report

    def _pinned(self, manifest: Manifest) -> str:
        """Returns the reference by digest of a manifest in this repository."""
        return str(self.registry.reference.at(manifest.digest))

    def _existing_manifest(self, release: Publishable) -> Manifest | None:
        """Returns the image's manifest if the repository has the image already.

        Such an image is not pushed again, since another engine would give it another manifest.
        """
        digest = release.entry.config_digest
        tagged = self.registry.manifest(release.tags.immutable)
        if tagged is None or is_removed(tagged):
            return uploaded(self.registry, release.image, digest)
        if tagged.config_digest != digest:
            raise UnsatisfiableError(
                f"The immutable tag {release.tags.immutable} points to another image.",
                "Find out who moved it, and remove it from the registry.",
                "wrong-digest",
            )
        return tagged

    def _record_start(self, entry: Entry, manifest: Manifest, was_there: bool) -> set[str]:
        """Records on this host that the publication has begun. Returns all its signers' PEM keys.

        This comes before anything is signed, so that `withdraw` finds an interrupted publication.
        `was_there` says whether the repository had the image before this command.
        """
        pinned = self._pinned(manifest)
        previous = _stored_publication(entry, pinned)
        signers = {self.key.public.pem}
        finished_tags: tuple[str, ...] = ()
        if previous:
            signers.update(previous.public_keys)
        # If the image had to be pushed again, the registry lost it, and nobody withdrew it.
        if previous and previous.tags and was_there:
            if entry.arch in evidence_for(self.registry, manifest, parse_stored(signers)).valid:
                finished_tags = previous.tags
                if signers == set(previous.public_keys):
                    return signers  # the record is up to date
            elif entry.created < previous.created:
                raise UnsatisfiableError(
                    f"It was published as {pinned}, and somebody has withdrawn it since.",
                    "Ask them why. To publish it, certify it again.",
                    "not-certified",
                )
        if not self.dry_run:
            store_publication(entry, pinned, finished_tags, signers)
        return signers

    def _with_signed_tags(
        self, release: Publishable, manifest: Manifest, signers: set[str]
    ) -> Publishable:
        """Returns the release with the own tags that its certificate is to state."""
        keys = parse_stored(signers)
        own = tags_to_sign(self.registry, manifest, release.arch, release.own_tags, keys)
        return replace(release, tags=replace(release.tags, own=own))

    def _undo_unless_certified(
        self, entry: Entry, manifest: Manifest | None, signers: set[str]
    ) -> None:
        """Takes the publication back, and raises, if the image is no longer certified here.

        Another process may have failed or withdrawn the image since this command began.
        """
        if self.dry_run or manifest is None:
            return
        digest, arch = entry.config_digest, entry.arch
        current = read_ledger(digest).standing().get(digest, {}).get(arch)
        verdict = current.verdict if current else "unknown"
        if verdict == "certified":
            return
        keys = parse_stored(signers)
        steps = withdraw_from(self.registry, manifest, [arch], keys, read_ledger(), dry_run=False)
        list(steps)  # the generator does its work as it is read
        delete_publication(digest, arch, self._pinned(manifest))
        raise UnsatisfiableError(
            f"It became `{verdict}` on sm_{arch} while it was being "
            "published, so no certificate of it is left there.",
            "To publish it, certify it again.",
            "not-certified",
        )

    def _evidence_to_attach(self, release: Publishable) -> list[tuple[str, str, Any]]:
        """Returns a description, a predicate type and a predicate for the certificate and SBOM."""
        arch = release.entry.arch
        predicate = {**release.certificate, "tags": list(release.tags.all)}
        if release.tags.own:
            predicate["own_tags"] = [
                vars(own) | {"since": own.since.isoformat()} for own in release.tags.own
            ]
        evidence = [(f"the certificate for sm_{arch}", certificate_type(arch), predicate)]
        if sbom := sbom_of(self.engine, release.image, release.entry.name):
            evidence.append(("the SBOM", SBOM_TYPE, sbom))
        return evidence

    def _attach_evidence(
        self, release: Publishable, manifest: Manifest | None, report: Published
    ) -> None:
        """Signs and attaches the certificate and the SBOM, and removes their earlier versions."""
        evidence = self._evidence_to_attach(release)
        if manifest is None:
            report.steps += [f"attach {description}" for description, _, _ in evidence]
            return

        attachments = Attachments(self.registry, manifest)
        layouts = attachments.layouts()
        envelopes, missing = {}, {}
        for description, predicate_type, predicate in evidence:
            statement = Statement((manifest.digest,), predicate_type, predicate)
            envelope = sign_envelope(self.registry.reference.name, statement, self.key)
            envelopes[predicate_type] = envelope
            if not _is_in_every_layout(envelope, layouts):
                report.steps.append(f"attach {description}")
                missing[predicate_type] = envelope
        if self.dry_run:
            return

        if missing:
            self._attach_and_read_back(attachments, missing, report)
        if report.findings:  # the `.att` tag is immutable, and has only the earlier versions
            return
        for predicate_type, envelope in envelopes.items():
            self._remove_earlier_versions(attachments, envelope, predicate_type)

    def _attach_and_read_back(
        self, attachments: Attachments, envelopes: dict[str, Envelope], report: Published
    ) -> None:
        """Attaches envelopes, and raises HostError if the registry does not then list them."""
        refusal = attachments.attach(envelopes, self.key.public.hint)
        layouts = attachments.layouts()
        if refusal:
            del layouts["att"]
            message = (
                "The `.att` tag cannot take the new certificate, so cosign 2 does not see it. "
                f"{refusal}"
            )
            remedy = "Verify it with imagesmith or cosign 3."
            report.findings.append(Finding("tag-immutable", message, remedy))
        for envelope in envelopes.values():
            if not _is_in_every_layout(envelope, layouts):
                raise HostError(
                    "The registry does not give back what was just attached, so no tag was moved.",
                    "If another host is publishing this image, let it finish. Then publish again.",
                )

    def _remove_earlier_versions(
        self, attachments: Attachments, kept: Envelope, predicate_type: str
    ) -> None:
        """Removes every envelope of this type that this key has signed, except `kept`."""

        def is_earlier(envelope: Envelope) -> bool:
            """Returns whether `kept` replaces the envelope."""
            if envelope == kept:
                return False
            statement = verify_envelope(envelope, [self.key.public])
            return statement is not None and statement.predicate_type == predicate_type

        try:
            attachments.remove(is_earlier)
        except HostError as error:  # an earlier certificate is still true, and the newest counts
            self.progress.notice(f"An earlier certificate stays beside the new one: {error}")

    def _set_tags(self, release: Publishable, manifest: Manifest | None, report: Published) -> None:
        """Points the certified tags at the image, except for those that a better image has."""
        taken = set()
        for published in self.earlier:
            taken.update(published.tags)
        for tag in (release.tags.immutable, *release.tags.moving):
            if tag in taken:
                continue
            current = self.registry.manifest(tag)
            if current and manifest and current.digest == manifest.digest:
                report.tags.append(tag)
                continue
            is_moving = tag in release.tags.moving
            if current and is_moving and self._keeps_its_tag(current, tag, release.entry):
                continue
            self._put_tag(tag, manifest, bool(current), report)

    def _set_own_tags(
        self, release: Publishable, manifest: Manifest | None, report: Published
    ) -> None:
        """Points the team's tags at the image. Reports also those that it has from before."""
        # Another host may have taken a tag during the upload.
        require_free_release_tags(self.registry, release.own_tags, release.entry.config_digest)
        wanted = [own.tag for own in release.own_tags]
        signed = [own.tag for own in release.tags.own]
        for tag in dict.fromkeys(wanted + signed):
            current = holder_of(self.registry, tag)
            is_in_place = current and manifest and current.digest == manifest.digest
            is_planned = any(tag in published.tags for published in self.earlier)
            if is_in_place or (self.dry_run and is_planned and tag in wanted):
                report.tags.append(tag)
            elif tag in wanted:
                self._put_tag(tag, manifest, bool(current), report)

    def _put_tag(
        self, tag: str, manifest: Manifest | None, exists: bool, report: Published
    ) -> None:
        """Points one tag at the image, and reports the step or the registry's refusal."""
        try:
            if manifest and not self.dry_run:
                self.registry.put_manifest(tag, manifest)
        except ImmutableTagError as error:
            message = f"The tag {tag} cannot move, and still points to another image. {error}"
            remedy = f"Use {report.release.tags.immutable}, or `imagesmith pick --from`."
            report.findings.append(Finding("tag-immutable", message, remedy))
            return
        report.steps.append(f"{'move' if exists else 'add'} the tag {tag}")
        report.tags.append(tag)

    def _keeps_its_tag(self, holder: Manifest, tag: str, newcomer: Entry) -> bool:
        """Returns whether a moving tag stays with its `holder`, and does not go to `newcomer`.

        A moving tag does not go back to an older release, unless the holder has proved bad.
        """
        signed = evidence_for(self.registry, holder, [self.key.public]).valid.get(newcomer.arch)
        if signed is None or tag not in signed.tags.moving:
            return False
        if signed.entry.rank <= newcomer.rank:
            return False
        return not read_ledger(signed.entry.config_digest).overrules(signed.entry)


def _stored_publication(entry: Entry, pinned: str) -> Publication | None:
    """Returns this host's record of publishing the entry's image as `pinned`, if it has one."""
    digest = entry.config_digest
    for publication in read_ledger(digest).begun(digest, entry.arch):
        if publication.pinned == pinned:
            return publication
    return None


def _is_in_every_layout(envelope: Envelope, layouts: dict[str, list[Envelope]]) -> bool:
    return all(envelope in envelopes for envelopes in layouts.values())
