"""Adds a few files to an image that is finished."""

import io
import json
import tarfile

from imagesmith.builder.layered.changes import Changes
from imagesmith.builder.layered.image_config import ImageConfig
from imagesmith.builder.layered.layer import files_of
from imagesmith.builder.steps import SetLabels
from imagesmith.oci.stored_image import StoredImage


def with_archive(image: StoredImage, archive: bytes, labels: dict[str, str]) -> StoredImage:
    """`archive` is a tar of plain files and folders."""
    changes = Changes(files_of(image.layers))
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as source:
        for member in source:
            if file := source.extractfile(member):
                changes.write(member.name, file.read(), member.mode)
            else:
                changes.folder(member.name, mode=member.mode)
    layers = (*image.layers, *filter(None, [changes.take_layer("compiled kernels")]))
    config = ImageConfig(json.loads(image.config), "")
    config.apply(SetLabels(labels))
    return StoredImage(config.as_bytes(layers), layers)
