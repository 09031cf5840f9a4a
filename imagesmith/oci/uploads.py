"""Sends a stored image's blobs to a repository, several at a time and each once."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial

from imagesmith._util.jobs import Jobs
from imagesmith._util.meter import Meter
from imagesmith._util.network import Network
from imagesmith.oci.manifest import CONFIG
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry, opened
from imagesmith.oci.stored_image import Layer, StoredImage

_AT_ONCE = 4


class Uploads:
    def __init__(self, registry: Registry, report: Callable[[str], None]) -> None:
        self.registry = registry
        self._jobs, self._meter = Jobs(_AT_ONCE), Meter("pushing", report)

    def close(self) -> None:
        self._jobs.close()

    def start(self, layer: Layer) -> Future[None]:
        return self._jobs.start(layer.digest, partial(self._send, layer))

    def push(self, image: StoredImage, tag: str) -> None:
        for upload in list(map(self.start, image.layers)):
            upload.result()
        self.registry.put_blob(image.config, CONFIG)
        held = self.registry.manifest(tag)
        if held is None or held.digest != image.manifest.digest:
            self.registry.put_manifest(tag, image.manifest)

    def _send(self, layer: Layer) -> None:
        def chunks() -> Iterator[bytes]:
            self._meter.expect(layer.size)
            for chunk in blob_of(layer, self.registry.transport.network):
                self._jobs.require_open()
                yield chunk
                self._meter.advance(layer.name, len(chunk))

        home = Reference.parse(layer.repository) if layer.repository else None
        is_near = home and home.host == self.registry.reference.host
        source = home.repository if home and is_near else None
        self.registry.upload(layer.digest, layer.size, chunks, mount_from=source)


def blob_of(layer: Layer, network: Network) -> Iterator[bytes]:
    if layer.repository is None:
        yield from layer.chunks()
        return
    with opened(Reference.parse(layer.repository), network) as registry:
        yield from registry.blob(layer.digest)
