"""Reads one environment of a pixi.toml, or of [tool.pixi] in a pyproject.toml."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from imagesmith._util.text import some, suggest
from imagesmith.config import values
from imagesmith.config.conda_file import subdir_of
from imagesmith.config.conda_request import (
    Channel,
    CondaRequest,
    PixiRules,
    Spec,
    channels_named,
    read_spec,
)
from imagesmith.config.indexes import index_at
from imagesmith.config.packages import Packages
from imagesmith.config.requirements_file import RequirementsReader
from imagesmith.config.toml_file import TomlFile
from imagesmith.model.errors import InputError
from imagesmith.model.packages import package_name
from imagesmith.model.versions import numbers

Table = dict[str, Any]
_DEFAULT = "default"
_CONDA_TABLES = ("dependencies", "host-dependencies", "build-dependencies")
# The keys of a conda dependency that a match spec takes in brackets, with their names there.
_BRACKET_KEYS = {"build-number": "build_number", "md5": "md5", "sha256": "sha256"}
_LOCK_IT = "Run `pixi lock`. imagesmith then installs exactly what pixi.lock has."


def has_pixi_tables(file: TomlFile) -> bool:
    """Returns True if a pyproject.toml is also the manifest of a pixi workspace."""
    return bool(file.table("tool", "pixi", "workspace") or file.table("tool", "pixi", "project"))


class PixiManifest:
    """One of a manifest's environments, on Linux. Call its methods inside `file.well_formed`."""

    def __init__(self, file: TomlFile, chosen: Sequence[str], machine: str) -> None:
        """`chosen` has the name of the environment, or is empty for the default environment."""
        self.file = file
        self.subdir = subdir_of(machine)
        self._is_pyproject = file.path.name == "pyproject.toml"
        self._root: Table = file.table("tool", "pixi") if self._is_pyproject else file.data
        self._workspace: Table = self._root.get("workspace") or self._root.get("project", {})
        if not self._workspace:
            raise InputError(f"{file.path} has no [workspace] table.", "Run `pixi init`.")
        self._environments: Table = {_DEFAULT: []} | self._root.get("environments", {})
        if len(chosen) > 1:
            message = f"An image has one of the environments of {file.path}, not {some(chosen)}."
            raise InputError(message, "Name one, as in `project: .[cuda]`.")
        self.name = chosen[0] if chosen else _DEFAULT
        if self.name not in self._environments:
            message = f"{file.path} has no environment '{self.name}'."
            raise InputError(message, suggest(self.name, self._environments))

        entry = self._environments[self.name]
        entry = entry if isinstance(entry, dict) else {"features": entry}
        self.feature_names: list[str] = entry.get("features", [])
        self.has_default_feature = not entry.get("no-default-feature")
        # The first feature counts most. In a pyproject.toml, an extra or a group is a feature too.
        self._features = [self._root.get("feature", {}).get(n, {}) for n in self.feature_names]
        if self.has_default_feature:
            self._features.append(self._root)
        self._platform = self._linux_platform()

    def notices(self) -> tuple[str, ...]:
        """Returns a notice that names the other environments, if the default was taken."""
        others = [name for name in self._environments if name != _DEFAULT]
        if self.name != _DEFAULT or not others:
            return ()
        return (
            f"This is pixi's default environment. For another ({some(others, 9)}), "
            f"name it like an extra: `.[{others[0]}]`.",
        )

    def request(self, is_locked: bool) -> CondaRequest:
        """Returns the environment's conda packages, channels, system and activation."""
        specs = []
        for feature in self._features:
            for key in _CONDA_TABLES:
                for name, value in self._for_linux(feature, key).items():
                    specs.append(self._spec(name, value, is_locked))
        if self._is_pyproject and not any(spec.name == "python" for spec in specs):
            bounds = self.file.table("project").get("requires-python", "*").replace("==", "=")
            specs.append(read_spec(f"python {bounds}", str(self.file.path), self._folder))
        constraints = []
        for feature in self._features:
            for name, value in self._for_linux(feature, "constraints").items():
                constraints.append(self._spec(name, value, is_locked).text)
        if "exclude-newer" in self._workspace and not is_locked:
            message = f"{self._place('exclude-newer')}: only pixi can follow `exclude-newer`."
            raise InputError(message, _LOCK_IT)
        return CondaRequest(
            tuple(specs),
            self._channels(),
            constraints=tuple(constraints),
            pixi=self._rules(),
            source=self.file.path.name,
            activation=self._activation(),
        )

    def from_pypi(self, reader: RequirementsReader) -> Packages:
        """Returns the environment's `pypi-dependencies`, with its `pypi-options`."""
        packages = Packages()
        lines = []
        for feature in self._features:
            for name, value in self._for_linux(feature, "pypi-dependencies").items():
                lines.append((self._place(name), _pip_line(name, value)))
                if isinstance(value, dict) and "index" in value:
                    tied = (package_name(name),)
                    packages += index_at(value["index"], self._folder, packages=tied, explicit=True)
        for owner in (*self._features, self._workspace):
            options = owner.get("pypi-options", {})
            lines += [(self._place("pypi-options"), line) for line in _option_lines(options)]
            for name, value in options.get("dependency-overrides", {}).items():
                packages += Packages(overrides=(_pip_line(name, value),))
        return reader.lines(lines, self._folder) + packages

    @property
    def _folder(self) -> Path:
        return self.file.path.parent

    def _place(self, key: str) -> str:
        """Returns PATH:LINE of the first line that sets a key."""
        for number, line in enumerate(self.file.text.splitlines(), 1):
            if line.partition("=")[0].strip(" \t\"'") == key:
                return f"{self.file.path}:{number}"
        return self.file.place_of(key)

    def _linux_platform(self) -> Table:
        """Returns the environment's platform for the image. One with a GPU is preferred."""
        platforms = []
        for entry in self._workspace.get("platforms", [self.subdir]):
            table = entry if isinstance(entry, dict) else {"platform": entry}
            if table.get("platform", table.get("name")) == self.subdir:
                platforms.append(table)
        for feature in self._features:
            if "platforms" in feature:
                named = set(feature["platforms"])
                platforms = [p for p in platforms if {self.subdir, p.get("name")} & named]
                if not platforms and self.subdir in named:  # a feature may add a platform
                    platforms = [{"platform": self.subdir}]
        if not platforms:
            message = f"The environment '{self.name}' of {self.file.path} is not for {self.subdir}."
            raise InputError(message, f"Run `pixi workspace platform add {self.subdir}`.")
        return max(platforms, key=lambda platform: "cuda" in platform)

    def _for_linux(self, feature: Table, key: str) -> Table:
        """Returns a feature's table, in which the entries for Linux replace the general entries."""
        table = dict(feature.get(key, {}))
        for target in ("unix", "linux", self.subdir, self._platform.get("name")):
            table |= feature.get("target", {}).get(target, {}).get(key, {})
        return table

    def _spec(self, name: str, value: str | Table, is_locked: bool) -> Spec:
        """Returns the spec of one conda dependency. With a lock, any kind of entry is accepted."""
        table = {"version": value} if isinstance(value, str) else value
        if "path" in table or "git" in table:
            message = f"{self._place(name)}: {name} is built from source by pixi's own backends."
            raise InputError(message, "Take it from a channel, or list it in pypi-dependencies.")
        unknown = table.keys() - {"version", "build", "channel", "url", *_BRACKET_KEYS}
        if unknown and not is_locked:
            message = f"{self._place(name)}: only pixi can follow `{min(unknown)}` for {name}."
            raise InputError(message, _LOCK_IT)
        text = f"{name} {table.get('version', '*')} {table.get('build', '')}".strip()
        brackets = [f'{_BRACKET_KEYS[key]}="{table[key]}"' for key in table if key in _BRACKET_KEYS]
        if brackets:
            text += f"[{','.join(brackets)}]"
        if "channel" in table:
            text = f"{table['channel']}::{text}"
        try:
            return read_spec(table.get("url", text), self._place(name), self._folder)
        except ValueError as error:
            raise InputError(f"{self._place(name)}: {error}.", "Correct that line.") from None

    def _channels(self) -> tuple[Channel, ...]:
        """Returns the channels of the features and then of the workspace, by their priority."""
        entries = []
        for owner in (*self._features, self._workspace):
            for entry in owner.get("channels", []):
                entries.append(entry if isinstance(entry, dict) else {"channel": entry})
        channels: list[Channel] = []
        for entry in sorted(entries, key=lambda entry: -entry.get("priority", 0)):
            channels += channels_named(entry["channel"], self._folder)
        return tuple(dict.fromkeys(channels))

    def _rules(self) -> PixiRules:
        """Returns the system that the environment declares, and its kind of channel priority."""
        cudas, glibcs = [""], []
        systems = [feature.get("system-requirements", {}) for feature in self._features]
        for system in (*systems, self._platform):
            cuda = system.get("cuda", "")
            cudas.append(str(cuda["driver"] if isinstance(cuda, dict) else cuda))
            libc = system.get("libc") or system.get("glibc")
            if libc:
                glibcs.append(str(libc["version"] if isinstance(libc, dict) else libc))
        priorities = [owner.get("channel-priority") for owner in (*self._features, self._workspace)]
        return PixiRules(
            glibc=max(glibcs, key=numbers, default=PixiRules.glibc),
            cuda=max(cudas, key=numbers),
            strict_priority=not {"disabled", "flexible"}.intersection(priorities),
        )

    def _activation(self) -> tuple[str, ...]:
        """Returns lines of shell that run the project's scripts, and then set its variables."""
        scripts: list[str] = []
        variables: dict[str, str] = {}
        for feature in reversed(self._features):
            activation = self._for_linux(feature, "activation")
            scripts += activation.get("scripts", [])
            variables |= feature.get("activation", {}).get("env", {}) | activation.get("env", {})
        lines = [f"export PIXI_ENVIRONMENT_NAME={shlex.quote(self.name)}"]
        for script in scripts:
            path = f'"$PIXI_PROJECT_ROOT"/{shlex.quote(script)}'
            lines.append(f"[ ! -f {path} ] || . {path}")
        for name, value in variables.items():
            quoted = shlex.quote(value)
            if "$" in value:  # pixi lets the shell expand such a value
                quoted = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
            lines.append(f"export {values.variable_name(name)}={quoted}")
        return tuple(lines)


