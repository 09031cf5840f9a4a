"""Converts a stored image to the forms that engines load."""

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
    """A stored image on its way into an engine, which may have its lowest layers already."""

    image: StoredImage
    tag: str
    held: int  # how many of its lowest layers the engine has
    are_ours: bool  # whether those layers came from imagesmith, so that their blobs are the same
    meter: Meter

    def as_saved(self) -> Iterator[bytes]:
        """Returns the chunks of a `docker save` archive, without the layers that Docker has.

        The layers are not compressed, because Docker is slow to decompress them.
        """
        return as_tar(self._saved_files())

    def _saved_files(self) -> Iterator[File]:
        """Yields the files of the archive that `as_saved` returns."""
        layers = self.image.layers
        names = [f"{layer.diff_id[7:]}.tar" for layer in layers]
        manifest = [{"Config": "config.json", "RepoTags": [self.tag], "Layers": names}]
        yield _file_of("config.json", self.image.config)
        yield _file_of("manifest.json", json.dumps(manifest).encode())
        to_send = dict(zip(names[self.held :], layers[self.held :], strict=True))
        self.meter.expect(sum(layer.tar_size for layer in to_send.values()))
        for name, layer in to_send.items():
            yield name, layer.tar_size, self._metered(layer, layer.tar_chunks())

    def for_containerd(self) -> Iterator[bytes]:
        """Returns the chunks of an OCI archive, for a Docker with the containerd image store.

        That store has the blobs of a base that it pulled. A layer that it built itself may be
        compressed in another way, and so is sent again.
        """
        skipped_count = self.held if self.are_ours else 0
        to_send = [layer for layer in self.image.layers[skipped_count:] if layer.pieces]
        name = {"io.containerd.image.name": f"docker.io/library/{self.tag}"}
        return as_tar(self._oci_layout(self.image.manifest, name, to_send))

    def for_podman(self) -> Iterator[File]:
        """Returns the files of an OCI folder for Podman, without the layers that Podman has.

        Podman finds such a layer by the digest of its uncompressed tar, and then opens no file.
        """
        descriptors = []
        for layer in self.image.layers[: self.held]:
            descriptors.append({"mediaType": TAR_LAYER, "digest": layer.diff_id, "size": 0})
        to_send = self.image.layers[self.held :]
        descriptors += [layer.descriptor for layer in to_send]
        return self._oci_layout(self.image.manifest_with(descriptors), {}, to_send)

    def _oci_layout(
        self, manifest: Manifest, annotations: dict[str, str], layers: Iterable[Layer]
    ) -> Iterator[File]:
        """Yields the files of an OCI image layout with the manifest, the config and `layers`."""
        yield from layout_files(manifest, annotations)
        yield _file_of(blob_path(self.image.config_digest), self.image.config)
        to_send = {layer.digest: layer for layer in layers}
        self.meter.expect(sum(layer.size for layer in to_send.values()))
        for digest, layer in to_send.items():
            yield blob_path(digest), layer.size, self._metered(layer, layer.chunks())

    def _metered(self, layer: Layer, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yields the layer's chunks, and counts their bytes on the progress meter."""
        for chunk in chunks:
            self.meter.advance(layer.name, len(chunk))
            yield chunk


def layout_files(manifest: Manifest, annotations: dict[str, str]) -> Iterator[File]:
    """Yields the files with which an OCI image layout names one manifest, and that manifest."""
    entry = manifest.descriptor | {"annotations": annotations}
    index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": [entry]}
    yield _file_of("oci-layout", as_bytes({"imageLayoutVersion": "1.0.0"}))
    yield _file_of("index.json", as_bytes(index))
    yield _file_of(blob_path(manifest.digest), manifest.data)


def as_tar(files: Iterable[File]) -> Iterator[bytes]:
    """Yields a tar archive of the files, in chunks."""
    for name, size, chunks in files:
        info = tarfile.TarInfo(name)
        info.size = size
        yield info.tobuf()
        yield from chunks
        if padding := -size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield END_OF_TAR


def _file_of(name: str, data: bytes) -> File:
    """Returns a `File` with this name and content."""
    return name, len(data), [data]


def blob_path(digest: str) -> str:
    """Returns the path of a blob in an OCI image layout."""
    return "blobs/" + digest.replace(":", "/")
