"""Puts a few files in a registry, as an image of one layer."""

import gzip
from collections.abc import Mapping

from imagesmith._util.network import Network
from imagesmith.oci.archive import as_archive
from imagesmith.oci.manifest import CONFIG, GZIP_LAYER, MANIFEST
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Manifest, as_bytes, digest_of, opened

FOLDER = "/files"


def push_files(files: Mapping[str, bytes], platform: str, repository: str, network: Network) -> str:
    """Returns the image, pinned by digest. It has the files below FOLDER."""
    layer = as_archive({f"{FOLDER}/{name}": data for name, data in files.items()})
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