def _pip_line(name: str, value: str | Table) -> str:
    """Returns an entry of `pypi-dependencies` as a line of a requirements file."""
    table = {"version": value} if isinstance(value, str) else value
    extras = f"[{','.join(table['extras'])}]" if table.get("extras") else ""
    marker = f" ; {table['env-markers']}" if "env-markers" in table else ""
    if "path" in table:
        path = table["path"]
        return f"{path if path.startswith(('.', '/')) else './' + path}{extras}{marker}"
    address = table.get("url", "")
    if "git" in table:
        address = "git+" + table["git"].removeprefix("git+")
        revision = table.get("rev") or table.get("tag") or table.get("branch")
        address += f"@{revision}" if revision else ""
    if address and "subdirectory" in table:
        address += f"#subdirectory={table['subdirectory']}"
    if address:
        return f"{name}{extras} @ {address}{marker}"
    version = table.get("version", "*")
    return f"{name}{extras}{'' if version == '*' else version}{marker}"


def _option_lines(options: Table) -> list[str]:
    """Returns `pypi-options` as lines of a requirements file."""
    lines = []
    if "index-url" in options:
        lines.append(f"--index-url {options['index-url']}")
    lines += [f"--extra-index-url {url}" for url in options.get("extra-index-urls", [])]
    for links in options.get("find-links", []):
        lines.append(f"--find-links {shlex.quote(links.get('url') or links['path'])}")
    for key, flag in (("no-binary", "--no-binary"), ("no-build", "--only-binary")):
        names = options.get(key)
        if names:
            lines.append(f"{flag} {':all:' if names is True else ','.join(names)}")
    if options.get("prerelease-mode") == "allow":
        lines.append("--pre")
    return lines
