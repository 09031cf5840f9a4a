"""An image whose layers imagesmith wrote itself, and keeps in its cache."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from isal import igzip, isal_zlib

from imagesmith._util.streams import ChunkReader
from imagesmith.oci import pieces
from imagesmith.oci.image import Image
from imagesmith.oci.manifest import CONFIG, GZIP_LAYER, MANIFEST
from imagesmith.oci.pieces import CHUNK, Piece
from imagesmith.oci.registry import Manifest, as_bytes, digest_of

BAD_GZIP: tuple[Any, ...] = (igzip.BadGzipFile, isal_zlib.error, EOFError)


@dataclass(frozen=True)
class Layer:
    name: str  # for people
    digest: str
    size: int
    diff_id: str
    pieces: tuple[Piece, ...] = ()
    repository: str | None = None  # that has it, for a base's layer with no pieces here
    media_type: str = GZIP_LAYER

    @classmethod
    def from_json(cls, fields: Any) -> "Layer":
        return cls(**fields | {"pieces": tuple(Piece(**each) for each in fields["pieces"])})

    @property
    def descriptor(self) -> dict[str, Any]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}

    @property
    def tar_size(self) -> int:
        return sum(piece.tar_size for piece in self.pieces)

    def is_whole(self) -> bool:
        return all(piece.exists() for piece in self.pieces)

    def chunks(self) -> Iterator[bytes]:
        for piece in self.pieces:
            yield from piece.chunks()

    def tar_chunks(self) -> Iterator[bytes]:
        for piece in self.pieces:
            yield from inflated(piece.chunks())


def inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    with igzip.IGzipFile(fileobj=ChunkReader(chunks), mode="rb") as file:  # type: ignore[no-untyped-call]
        while chunk := file.read(CHUNK):
            yield chunk


@dataclass(frozen=True)
class StoredImage:
    config: bytes
    layers: tuple[Layer, ...]

    @cached_property
    def config_digest(self) -> str:
        return digest_of(self.config)

    @cached_property
    def manifest(self) -> Manifest:
        return self.manifest_with([layer.descriptor for layer in self.layers])

    def manifest_with(self, descriptors: list[dict[str, Any]]) -> Manifest:
        config = {"mediaType": CONFIG, "digest": self.config_digest, "size": len(self.config)}
        fields = {"schemaVersion": 2, "mediaType": MANIFEST, "config": config}
        return Manifest(as_bytes(fields | {"layers": descriptors}), MANIFEST)

    @property
    def image(self) -> Image:
        places = [layer.digest for layer in self.layers]
        return replace(Image.from_config(json.loads(self.config), places), id=self.config_digest)

    def save(self, key: str | None = None) -> None:
        fields = {"config": self.config.decode(), "layers": list(map(asdict, self.layers))}
        pieces.remember(pieces.key_of("image", key or self.config_digest), fields)


def stored_image(key: str) -> StoredImage | None:
    """`key` is a config digest, or an id. None also if the cache has lost a part of the image."""
    fields = pieces.recall(pieces.key_of("image", key))
    if fields is None:
        return None
    found = StoredImage(fields["config"].encode(), tuple(map(Layer.from_json, fields["layers"])))
    return found if all(layer.is_whole() for layer in found.layers) else None
