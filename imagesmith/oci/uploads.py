"""Pushes the images that imagesmith writes itself to a registry, with no engine."""

import gzip
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial

from imagesmith._util.jobs import Jobs
from imagesmith._util.meter import Meter
from imagesmith._util.network import Network
from imagesmith._util.threads import results_of
from imagesmith._util.worker_processes import processor_count
from imagesmith.oci.archive import as_archive
from imagesmith.oci.manifest import CONFIG, GZIP_LAYER, MANIFEST
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Manifest, Registry, as_bytes, digest_of, opened
from imagesmith.oci.stored_image import Layer, StoredImage

FILES_FOLDER = "/files"  # in an image that `push_files` makes
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 4, 10


class Uploads:
    """Sends the blobs of stored images to one repository, several at a time and each once."""

    def __init__(self, registry: Registry, report: Callable[[str], None]) -> None:
        self.registry = registry
        self._jobs = Jobs(min(max(processor_count(), _FEWEST_AT_ONCE), _MOST_AT_ONCE))
        self._meter = Meter("pushing", report)

    def close(self) -> None:
        """Stops the uploads that are still running."""
        self._jobs.close()

    def start(self, layer: Layer) -> Future[None]:
        """Starts to upload a layer in the background, unless that has been started before."""
        return self._jobs.start(layer.digest, partial(self._send, layer))

    def push(self, image: StoredImage, tag: str) -> None:
        """Uploads the image's layers and config, and then points `tag` to the image."""
        results_of([self.start(layer) for layer in image.layers])
        self.registry.put_blob(image.config, CONFIG)
        tagged = self.registry.manifest(tag)
        if tagged is None or tagged.digest != image.manifest.digest:
            self.registry.put_manifest(tag, image.manifest)

    def _send(self, layer: Layer) -> None:
        """Uploads one layer, and reports the progress."""

        def chunks() -> Iterator[bytes]:
            self._meter.expect(layer.size)
            for chunk in blob_of(layer, self.registry.transport.network):
                self._jobs.require_open()
                yield chunk
                self._meter.advance(layer.name, len(chunk))

        source = self._repository_to_mount_from(layer)
        self.registry.upload(layer.digest, layer.size, chunks, mount_from=source)

    def _repository_to_mount_from(self, layer: Layer) -> str | None:
        """Returns the repository of this same registry that has the layer, if one is known."""
        if not layer.repository:
            return None
        source = Reference.parse(layer.repository)
        return source.repository if source.host == self.registry.reference.host else None


def blob_of(layer: Layer, network: Network) -> Iterator[bytes]:
    """Yields a layer's compressed bytes, from the cache or else from the layer's repository."""
    if layer.repository is None:
        yield from layer.chunks()
        return
    with opened(Reference.parse(layer.repository), network) as registry:
        yield from registry.blob(layer.digest)


def push_files(files: Mapping[str, bytes], platform: str, repository: str, network: Network) -> str:
    """Pushes an image of one layer that has only these files, below FILES_FOLDER.

    Returns the image's name, pinned by digest.
    """
    layer = as_archive({f"{FILES_FOLDER}/{name}": data for name, data in files.items()})
    system, _, architecture = platform.partition("/")
    rootfs = {"type": "layers", "diff_ids": [digest_of(layer)]}
    config = {
        "os": system,
        "architecture": architecture,
        "config": {"User": "65534"},
        "rootfs": rootfs,
    }
    with opened(Reference.parse(repository), network, pushes=True) as registry:
        document = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": registry.put_blob(as_bytes(config), CONFIG),
            "layers": [registry.put_blob(gzip.compress(layer, 6, mtime=0), GZIP_LAYER)],
        }
        manifest = Manifest(as_bytes(document), MANIFEST)
        if registry.manifest(manifest.digest) is None:
            registry.put_manifest(f"files-{manifest.digest[7:19]}", manifest)
        return str(registry.reference.at(manifest.digest))
