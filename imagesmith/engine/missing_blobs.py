"""Fetches the blobs that Docker's containerd store leaves out of a pull.

That store skips a layer which it has unpacked before, even if it came in another compression. It
then runs the image, but can neither describe nor save it.
"""

from collections.abc import Iterator

from imagesmith._util.network import Network
from imagesmith.engine.delivery import as_tar, blob_path, layout_files
from imagesmith.model.platform import host_platform
from imagesmith.oci.image import Image
from imagesmith.oci.manifest import platform_digest
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import opened, well_formed


def archives_of_layers(image: Image, network: Network) -> Iterator[Iterator[bytes]]:
    """Yields an archive for `docker load` with each layer of a pulled image, lowest first.

    The skipped layers are the lowest ones, so the caller can stop once the image is whole.
    """
    reference = Reference.parse(image.digests[0])
    name = Reference.parse(image.tags[0]) if image.tags else reference
    annotations = {"io.containerd.image.name": str(name)}
    with opened(reference, network) as registry, well_formed(reference):
        top = registry.manifest(image.id)
        if top is None:
            raise registry.missing(image.id)
        manifest = top.document
        if "manifests" in manifest:
            digest = platform_digest(manifest["manifests"], str(host_platform()))
            manifest = registry.document(digest, True)
        for layer in manifest["layers"]:
            blob = blob_path(layer["digest"]), layer["size"], registry.blob(layer["digest"])
            yield as_tar([*layout_files(top, annotations), blob])
