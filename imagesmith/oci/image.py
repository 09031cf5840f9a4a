"""One read-only view of an image, whether it lies in an engine, a registry or an archive."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from imagesmith.model.labels import ENTRYPOINT_LABEL, Origin, read_origin


@dataclass(frozen=True)
class Image:
    id: str  # an engine's, or else its config digest if that is known
    platform: str
    tags: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    entrypoint: tuple[str, ...] = ()
    user: str = ""
    digests: tuple[str, ...] = ()  # each as NAME@DIGEST, in the registries that it is known from
    layers: tuple[str, ...] = ()  # the digest of each uncompressed tar, lowest first
    # Where each layer lies, if that is known: a blob's digest, a member of an archive, or a folder.
    layer_places: tuple[str, ...] = ()

    @classmethod
    def from_config(cls, config: Any, places: Sequence[str]) -> "Image":
        """Reads an OCI config. A malformed one raises KeyError, TypeError or the like."""
        layers = tuple(map(str, config["rootfs"]["diff_ids"] or ()))
        if len(layers) != len(places):
            raise ValueError("its manifest and its config list different numbers of layers")
        platform = f"{config.get('os')}/{config.get('architecture')}"
        image = cls("", platform, layers=layers, layer_places=tuple(map(str, places)))
        return image._with_settings(config.get("config") or {})

    @classmethod
    def from_inspect(cls, data: Mapping[str, Any]) -> "Image":
        """Reads what Docker's or Podman's `image inspect` prints."""
        tags = [tag for tag in data.get("RepoTags") or () if "@" not in tag]
        image = cls(
            "sha256:" + data["Id"].removeprefix("sha256:"),
            f"{data['Os']}/{data['Architecture']}",
            tags=tuple(tag.removeprefix("localhost/") for tag in tags),
            digests=tuple(
                each for each in data.get("RepoDigests") or () if not each.startswith("localhost/")
            ),
            layers=tuple((data.get("RootFS") or {}).get("Layers") or ()),
            layer_places=_overlay_folders(data.get("GraphDriver") or {}),
        )
        return image._with_settings(data.get("Config") or {})

    def _with_settings(self, settings: Any) -> "Image":
        return replace(
            self,
            labels={str(key): str(value) for key, value in (settings.get("Labels") or {}).items()},
            env=dict(pair.partition("=")[::2] for pair in settings.get("Env") or ()),
            entrypoint=tuple(settings.get("Entrypoint") or ()),
            user=settings.get("User") or "",
        )

    @property
    def origin(self) -> Origin | None:
        return read_origin(self.labels)

    @property
    def starts_an_application(self) -> bool:
        """Whether its entrypoint is known to run no command that it is given."""
        return self.labels.get(ENTRYPOINT_LABEL) == json.dumps(list(self.entrypoint))

    def with_tags(self, *tags: str) -> "Image":
        return replace(self, tags=(*self.tags, *tags))


def _overlay_folders(driver: Mapping[str, Any]) -> tuple[str, ...]:
    if driver.get("Name") not in ("overlay", "overlay2"):
        return ()
    places = driver.get("Data") or {}
    topmost_first = [places.get("UpperDir"), *places.get("LowerDir", "").split(":")]
    return tuple(folder for folder in reversed(topmost_first) if folder)
