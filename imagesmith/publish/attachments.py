"""Reads and changes the envelopes attached to an image, in both layouts that cosign reads.

In the "bundle" layout, an envelope is in a Sigstore bundle that refers to the image's manifest.
In the "att" layout, an envelope is a layer of the image's `.att` tag.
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
    """Reads, adds and removes the signed envelopes that a registry holds for one manifest."""

    def __init__(self, registry: Registry, subject: Manifest) -> None:
        self._registry = registry
        self.subject = subject
        # This tag lists the bundles in a registry that has no referrers API.
        self._index_tag = subject.digest.replace(":", "-")
        self._att_tag = f"{self._index_tag}.att"
        self._parsed_blobs: dict[str, Any] = {}  # by digest

    def layouts(self) -> dict[str, list[Envelope]]:
        """Fetches the envelopes that are attached now, under the keys "bundle" and "att"."""
        att_layers = self._att_layers()
        in_bundles = list(self._bundles().values())
        in_att = []
        for layer in att_layers:
            if envelope := self._envelope_in(layer):
                in_att.append(envelope)
        return {"bundle": in_bundles, "att": in_att}

    def attach(self, envelopes: Mapping[str, Envelope], key_hint: str) -> ImmutableTagError | None:
        """Adds envelopes, which are keyed by predicate type, to each layout that lacks them.

        Each tag is written only once, since it may be immutable. If only the `.att` tag refuses
        the change, the error is returned and not raised.
        """
        present = self.layouts()
        index_entries, att_layers = [], []
        for predicate_type, envelope in envelopes.items():
            if envelope not in present["bundle"]:
                index_entries += self._put_bundle(envelope, predicate_type, key_hint)
            if envelope not in present["att"]:
                att_layers.append(self._put_att_layer(envelope, predicate_type))

        if index_entries:
            new_digests = {entry["digest"] for entry in index_entries}
            others = [
                entry for entry in self._index_entries() if entry["digest"] not in new_digests
            ]
            self._write_index(others + index_entries)
        if att_layers:
            try:
                self._write_att(self._att_layers() + att_layers)
            except ImmutableTagError as error:
                return error
        return None

    def remove(self, is_unwanted: Callable[[Envelope], bool]) -> None:
        """Removes the unwanted envelopes from both layouts. Raises HostError if any is left."""
        self._remove_from_att(is_unwanted)
        self._remove_bundles(is_unwanted)
        for envelopes in self.layouts().values():
            if any(map(is_unwanted, envelopes)):
                raise HostError(
                    f"{self._registry.reference.host} still lists a certificate that was to go.",
                    "Allow this account to delete manifests there, and run the command again.",
                )

    def _remove_from_att(self, is_unwanted: Callable[[Envelope], bool]) -> None:
        """Writes the `.att` tag again without the layers that hold unwanted envelopes."""
        layers = self._att_layers()
        kept = []
        for layer in layers:
            envelope = self._envelope_in(layer)
            if not (envelope and is_unwanted(envelope)):
                kept.append(layer)
        if kept != layers:
            self._overwrite_tag(self._att_tag, partial(self._write_att, kept))

    def _remove_bundles(self, is_unwanted: Callable[[Envelope], bool]) -> None:
        """Takes the bundles with unwanted envelopes out of the index, and deletes them."""
        unwanted = [digest for digest, envelope in self._bundles().items() if is_unwanted(envelope)]
        entries = self._index_entries()
        kept = [entry for entry in entries if entry["digest"] not in unwanted]
        if kept != entries:
            self._overwrite_tag(self._index_tag, partial(self._write_index, kept))
        for digest in unwanted:
            self._registry.delete(digest)

    def _overwrite_tag(self, tag: str, write: Callable[[], None]) -> None:
        """Calls `write`. If the tag is immutable, deletes the tag's manifest and tries again."""
        try:
            write()
        except ImmutableTagError:
            current = self._registry.manifest(tag)
            if not (current and self._registry.delete(current.digest)):
                raise
            write()

    def _put_att_layer(self, envelope: Envelope, predicate_type: str) -> dict[str, Any]:
        """Uploads an envelope, and returns the layer for it in the manifest of the `.att` tag."""
        layer = self._registry.put_blob(as_bytes(envelope), DSSE)
        annotations = {"dev.cosignproject.cosign/signature": "", "predicateType": predicate_type}
        return layer | {"annotations": annotations}

    def _put_bundle(self, envelope: Envelope, predicate_type: str, key_hint: str) -> list[Any]:
        """Uploads an envelope as a Sigstore bundle, and returns the entries to add to the index.

        The list is empty if the registry has the referrers API, and so lists the bundle itself.
        """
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
        manifest = _make_manifest(
            MANIFEST, config=config, layers=layers, subject=self.subject.descriptor, **listing
        )
        is_listed = self._registry.put_manifest(manifest.digest, manifest)
        if is_listed:
            return []
        return [manifest.descriptor | listing]

    def _bundles(self) -> dict[str, Envelope]:
        """Fetches the envelope of each attached bundle, by the digest of the bundle's manifest.

        Every listed manifest is read, since cosign's own entries state the wrong artifact type.
        """
        entries = list(self._registry.referrers(self.subject.digest) or ())
        entries += self._index_entries()
        envelopes = {}
        for digest in dict.fromkeys(str(entry["digest"]) for entry in entries):
            manifest = self._registry.listed_manifest(digest)
            for layer in _list_in(manifest, "layers"):
                if envelope := self._envelope_in(layer):
                    envelopes[digest] = envelope
        return envelopes

    def _envelope_in(self, layer: Any) -> Envelope | None:
        """Fetches the envelope in a layer of either layout. Returns None for any other layer."""
        media_type, digest = layer.get("mediaType"), layer["digest"]
        if media_type not in (BUNDLE, DSSE):
            return None
        if digest not in self._parsed_blobs:
            try:
                self._parsed_blobs[digest] = json.loads(self._registry.small_blob(digest) or "{}")
            except ValueError:  # a damaged attachment must not hide the others
                return None
        content = self._parsed_blobs[digest]
        if media_type == BUNDLE and isinstance(content, dict):
            content = content.get("dsseEnvelope")
        return content if isinstance(content, dict) else None

    def _index_entries(self) -> list[Any]:
        """Fetches the entries of the index tag, which stands in for the referrers API."""
        return _list_in(self._registry.manifest(self._index_tag), "manifests")

    def _att_layers(self) -> list[Any]:
        """Fetches the layers of the `.att` tag, without the empty layer of a removed tag."""
        layers = _list_in(self._registry.manifest(self._att_tag), "layers")
        return [layer for layer in layers if layer.get("mediaType") != EMPTY]

    def _write_index(self, entries: list[Any]) -> None:
        """Makes the index tag list `entries`. Raises HostError if the tag holds something else."""
        current = self._registry.manifest(self._index_tag)
        if current and "manifests" not in current.document:
            raise HostError(
                f"The tag {self._index_tag} is for the list of what is attached to the image, "
                f"but in {self._registry.reference.name} it holds something else.",
                "Remove that tag, and run the command again.",
            )
        self._registry.put_manifest(self._index_tag, _make_manifest(INDEX, manifests=entries))

    def _write_att(self, layers: list[Any]) -> None:
        """Makes the `.att` tag hold `layers`, or removes the tag if there are none."""
        if not layers:
            self._registry.remove_tag(self._att_tag)
            return
        rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
        settings = {"architecture": "", "os": "", "config": {}, "rootfs": rootfs}
        config = self._registry.put_blob(as_bytes(settings), CONFIG)
        manifest = _make_manifest(MANIFEST, config=config, layers=layers)
        self._registry.put_manifest(self._att_tag, manifest)


def _list_in(manifest: Manifest | None, key: str) -> list[Any]:
    """Returns the list under a key of a manifest, or an empty list if either is missing."""
    if manifest is None:
        return []
    return list(manifest.document.get(key) or ())


def _make_manifest(media_type: str, **fields: Any) -> Manifest:
    """Makes an OCI manifest or index with these fields."""
    return Manifest(as_bytes({"schemaVersion": 2, "mediaType": media_type, **fields}), media_type)
