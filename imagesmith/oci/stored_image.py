"""An image whose layers imagesmith wrote itself, and keeps in its cache."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from imagesmith.oci import pieces
from imagesmith.oci.image import Image
from imagesmith.oci.manifest import CONFIG, DOCKER_TYPES, MANIFEST, ZSTD_LAYER
from imagesmith.oci.pieces import Piece
from imagesmith.oci.registry import Manifest, as_bytes, digest_of


@dataclass(frozen=True)
class Layer:
    """A layer of a stored image. Its blob is in the cache as pieces, or else in `repository`."""

    name: str  # shown in progress reports
    digest: str
    size: int
    diff_id: str  # the digest of the uncompressed tar
    pieces: tuple[Piece, ...] = ()
    repository: str | None = None  # where a base's layer lies, if it has no pieces here
    media_type: str = ZSTD_LAYER

    @classmethod
    def from_json(cls, fields: Any) -> "Layer":
        """Returns the layer whose fields were stored as JSON."""
        layer_pieces = tuple(Piece(**piece_fields) for piece_fields in fields["pieces"])
        return cls(**fields | {"pieces": layer_pieces})

    @property
    def descriptor(self) -> dict[str, Any]:
        """Returns the layer's entry for a manifest."""
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}

    @property
    def tar_size(self) -> int:
        """Returns the size of the layer's pieces once they are decompressed."""
        return sum(piece.tar_size for piece in self.pieces)

    def is_whole(self) -> bool:
        """Returns True if the cache still has every piece of the layer."""
        return all(piece.exists() for piece in self.pieces)

    def chunks(self) -> Iterator[bytes]:
        """Yields the bytes of the layer's compressed blob."""
        for piece in self.pieces:
            yield from piece.chunks()

    def tar_chunks(self) -> Iterator[bytes]:
        """Yields the bytes of the layer's uncompressed tar archive."""
        for piece in self.pieces:
            yield from piece.tar_chunks(self.media_type)


@dataclass(frozen=True)
class StoredImage:
    """An image in imagesmith's cache: its OCI config and its layers."""

    config: bytes
    layers: tuple[Layer, ...]

    @cached_property
    def config_digest(self) -> str:
        return digest_of(self.config)

    @cached_property
    def manifest(self) -> Manifest:
        return self.manifest_with([layer.descriptor for layer in self.layers])

    def manifest_with(self, descriptors: list[dict[str, Any]]) -> Manifest:
        """Returns a manifest of this image's config, with `descriptors` as its layers.

        An image with a health check gets Docker's media types, or Podman would ignore the check.
        """
        config = {"mediaType": CONFIG, "digest": self.config_digest, "size": len(self.config)}
        media_type = MANIFEST
        has_docker_types = all(layer["mediaType"] in DOCKER_TYPES for layer in descriptors)
        if self.image.healthcheck and has_docker_types:
            media_type = DOCKER_TYPES[MANIFEST]
            config, *descriptors = map(_with_docker_type, [config, *descriptors])
        fields = {"schemaVersion": 2, "mediaType": media_type, "config": config}
        return Manifest(as_bytes(fields | {"layers": descriptors}), media_type)

    @property
    def image(self) -> Image:
        """Returns the read-only view of this image, with its config digest as its id."""
        places = [layer.digest for layer in self.layers]
        return replace(Image.from_config(json.loads(self.config), places), id=self.config_digest)

    def save(self, key: str | None = None) -> None:
        """Records the image in the cache under `key`, or else under its config digest."""
        fields = {"config": self.config.decode(), "layers": list(map(asdict, self.layers))}
        pieces.remember(pieces.key_of("image", key or self.config_digest), fields)


def _with_docker_type(descriptor: dict[str, Any]) -> dict[str, Any]:
    """Returns a manifest's entry with Docker's name for its media type."""
    return descriptor | {"mediaType": DOCKER_TYPES[descriptor["mediaType"]]}


def stored_image(key: str) -> StoredImage | None:
    """Returns the image that was saved under `key`, which is a config digest or an engine's id.

    Returns None if there is no such image, or if the cache has lost a part of it.
    """
    fields = pieces.recall(pieces.key_of("image", key))
    if fields is None:
        return None
    layers = tuple(map(Layer.from_json, fields["layers"]))
    if not all(layer.is_whole() for layer in layers):
        return None
    return StoredImage(fields["config"].encode(), layers)
