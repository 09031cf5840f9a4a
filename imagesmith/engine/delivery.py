"""A stored image in the forms that engines load."""

import json
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from imagesmith._util.meter import Meter
from imagesmith.oci.manifest import INDEX, TAR_LAYER
from imagesmith.oci.registry import Manifest, as_bytes
from imagesmith.oci.stored_image import Layer, StoredImage
from imagesmith.oci.tar_writer import END_OF_TAR

File = tuple[str, int, Iterable[bytes]]  # its name, size and content


@dataclass(frozen=True)
class Delivery:
    image: StoredImage
    tag: str
    held: int  # how many of its lowest layers the engine has
    are_ours: bool  # whether it got those from imagesmith, and so has the same blobs of them
    meter: Meter

    def as_saved(self) -> Iterator[bytes]:
        """As from `docker save`. Docker reads no layer that it has, and inflates slowly."""
        return _as_tar(self._saved_files())

    def _saved_files(self) -> Iterator[File]:
        layers = self.image.layers
        names = [f"{layer.diff_id[7:]}.tar" for layer in layers]
        listed = [{"Config": "config.json", "RepoTags": [self.tag], "Layers": names}]
        yield _small("config.json", self.image.config)
        yield _small("manifest.json", json.dumps(listed).encode())
        sent = dict(zip(names[self.held :], layers[self.held :], strict=True))
        self.meter.expect(sum(layer.tar_size for layer in sent.values()))
        for name, layer in sent.items():
            yield name, layer.tar_size, self._metered(layer, layer.tar_chunks())

    def for_containerd(self) -> Iterator[bytes]:
        """It has the blobs of a base that it pulled. One that it built may be compressed anew."""
        layers = self.image.layers[self.held if self.are_ours else 0 :]
        name = {"io.containerd.image.name": f"docker.io/library/{self.tag}"}
        sent = [each for each in layers if each.pieces]
        return _as_tar(self._layout(self.image.manifest, name, sent))

    def for_podman(self) -> Iterator[File]:
        """It finds a layer that it has by the digest of its tar, and then opens no file."""
        held, sent = self.image.layers[: self.held], self.image.layers[self.held :]
        known = [{"mediaType": TAR_LAYER, "digest": each.diff_id, "size": 0} for each in held]
        manifest = self.image.manifest_with([*known, *(each.descriptor for each in sent)])
        return self._layout(manifest, {}, sent)

    def _layout(
        self, manifest: Manifest, annotations: dict[str, str], layers: Iterable[Layer]
    ) -> Iterator[File]:
        listed = [manifest.descriptor | {"annotations": annotations}]
        index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": listed}
        yield _small("oci-layout", as_bytes({"imageLayoutVersion": "1.0.0"}))
        yield _small("index.json", as_bytes(index))
        yield _small(_blob(manifest.digest), manifest.data)
        yield _small(_blob(self.image.config_digest), self.image.config)
        sent = {layer.digest: layer for layer in layers}
        self.meter.expect(sum(layer.size for layer in sent.values()))
        for digest, layer in sent.items():
            yield _blob(digest), layer.size, self._metered(layer, layer.chunks())

    def _metered(self, layer: Layer, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.meter.advance(layer.name, len(chunk))
            yield chunk


def _as_tar(files: Iterable[File]) -> Iterator[bytes]:
    for name, size, chunks in files:
        info = tarfile.TarInfo(name)
        info.size = size
        yield info.tobuf()
        yield from chunks
        if padding := -size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield END_OF_TAR


def _small(name: str, data: bytes) -> File:
    return name, len(data), [data]


def _blob(digest: str) -> str:
    return "blobs/" + digest.replace(":", "/")
