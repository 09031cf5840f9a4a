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
MANIFEST_TYPES = (MANIFEST, "application/vnd.docker.distribution.manifest.v2+json")
MAX_NESTING = 4
_CONFIG_TYPES = (CONFIG, "application/vnd.docker.container.image.v1+json")
_BASELINES = {"amd64": "v1", "arm64": "v8"}  # the variant that is meant where none is named


def follow(
    document: Any,
    fetch: Callable[[str, bool], Any],
    platform: str,
    holds: Callable[[str], bool] | None = None,
) -> Image:
    """From an index or a manifest. `fetch` takes a digest, and whether it is a manifest's.

    `holds` tells whether a blob is there: a saved index also lists platforms that were not pulled.
    """
    for _ in range(MAX_NESTING):
        if "manifests" not in document:
            config = fetch(document["config"]["digest"], False)
            image = Image.from_config(config, [layer["digest"] for layer in document["layers"]])
            return replace(image, id=document["config"]["digest"])
        listed = images_among(document["manifests"])
        saved = [each for each in listed if holds and _is_saved(each["digest"], fetch, holds)]
        document = fetch(platform_digest(saved or listed, platform), True)
    raise ValueError("its indexes are nested too deep")


def is_image(document: Any) -> bool:
    """A repository may also hold charts, caches and other artifacts."""
    if "manifests" in document:
        return bool(images_among(document["manifests"]))
    kinds = (document.get("artifactType"), document["config"].get("mediaType"))
    return all((kind or CONFIG) in _CONFIG_TYPES for kind in kinds)


def _is_saved(digest: str, fetch: Callable[[str, bool], Any], holds: Callable[[str], bool]) -> bool:
    if not holds(digest):
        return False
    document = fetch(digest, True)
    return "manifests" in document or holds(document["config"]["digest"])


def images_among(descriptors: list[Any]) -> list[Any]:
    """An index also lists attestations, signatures and whatever else a tool has put there."""
    return [
        descriptor
        for descriptor in descriptors
        if (descriptor.get("mediaType") or MANIFEST) in (*MANIFEST_TYPES, *INDEX_TYPES)
        and (descriptor.get("artifactType") or CONFIG) in _CONFIG_TYPES
        and (descriptor.get("platform") or {}).get("os") != "unknown"
        and "io.containerd.manifest.subject" not in (descriptor.get("annotations") or {})
    ]


def platform_of(descriptor: Any) -> str | None:
    """Without its variant."""
    where = descriptor.get("platform")
    return f"{where.get('os')}/{where.get('architecture')}" if where else None


def platform_digest(descriptors: list[Any], platform: str) -> str:
    """Of the platform's variants, the one that is named, else the baseline, else the first."""
    offered = {descriptor["digest"]: descriptor for descriptor in images_among(descriptors)}
    system, architecture, variant, *_ = *platform.split("/"), "", ""
    baseline = _BASELINES.get(architecture)

    def distance(digest: str) -> tuple[bool, bool]:
        own = offered[digest]["platform"].get("variant") or baseline
        return own != (variant or baseline), own != baseline

    matching = [d for d in offered if platform_of(offered[d]) == f"{system}/{architecture}"]
    if matching:
        return str(min(matching, key=distance))
    if len(offered) == 1:
        return str(next(iter(offered)))
    if names := sorted(set(filter(None, map(platform_of, offered.values())))):
        raise InputError(
            f"The image is not for {platform}.", f"Use --platform {' or '.join(names)}."
        )
    raise several_images(len(offered))


def several_images(count: int) -> InputError:
    return InputError(
        f"The archive holds {count} images.", "Save one image to an archive of its own."
    )
