"""Puts an image in a registry, under a tag that claims nothing."""

from collections.abc import Callable
from contextlib import closing

from imagesmith.engine.interface import Engine
from imagesmith.engine.registry_access import access_to
from imagesmith.model.errors import HostError
from imagesmith.oci.image import Image
from imagesmith.oci.manifest import MAX_NESTING, images_among, platform_of
from imagesmith.oci.registry import Manifest, Registry
from imagesmith.oci.secret_layers import require_no_secrets
from imagesmith.oci.stored_image import stored_image
from imagesmith.oci.uploads import Uploads


def upload_tag(digest_prefix: str) -> str:
    """What an image is pushed under. It claims nothing."""
    return f"uploaded-{digest_prefix}"


def uploaded(
    registry: Registry, image: Image, config_digest: str, tag: str | None = None
) -> Manifest | None:
    """Of an index, the image's own manifest: a certificate covers no other."""
    versions = [tag or upload_tag(config_digest[7:19])]
    for _ in range(MAX_NESTING):
        listed = []
        for found in filter(None, map(registry.manifest, versions)):
            if found.config_digest == config_digest:
                return found
            listed += images_among(found.document.get("manifests") or [])
        versions = [e["digest"] for e in listed if platform_of(e) in (None, image.platform)]
    return None


def upload(
    engine: Engine,
    registry: Registry,
    image: Image,
    config_digest: str,
    log: Callable[[str], None],
    tag: str | None = None,
) -> Manifest:
    """Of an image that imagesmith has the layers of, it sends those, and not the engine's."""
    require_no_secrets(image)
    tag = tag or upload_tag(config_digest[7:19])
    target = str(registry.reference.at(tag))
    if stored := stored_image(config_digest):
        with closing(Uploads(registry, log)) as uploads:
            uploads.push(stored, tag)
    else:
        registry.manifest(tag)  # the first answer settles how the registry is reached
        engine.push(image, target, access_to(registry), log)
    if not (manifest := uploaded(registry, image, config_digest, tag)):
        raise HostError(
            f"What {target} holds after the push is another image.",
            "Use a registry that stores OCI and Docker images unchanged.",
            "wrong-digest",
        )
    return manifest
