"""Fetches certificates from the registries that the user names, and checks their signatures."""

import os
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from imagesmith._util.network import Network
from imagesmith.model.errors import HostError, ImagesmithError, InputError
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Progress
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import opened
from imagesmith.publish import keys
from imagesmith.publish.evidence import SignedCertificate, evidence_for, survey
from imagesmith.publish.keys import PublicKey
from imagesmith.publish.own_tags import holder_of
from imagesmith.store.ledger import Ledger


class Trust:
    """Holds the public keys that the user trusts, and the repositories to take images from."""

    def __init__(
        self, progress: Progress, key: Sequence[str] | None, sources: Sequence[str] = ()
    ) -> None:
        """Takes the values of --key and --from. No key is read until it is needed."""
        self._progress = progress
        self._named_keys = key
        self._sources = sources
        self.unverified: dict[str, Finding] = {}  # why a tag did not verify, by its reference
        self._unreachable: dict[str, Finding] = {}  # by repository, so that each is tried once
        self._own_tags: dict[str, dict[str, None]] = {}  # that were seen signed, by pinned image

    @cached_property
    def network(self) -> Network:
        """Returns this host's proxies and CAs, for reaching registries."""
        return Network.from_host(indexes=False)

    @cached_property
    def keys(self) -> list[PublicKey]:
        """Reads the trusted keys: from --key, else IMAGESMITH_PUBLIC_KEY, else the state folder."""
        if self._named_keys:
            return [keys.read_public(source) for source in self._named_keys]
        if source := os.environ.get("IMAGESMITH_PUBLIC_KEY"):
            return [keys.read_public(source)]
        default_key = keys.own_key().with_suffix(".pub")
        if not default_key.exists():
            raise InputError(
                "No key is given, and nothing from a registry is trusted without one.",
                "Give the publisher's public key with --key.",
            )
        return [keys.read_public(str(default_key))]

    @cached_property
    def repositories(self) -> list[Reference]:
        """Returns the repositories that --from names."""
        return [Reference.of_repository("--from", text) for text in self._sources]

    def survey(self, ledger: Ledger, archs: Collection[int] = ()) -> list[SignedCertificate]:
        """Returns the good certificates in all the repositories, for `archs` or for any arch.

        It also marks in `ledger` the publications of this host that are no longer there.
        """
        certificates = []
        for repository in self.repositories:
            certificates += self._survey_repository(repository, archs)
        names = [repository.name for repository in self.repositories]
        ledger.mark_removed([signed.entry for signed in certificates], names, archs)
        return certificates

    def _survey_repository(
        self, repository: Reference, archs: Collection[int]
    ) -> list[SignedCertificate]:
        """Returns one repository's good certificates, and adds its other tags to `unverified`."""
        trusted_keys = self.keys  # a missing key is reported before the registry is asked
        with opened(repository, self.network) as registry:
            certificates, unverified = survey(registry, trusted_keys, archs)
            if not (certificates or unverified or registry.tags()):
                self._progress.notice(f"{repository.name} holds no images.")
        self._note_own_tags(certificates)
        for tag, reason in unverified.items():
            self.unverified[str(repository.at(tag))] = reason
        if unverified:
            message = f"{len(unverified)} of the tags in {repository.name} did not verify."
            self._progress.notice(message)
        return certificates

    def keys_for(self, pinned: str, ledger: Ledger) -> list[PublicKey]:
        """Returns the keys for checking one image: the keys that this host published it with.

        The trusted keys are added if --key names any, or if this host did not publish the image.
        """
        signers: set[str] = set()
        for publication in ledger.publications:
            if publication.pinned == pinned:
                signers.update(publication.public_keys)
        public_keys = keys.parse_stored(signers)
        if self._named_keys or not signers:
            public_keys += self.keys
        return public_keys

    def confirm(self, pinned: str, archs: Sequence[int], ledger: Ledger) -> Finding | None:
        """Checks that an image which this host published still has a certificate for every arch.

        Returns None if so. Otherwise it returns the reason, which may be an unreachable registry.
        """
        repository = pinned.partition("@")[0]
        if repository in self._unreachable:
            return self._unreachable[repository]
        try:
            reference = Reference.parse(pinned)
            trusted_keys = self.keys_for(pinned, ledger)
            with opened(reference, self.network) as registry:
                manifest = registry.manifest(reference.version)
                if manifest is None:
                    raise registry.missing()
                evidence = evidence_for(registry, manifest, trusted_keys)
        except ImagesmithError as error:
            if isinstance(error, HostError):
                self._unreachable[repository] = error.finding
            return error.finding
        self._note_own_tags(evidence.valid.values())
        if set(archs) <= set(evidence.valid):
            return None
        message = f"Its certificate is gone from {repository}."
        return Finding("no-certificate", message, "Ask who withdrew it, and why.")

    def own_tags_of(self, pinned: str) -> tuple[str, ...]:
        """Returns the team's signed tags that point to an image which was surveyed or confirmed."""
        signed_tags = self._own_tags.get(pinned)
        if not signed_tags:
            return ()
        reference = Reference.parse(pinned)
        tags = []
        with opened(reference, self.network) as registry:
            for tag in signed_tags:
                holder = holder_of(registry, tag)
                if holder and holder.digest == reference.version:
                    tags.append(tag)
        return tuple(tags)

    def _note_own_tags(self, certificates: Iterable[SignedCertificate]) -> None:
        """Remembers the team's tags that each certificate states, for `own_tags_of`."""
        for signed in certificates:
            image_tags = self._own_tags.setdefault(str(signed.entry.remote), {})
            image_tags |= dict.fromkeys(own.tag for own in signed.tags.own)
