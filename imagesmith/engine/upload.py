"""Pushes an image to a registry, under a tag that does not mean that it is certified."""

from collections.abc import Callable
from contextlib import closing

from imagesmith.engine.interface import Engine
from imagesmith.engine.registry_access import access_to
from imagesmith.model.errors import HostError
from imagesmith.oci import config_digests
from imagesmith.oci.image import Image
from imagesmith.oci.manifest import MAX_NESTING, images_among, platform_of
from imagesmith.oci.registry import Manifest, Registry
from imagesmith.oci.secret_layers import require_no_secrets
from imagesmith.oci.stored_image import stored_image
from imagesmith.oci.uploads import Uploads


def upload_tag(digest_prefix: str) -> str:
    """Returns the tag under which an image is pushed. It does not mean that it is certified."""
    return f"uploaded-{digest_prefix}"


def uploaded(
    registry: Registry, image: Image, config_digest: str, tag: str | None = None
) -> Manifest | None:
    """Returns the image's manifest if the registry has it under `tag` or its upload tag, or None.

    If the tag names an index, it returns the image's own manifest in that index, since a
    certificate covers no other image.
    """
    versions = [tag or upload_tag(config_digest[7:19])]
    for _ in range(MAX_NESTING):
        entries = []
        for version in versions:
            manifest = registry.manifest(version)
            if manifest is None:
                continue
            if manifest.config_digest == config_digest:
                return manifest
            entries += images_among(manifest.document.get("manifests") or [])
        fitting = [entry for entry in entries if platform_of(entry) in (None, image.platform)]
        versions = [entry["digest"] for entry in fitting]
    return None


def upload(
    engine: Engine,
    registry: Registry,
    image: Image,
    config_digest: str,
    log: Callable[[str], None],
    tag: str | None = None,
) -> Manifest:
    """Pushes the image under `tag` or its upload tag, and returns its manifest in the registry.

    If imagesmith's cache has the image's layers, it sends these. Otherwise the engine pushes.
    """
    require_no_secrets(image)
    tag = tag or upload_tag(config_digest[7:19])
    target = str(registry.reference.at(tag))
    if stored := stored_image(config_digest):
        with closing(Uploads(registry, log)) as uploads:
            uploads.push(stored, tag)
    else:
        registry.manifest(tag)  # the first answer settles how the registry is reached
        engine.push(image, target, access_to(registry), log)
    manifest = uploaded(registry, image, config_digest, tag)
    if manifest is None:
        raise HostError(
            f"What {target} holds after the push is another image.",
            "Use a registry that stores OCI and Docker images unchanged.",
            "wrong-digest",
        )
    config_digests.remember(manifest.digest, image.platform, config_digest)  # for when it is pulled
    return manifest
