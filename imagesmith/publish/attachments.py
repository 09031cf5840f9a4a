"""The envelopes attached to one manifest, in both layouts that cosign reads.

One is a Sigstore bundle that refers to the manifest. The other is a layer of its `.att` tag.
Whatever others have attached is left as it is.
"""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from imagesmith.model.errors import HostError
from imagesmith.oci.manifest import CONFIG, INDEX, MANIFEST
from imagesmith.oci.registry import EMPTY, ImmutableTagError, Manifest, Registry, as_bytes
from imagesmith.publish.envelope import Envelope

BUNDLE = "application/vnd.dev.sigstore.bundle.v0.3+json"
DSSE = "application/vnd.dsse.envelope.v1+json"


class Attachments:
    def __init__(self, registry: Registry, subject: Manifest) -> None:
        self._registry, self.subject = registry, subject
        self._index_tag = subject.digest.replace(":", "-")  # where the referrers API is lacking
        self._att_tag = f"{self._index_tag}.att"
        self._blobs: dict[str, Any] = {}

    def layouts(self) -> dict[str, list[Envelope]]:
        """As the registry has them now."""
        layers = map(self._envelope, self._att_layers())
        return {"bundle": list(self._bundles().values()), "att": list(filter(None, layers))}

    def attach(self, envelopes: Mapping[str, Envelope], key_hint: str) -> ImmutableTagError | None:
        """`envelopes` go by their types. Each tag is written once, as it may be immutable.

        If only the `.att` tag could not take them, it returns why.
        """
        present, unlisted, layers = self.layouts(), [], []
        for kind, envelope in envelopes.items():
            if envelope not in present["bundle"]:
                unlisted += self._put_bundle(envelope, kind, key_hint)
            if envelope not in present["att"]:
                notes = {"dev.cosignproject.cosign/signature": "", "predicateType": kind}
                layers.append(
                    self._registry.put_blob(as_bytes(envelope), DSSE) | {"annotations": notes}
                )
        if unlisted:
            new = {entry["digest"] for entry in unlisted}
            self._write_index([*(e for e in self._indexed() if e["digest"] not in new), *unlisted])
        try:
            if layers:
                self._write_att([*self._att_layers(), *layers])
        except ImmutableTagError as error:
            return error
        return None

    def remove(self, is_unwanted: Callable[[Envelope], bool]) -> None:
        layers = self._att_layers()
        kept = [e for e in layers if not ((found := self._envelope(e)) and is_unwanted(found))]
        if kept != layers:
            self._replace(self._att_tag, partial(self._write_att, kept))
        unwanted = [digest for digest, found in self._bundles().items() if is_unwanted(found)]
        listed = self._indexed()
        if (kept := [entry for entry in listed if entry["digest"] not in unwanted]) != listed:
            self._replace(self._index_tag, partial(self._write_index, kept))
        for digest in unwanted:
            self._registry.delete(digest)
        if any(is_unwanted(found) for layout in self.layouts().values() for found in layout):
            raise HostError(
                f"{self._registry.reference.host} still lists a certificate that was to go.",
                "Allow this account to delete manifests there, and run the command again.",
            )

    def _replace(self, tag: str, write: Callable[[], None]) -> None:
        """Where a tag cannot be overwritten, what it points to may still be deleted."""
        try:
            write()
        except ImmutableTagError:
            held = self._registry.manifest(tag)
            if not (held and self._registry.delete(held.digest)):
                raise
            write()

    def _put_bundle(self, envelope: Envelope, predicate_type: str, key_hint: str) -> list[Any]:
        """Returns its entry for the index, unless the registry lists it by itself."""
        material = {"publicKey": {"hint": key_hint}}
        bundle = {"mediaType": BUNDLE, "verificationMaterial": material, "dsseEnvelope": envelope}
        listing = {
            "artifactType": BUNDLE,
            "annotations": {
                "dev.sigstore.bundle.content": "dsse-envelope",
                "dev.sigstore.bundle.predicateType": predicate_type,
            },
        }
        config = self._registry.put_blob(b"{}", EMPTY)
        layers = [self._registry.put_blob(as_bytes(bundle), BUNDLE)]
        manifest = _manifest(
            MANIFEST, config=config, layers=layers, subject=self.subject.descriptor, **listing
        )
        is_listed = self._registry.put_manifest(manifest.digest, manifest)
        return [] if is_listed else [manifest.descriptor | listing]

    def _bundles(self) -> dict[str, Envelope]:
        """By the digest of their manifests. cosign's own entries misstate their type."""
        entries = [*(self._registry.referrers(self.subject.digest) or ()), *self._indexed()]
        found = {}
        for digest in dict.fromkeys(str(entry["digest"]) for entry in entries):
            manifest = self._registry.listed_manifest(digest)
            for layer in (manifest and manifest.document.get("layers")) or ():
                if envelope := self._envelope(layer):
                    found[digest] = envelope
        return found

    def _envelope(self, layer: Any) -> Envelope | None:
        kind, digest = layer.get("mediaType"), layer["digest"]
        if kind not in (BUNDLE, DSSE):
            return None
        if digest not in self._blobs:
            try:
                self._blobs[digest] = json.loads(self._registry.small_blob(digest) or "{}")
            except ValueError:  # one spoilt attachment does not hide the others
                return None
        found = self._blobs[digest]
        found = found.get("dsseEnvelope") if kind == BUNDLE and isinstance(found, dict) else found
        return found if isinstance(found, dict) else None

    def _indexed(self) -> list[Any]:
        index = self._registry.manifest(self._index_tag)
        return list((index and index.document.get("manifests")) or ())

    def _att_layers(self) -> list[Any]:
        manifest = self._registry.manifest(self._att_tag)
        layers = (manifest and manifest.document.get("layers")) or ()
        return [layer for layer in layers if layer.get("mediaType") != EMPTY]

    def _write_index(self, entries: list[Any]) -> None:
        held = self._registry.manifest(self._index_tag)
        if held and "manifests" not in held.document:
            raise HostError(
                f"The tag {self._index_tag} is for the list of what is attached to the image, "
                f"but in {self._registry.reference.name} it holds something else.",
                "Remove that tag, and run the command again.",
            )
        self._registry.put_manifest(self._index_tag, _manifest(INDEX, manifests=entries))

    def _write_att(self, layers: list[Any]) -> None:
        if not layers:
            return self._registry.remove_tag(self._att_tag)
        rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
        settings = {"architecture": "", "os": "", "config": {}, "rootfs": rootfs}
        config = self._registry.put_blob(as_bytes(settings), CONFIG)
        self._registry.put_manifest(
            self._att_tag, _manifest(MANIFEST, config=config, layers=layers)
        )


def _manifest(media_type: str, **fields: Any) -> Manifest:
    return Manifest(as_bytes({"schemaVersion": 2, "mediaType": media_type, **fields}), media_type)
