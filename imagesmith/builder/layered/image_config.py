"""An image's settings, and what each step of a build plan does to them. Pure."""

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
_INHERITED = (
    *("Cmd", "Entrypoint", "ExposedPorts", "Healthcheck", "Labels"),
    *("Shell", "StopSignal", "User", "Volumes", "WorkingDir"),
)

Setting = (
    steps.SetEnv
    | steps.SetLabels
    | steps.SetUser
    | steps.SetCommand
    | steps.SetEntrypoint
    | steps.SetWorkdir
    | steps.Expose
)


class ImageConfig:
    def __init__(self, base: Any, base_name: str) -> None:
        """It takes from the base's config only what every engine and registry gives alike."""
        given = base.get("config") or {}
        self._base, self._base_name = base, base_name
        self._settings = {key: copy.copy(given[key]) for key in _INHERITED if given.get(key)}
        self._env = dict(pair.partition("=")[::2] for pair in given.get("Env") or ())
        self._env.setdefault("PATH", DEFAULT_PATH)

    @property
    def workdir(self) -> str:
        return str(self._settings.get("WorkingDir", "/"))

    def apply(self, step: Setting) -> None:
        settings, env = self._settings, self._env
        match step:
            case steps.SetEnv(variables, path, library_path):
                env["PATH"] = ":".join([*path, env["PATH"]])
                for folder in library_path:
                    env["LD_LIBRARY_PATH"] = f"{env.get('LD_LIBRARY_PATH', '')}:{folder}"
                env.update(variables)
            case steps.SetLabels(labels, with_base_name):
                named = {BASE_NAME_LABEL: self._base_name} if with_base_name else {}
                settings["Labels"] = {**settings.get("Labels", {}), **named, **labels}
            case steps.SetUser(user):
                settings["User"] = user
            case steps.SetCommand(command):
                settings["Cmd"] = list(command)
            case steps.SetEntrypoint(command):
                settings["Entrypoint"] = list(command)
                settings.pop("Cmd", None)  # the base's was meant for its own entrypoint
            case steps.SetWorkdir(folder):
                settings["WorkingDir"] = posixpath.normpath(posixpath.join(self.workdir, folder))
            case steps.Expose(ports):
                exposed: dict[str, object] = {each: {} for port in ports for each in _ports(port)}
                settings["ExposedPorts"] = settings.get("ExposedPorts", {}) | exposed

    def as_bytes(self, layers: Sequence[Layer]) -> bytes:
        base = self._base
        below = len(base["rootfs"]["diff_ids"] or ())
        history = [
            {key: each[key] for key in ("created", "created_by", "empty_layer") if each.get(key)}
            for each in base.get("history") or ()
        ]
        if sum(not each.get("empty_layer") for each in history) != below:
            history = [{"created": _CREATED}] * below
        history += [
            {"created": _CREATED, "created_by": f"imagesmith: {layer.name}"}
            for layer in layers[below:]
        ]
        env = [f"{name}={value}" for name, value in self._env.items()]
        return as_bytes(
            {key: base[key] for key in ("architecture", "os", "variant") if base.get(key)}
            | {
                "created": _CREATED,
                "config": self._settings | {"Env": env},
                "history": history,
                "rootfs": {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]},
            }
        )


def _ports(text: str) -> list[str]:
    numbers, _, protocol = text.partition("/")
    first, _, last = numbers.partition("-")
    span = range(int(first), int(last or first) + 1)
    return [f"{number}/{protocol.lower() or 'tcp'}" for number in span]
