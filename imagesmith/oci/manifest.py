"""Reads an image's index, manifest and config, wherever they come from. Pure."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from imagesmith.model.errors import InputError
from imagesmith.oci.image import Image

INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
TAR_LAYER = "application/vnd.oci.image.layer.v1.tar"
GZIP_LAYER, ZSTD_LAYER = f"{TAR_LAYER}+gzip", f"{TAR_LAYER}+zstd"
INDEX_TYPES = (INDEX, "application/vnd.docker.distribution.manifest.list.v2+json")
# Docker's own name for each of OCI's media types that has one.
DOCKER_TYPES = {
    MANIFEST: "application/vnd.docker.distribution.manifest.v2+json",
    CONFIG: "application/vnd.docker.container.image.v1+json",
    TAR_LAYER: "application/vnd.docker.image.rootfs.diff.tar",
    GZIP_LAYER: "application/vnd.docker.image.rootfs.diff.tar.gzip",
}
MANIFEST_TYPES = (MANIFEST, DOCKER_TYPES[MANIFEST])
MAX_NESTING = 4
_CONFIG_TYPES = (CONFIG, DOCKER_TYPES[CONFIG])
_BASELINES = {"amd64": "v1", "arm64": "v8"}  # the variant that is meant where none is named


def follow(
    document: Any,
    fetch: Callable[[str, bool], Any],
    platform: str,
    holds: Callable[[str], bool] | None = None,
) -> Image:
    """Returns the image for `platform` that an index or a manifest leads to.

    `fetch(digest, is_manifest)` returns a parsed document. `holds(digest)` tells whether a blob is
    at hand, since a saved index also lists platforms that were not pulled.
    """
    for _ in range(MAX_NESTING):
        if "manifests" not in document:
            config = fetch(document["config"]["digest"], False)
            image = Image.from_config(config, [layer["digest"] for layer in document["layers"]])
            return replace(image, id=document["config"]["digest"])
        candidates = images_among(document["manifests"])
        if holds:
            saved = [entry for entry in candidates if _is_saved(entry["digest"], fetch, holds)]
            candidates = saved or candidates
        document = fetch(platform_digest(candidates, platform), True)
    raise ValueError("its indexes are nested too deep")


def is_image(document: Any) -> bool:
    """Returns True if an index or a manifest is of an image, and not of a chart or the like."""
    if "manifests" in document:
        return bool(images_among(document["manifests"]))
    config_type = document["config"].get("mediaType")
    return _is_image_config(document.get("artifactType")) and _is_image_config(config_type)


def _is_image_config(media_type: str | None) -> bool:
    """Returns True if the media type is that of an image's config, or is not given."""
    return not media_type or media_type in _CONFIG_TYPES


def _is_saved(digest: str, fetch: Callable[[str, bool], Any], holds: Callable[[str], bool]) -> bool:
    """Returns True if the index with this digest is at hand, or the manifest and its config."""
    if not holds(digest):
        return False
    document = fetch(digest, True)
    return "manifests" in document or holds(document["config"]["digest"])


def images_among(descriptors: list[Any]) -> list[Any]:
    """Returns the entries of an index that are images, without attestations and signatures."""
    return [descriptor for descriptor in descriptors if _describes_an_image(descriptor)]


def _describes_an_image(descriptor: Any) -> bool:
    """Returns True if an entry of an index points to an image, or to a further index."""
    media_type = descriptor.get("mediaType") or MANIFEST
    if media_type not in MANIFEST_TYPES + INDEX_TYPES:
        return False
    if not _is_image_config(descriptor.get("artifactType")):
        return False
    platform = descriptor.get("platform") or {}
    annotations = descriptor.get("annotations") or {}
    return platform.get("os") != "unknown" and "io.containerd.manifest.subject" not in annotations


def platform_of(descriptor: Any) -> str | None:
    """Returns the platform of an entry of an index, such as linux/arm64, without its variant."""
    platform = descriptor.get("platform")
    if not platform:
        return None
    return f"{platform.get('os')}/{platform.get('architecture')}"


def platform_digest(descriptors: list[Any], platform: str) -> str:
    """Returns the digest of the image for `platform` among the entries of an index.

    Of several variants, it takes the variant that `platform` names, else the baseline, else the
    first. An index with a single image gives that image, whatever its platform.
    """
    images = {descriptor["digest"]: descriptor for descriptor in images_among(descriptors)}
    system, _, rest = platform.partition("/")
    architecture, _, variant = rest.partition("/")
    baseline = _BASELINES.get(architecture)
    wanted_variant = variant or baseline

    def distance(descriptor: Any) -> tuple[bool, bool]:
        """Returns a sort key that is lowest for the wanted variant, and next for the baseline."""
        its_variant = descriptor["platform"].get("variant") or baseline
        return its_variant != wanted_variant, its_variant != baseline

    wanted_platform = f"{system}/{architecture}"
    matching = [entry for entry in images.values() if platform_of(entry) == wanted_platform]
    if matching:
        return str(min(matching, key=distance)["digest"])
    if len(images) == 1:
        return str(next(iter(images)))
    other_platforms = set(filter(None, map(platform_of, images.values())))
    if other_platforms:
        choices = " or ".join(sorted(other_platforms))
        raise InputError(f"The image is not for {platform}.", f"Use --platform {choices}.")
    raise several_images(len(images))


def several_images(count: int) -> InputError:
    """Returns the error for an archive that holds `count` images where one was expected."""
    return InputError(
        f"The archive holds {count} images.", "Save one image to an archive of its own."
    )
