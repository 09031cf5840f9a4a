"""One read-only view of an image, whether it lies in an engine, a registry or an archive."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from imagesmith.model.healthcheck import Healthcheck
from imagesmith.model.labels import Origin, read_origin


@dataclass(frozen=True)
class Image:
    """The identity, settings and layers of a container image."""

    id: str  # the engine's id, or else its config digest if that is known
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
    working_dir: str = ""
    cmd: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()
    healthcheck: Healthcheck | None = None
    shell: tuple[str, ...] = ()  # runs a command that is given as a line

    @classmethod
    def from_config(cls, config: Any, places: Sequence[str]) -> "Image":
        """Returns the image that an OCI config describes, with its layers at `places`.

        A malformed config raises KeyError, TypeError or the like.
        """
        layers = tuple(map(str, config["rootfs"]["diff_ids"] or ()))
        if len(layers) != len(places):
            raise ValueError("its manifest and its config list different numbers of layers")
        platform = f"{config.get('os')}/{config.get('architecture')}"
        image = cls("", platform, layers=layers, layer_places=tuple(map(str, places)))
        return image._with_settings(config.get("config") or {})

    @classmethod
    def from_inspect(cls, data: Mapping[str, Any]) -> "Image":
        """Returns the image that Docker's or Podman's `image inspect` describes."""
        tags = []
        for tag in data.get("RepoTags") or ():
            if "@" not in tag:
                tags.append(tag.removeprefix("localhost/"))  # Podman's prefix for local names
        digests = data.get("RepoDigests") or ()
        root_file_system = data.get("RootFS") or {}
        image = cls(
            "sha256:" + data["Id"].removeprefix("sha256:"),
            f"{data['Os']}/{data['Architecture']}",
            tags=tuple(tags),
            digests=tuple(name for name in digests if not name.startswith("localhost/")),
            layers=tuple(root_file_system.get("Layers") or ()),
            layer_places=_overlay_folders(data.get("GraphDriver") or {}),
        )
        settings = data.get("Config") or {}
        # Podman puts the health check beside the other settings, and not among them.
        return image._with_settings({"Healthcheck": data.get("Healthcheck"), **settings})

    def _with_settings(self, settings: Any) -> "Image":
        """Returns a copy with the labels, variables and start settings of a `config` object."""
        labels = settings.get("Labels") or {}
        env = {}
        for assignment in settings.get("Env") or ():
            name, _, value = assignment.partition("=")
            env[name] = value
        healthcheck = settings.get("Healthcheck")
        return replace(
            self,
            labels={str(key): str(value) for key, value in labels.items()},
            env=env,
            entrypoint=tuple(settings.get("Entrypoint") or ()),
            cmd=tuple(settings.get("Cmd") or ()),
            volumes=tuple(settings.get("Volumes") or ()),
            user=settings.get("User") or "",
            working_dir=settings.get("WorkingDir") or "",
            healthcheck=Healthcheck.from_config(healthcheck) if healthcheck else None,
            shell=tuple(settings.get("Shell") or ()),
        )

    @property
    def origin(self) -> Origin | None:
        """Returns the matrix and cell that the labels name, or None for somebody else's image."""
        return read_origin(self.labels)

    @property
    def is_blank(self) -> bool:
        """Returns True for what Docker's containerd store shows of an image that lacks a blob."""
        return self.platform == "/"

    @property
    def command(self) -> tuple[str, ...]:
        """Returns the words that a container of the image runs, if it is given no others."""
        return (*self.entrypoint, *self.cmd)

    def with_tags(self, *tags: str) -> "Image":
        """Returns a copy that also has these tags."""
        return replace(self, tags=(*self.tags, *tags))


def _overlay_folders(driver: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns the folder of each layer, lowest first. It is empty unless `driver` is overlay."""
    if driver.get("Name") not in ("overlay", "overlay2"):
        return ()
    places = driver.get("Data") or {}
    topmost_first = [places.get("UpperDir"), *places.get("LowerDir", "").split(":")]
    return tuple(folder for folder in reversed(topmost_first) if folder)
