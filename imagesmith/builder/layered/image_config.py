"""Keeps an image's OCI config, and applies to it the steps that change settings. Pure."""

import copy
import posixpath
from collections.abc import Sequence
from typing import Any

from imagesmith.builder import steps
from imagesmith.model.labels import BASE_NAME_LABEL
from imagesmith.oci.registry import as_bytes
from imagesmith.oci.stored_image import Layer

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CREATED = "1980-01-01T00:00:00Z"
_INHERITED_SETTINGS = (
    "Cmd",
    "Entrypoint",
    "ExposedPorts",
    "Healthcheck",
    "Labels",
    "Shell",
    "StopSignal",
    "User",
    "Volumes",
    "WorkingDir",
)

# The steps that change the image's config.
Setting = (
    steps.SetEnv
    | steps.SetLabels
    | steps.SetUser
    | steps.SetCommand
    | steps.SetEntrypoint
    | steps.SetWorkdir
    | steps.Expose
    | steps.SetHealthcheck
)


class ImageConfig:
    """The config of an image that is being built.

    From the base's config it inherits only the fields that all engines and registries agree on.
    """

    def __init__(self, base_config: Any, base_name: str) -> None:
        self._base_config = base_config
        self._base_name = base_name
        base_settings = base_config.get("config") or {}
        inherited = _non_empty_fields(base_settings, _INHERITED_SETTINGS)
        self._settings = {key: copy.copy(value) for key, value in inherited.items()}
        self._env: dict[str, str] = {}
        for assignment in base_settings.get("Env") or ():
            name, _, value = assignment.partition("=")
            self._env[name] = value
        self._env.setdefault("PATH", DEFAULT_PATH)

    @property
    def workdir(self) -> str:
        """Returns the image's working folder, as the steps so far have set it."""
        return str(self._settings.get("WorkingDir", "/"))

    def apply(self, step: Setting) -> None:
        """Changes the config as the step's Dockerfile instruction (ENV, LABEL and so on) would."""
        settings, env = self._settings, self._env
        match step:
            case steps.SetEnv(variables, path, library_path):
                env["PATH"] = ":".join([*path, env["PATH"]])
                for folder in library_path:
                    env["LD_LIBRARY_PATH"] = f"{env.get('LD_LIBRARY_PATH', '')}:{folder}"
                env.update(variables)
            case steps.SetLabels(labels, with_base_name):
                all_labels = settings.setdefault("Labels", {})
                if with_base_name:
                    all_labels[BASE_NAME_LABEL] = self._base_name
                all_labels.update(labels)
            case steps.SetUser(user):
                settings["User"] = user
            case steps.SetCommand(command):
                settings["Cmd"] = list(command)
            case steps.SetEntrypoint(command):
                settings["Entrypoint"] = list(command)
                settings.pop("Cmd", None)  # the base's command was meant for its own entrypoint
            case steps.SetWorkdir(folder):
                settings["WorkingDir"] = posixpath.normpath(posixpath.join(self.workdir, folder))
            case steps.Expose(port_ranges):
                exposed = settings.setdefault("ExposedPorts", {})
                for port_range in port_ranges:
                    for port in _expand_ports(port_range):
                        exposed[port] = {}
            case steps.SetHealthcheck(healthcheck):
                settings["Healthcheck"] = healthcheck.as_config()

    def as_bytes(self, layers: Sequence[Layer]) -> bytes:
        """Returns the config as JSON, for an image with these layers (the base's included)."""
        env = [f"{name}={value}" for name, value in self._env.items()]
        document = _non_empty_fields(self._base_config, ("architecture", "os", "variant"))
        document["created"] = _CREATED
        document["config"] = self._settings | {"Env": env}
        document["history"] = self._history(layers)
        document["rootfs"] = {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]}
        return as_bytes(document)

    def _history(self, layers: Sequence[Layer]) -> list[dict[str, Any]]:
        """Returns the base's history entries, and then an entry for each new layer.

        If the base's entries do not match its number of layers, blank entries replace them.
        """
        base_layer_count = len(self._base_config["rootfs"]["diff_ids"] or ())
        history = []
        for entry in self._base_config.get("history") or ():
            history.append(_non_empty_fields(entry, ("created", "created_by", "empty_layer")))
        if sum(not entry.get("empty_layer") for entry in history) != base_layer_count:
            history = [{"created": _CREATED}] * base_layer_count
        for layer in layers[base_layer_count:]:
            history.append({"created": _CREATED, "created_by": f"imagesmith: {layer.name}"})
        return history


def _non_empty_fields(document: Any, keys: Sequence[str]) -> dict[str, Any]:
    """Returns the fields of a JSON object that are among `keys` and are not empty."""
    return {key: document[key] for key in keys if document.get(key)}


def _expand_ports(port_range: str) -> list[str]:
    """Returns each port of an EXPOSE value with its protocol: 80-81 gives 80/tcp and 81/tcp."""
    numbers, _, protocol = port_range.partition("/")
    first, _, last = numbers.partition("-")
    span = range(int(first), int(last or first) + 1)
    return [f"{number}/{protocol.lower() or 'tcp'}" for number in span]
