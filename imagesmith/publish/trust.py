"""From the names of keys and registries to certificates whose signatures verify."""

import os
from collections.abc import Collection, Sequence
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
from imagesmith.store.ledger import Ledger


class Trust:
    def __init__(
        self, progress: Progress, key: Sequence[str] | None, sources: Sequence[str] = ()
    ) -> None:
        self._progress, self._key, self._sources = progress, key, sources
        self.unverified: dict[str, Finding] = {}  # by reference
        self._unreachable: dict[str, Finding] = {}  # by repository, so that each is tried once

    @cached_property
    def network(self) -> Network:
        return Network.from_host(indexes=False)

    @cached_property
    def keys(self) -> list[PublicKey]:
        """Those that are named, or else the one that `keygen` made here."""
        own = keys.own_key().with_suffix(".pub")
        named = self._key or list(filter(None, [os.environ.get("IMAGESMITH_PUBLIC_KEY")]))
        if not named and not own.exists():
            raise InputError(
                "No key is given, and nothing from a registry is trusted without one.",
                "Give the publisher's public key with --key.",
            )
        return [keys.read_public(source) for source in named or [str(own)]]

    @cached_property
    def repositories(self) -> list[Reference]:
        return [Reference.of_repository("--from", text) for text in self._sources]

    def survey(self, ledger: Ledger, archs: Collection[int] = ()) -> list[SignedCertificate]:
        """The ledger learns which of its publications are no longer there."""
        found = []
        for repository in self.repositories:
            trusted = self.keys
            with opened(repository, self.network) as registry:
                signed, refused = survey(registry, trusted, archs)
                if not (signed or refused or registry.tags()):
                    self._progress.notice(f"{repository.name} holds no images.")
            found += signed
            self.unverified |= {str(repository.at(tag)): why for tag, why in refused.items()}
            if refused:
                self._progress.notice(
                    f"{len(refused)} of the tags in {repository.name} did not verify."
                )
        names = [repository.name for repository in self.repositories]
        ledger.mark_removed([signed.entry for signed in found], names, archs)
        return found

    def keys_for(self, pinned: str, ledger: Ledger) -> list[PublicKey]:
        """Those that this host published it with, and any that are named."""
        own = {pem for p in ledger.publications if p.pinned == pinned for pem in p.public_keys}
        parsed = [keys.parse_public(pem.encode(), "A stored key") for pem in own]
        return parsed + (self.keys if self._key or not own else [])

    def confirm(self, pinned: str, archs: Sequence[int], ledger: Ledger) -> Finding | None:
        """What stands against an image that this host has published, if anything does now."""
        name = pinned.partition("@")[0]
        if name in self._unreachable:
            return self._unreachable[name]
        try:
            reference = Reference.parse(pinned)
            trusted = self.keys_for(pinned, ledger)
            with opened(reference, self.network) as registry:
                if (manifest := registry.manifest(reference.version)) is None:
                    raise registry.missing()
                found = evidence_for(registry, manifest, trusted)
        except ImagesmithError as error:
            if isinstance(error, HostError):
                self._unreachable[name] = error.finding
            return error.finding
        message = f"Its certificate is gone from {name}."
        gone = Finding("no-certificate", message, "Ask who withdrew it, and why.")
        return None if set(archs) <= set(found.valid) else gone
