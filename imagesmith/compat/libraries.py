"""What is known of each GPU library. docs/reference/plugins.md describes the keys."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from imagesmith.compat import plugins
from imagesmith.compat.archs import sass_runs_on
from imagesmith.compat.tables import scan_rows
from imagesmith.model.versions import numbers


@dataclass(frozen=True)
class Part:
    """Code that a library uses only on some archs, or only on request."""

    why: str
    files: str = ""
    kernels: str = ""  # with neither this nor `targets`, the part is whole files
    targets: str = ""
    used_on: Sequence[Sequence[int]] | None = None  # ranges of archs; None if it is on request

    @property
    def is_whole_files(self) -> bool:
        """Returns True if the part is whole files, and not some kernels or targets in them."""
        return not (self.kernels or self.targets)

    def is_unused_on(self, arch: int) -> bool:
        """Returns True if the library never uses this part on the arch."""
        if self.used_on is None:
            return False
        return not any(first <= arch <= last for first, last in self.used_on)


@dataclass(frozen=True)
class LibraryRelease:
    """What a library's published wheels need, from one version up to the next row's."""

    since: str
    cuda: int  # the major version that they are built with
    needs: Sequence[str] = ()  # NVIDIA's libraries that they use and do not declare
    cudnn: int | None = None


@dataclass(frozen=True)
class SourceBuild:
    """How a library that comes as CUDA source is compiled."""

    env: Mapping[str, str] = field(default_factory=dict)
    targets: Sequence[int] = ()  # the only archs that it compiles for; empty for any arch
    needs: Sequence[str] = ()  # NVIDIA's libraries that it links to
    build_requires: Sequence[str] = ()
    apt: Sequence[str] = ()  # what the image needs to load it
    needs_torch: bool = False
    torch: Mapping[str, str] = field(default_factory=dict)  # its releases, and the torch for each
    keeps_nvcc: bool = False  # it also compiles at run time

    def target_for(self, arch: int) -> int | None:
        """Returns the arch to compile for, so that the code runs on `arch`."""
        targets = self.targets or [arch]
        usable = [target for target in targets if sass_runs_on(str(target), arch)]
        return max(usable, default=None)

    def env_for(self, archs: Sequence[int]) -> dict[str, str]:
        """Returns the build's variables, with `{archs}` and `{real_archs}` filled in."""
        targets = []
        for arch in archs:
            target = self.target_for(arch)
            if target and target not in targets:
                targets.append(target)
        plain_list = ";".join(map(str, targets))
        real_list = ";".join(f"{target}-real" for target in targets)
        env = {}
        for name, text in self.env.items():
            env[name] = text.replace("{archs}", plain_list).replace("{real_archs}", real_list)
        return env


@dataclass(frozen=True)
class LibraryFacts:
    """The contents of one library's data.toml."""

    packages: Sequence[str] = ()
    imports: Sequence[str] = ()
    parts: Sequence[Part] = ()
    opens: Mapping[str, Sequence[str]] = field(default_factory=dict)
    preloads: bool = False
    cuda_variable: str | None = None
    slow_without: Sequence[str] = ()
    slow_because: str = ""
    releases: Sequence[LibraryRelease] = ()  # oldest first
    source: SourceBuild | None = None
    built_with_torch: str | None = None  # from this version on, for PyPI's build of its torch
    replaces: Sequence[str] = ()  # packages that would overwrite its files
    env_without_nvcc: Mapping[str, str] = field(default_factory=dict)
    prebuilt: str = ""  # a package that makes those variables needless
    capabilities: Sequence[str] = ()  # of the driver, for an image that has yet to be built

    def release(self, version: str) -> LibraryRelease | None:
        """Returns the row of `releases` that covers this version, if any does."""
        for row in reversed(self.releases):
            if numbers(row.since) <= numbers(version):
                return row
        return None

    def opened_by(self, path: str) -> list[str]:
        """Lists the shared libraries that the file at `path` opens by name at run time."""
        opened: list[str] = []
        for pattern, names in self.opens.items():
            if re.search(pattern, path):
                opened += names
        return opened

    def parts_of(self, path: str) -> list[Part]:
        """Lists the optional parts that lie in the file at `path`."""
        return [part for part in self.parts if re.search(part.files, path)]


def _parse_facts(data: Mapping[str, Any]) -> LibraryFacts:
    """Turns a data.toml into facts. Raises TypeError or re.error if the data is malformed."""
    values = {key: data[key] for key in LibraryFacts.__dataclass_fields__ if key in data}
    values["parts"] = [Part(**part) for part in data.get("parts", ())]
    values["releases"] = [LibraryRelease(**row) for row in data.get("releases", ())]
    if "source" in data:
        values["source"] = SourceBuild(**data["source"])
    facts = LibraryFacts(**values)
    for part in facts.parts:
        for pattern in (part.files, part.kernels, part.targets):
            re.compile(pattern)
    return facts


@cache
def every_library() -> list[LibraryFacts]:
    """Returns the facts of every library, bundled or from a plugin."""
    libraries = []
    for plugin in plugins.libraries().values():
        try:
            libraries.append(_parse_facts(plugin.data))
        except (TypeError, re.error) as error:
            raise plugin.broken(
                f"its `parts`, `releases` or `source` are malformed: {error}"
            ) from error
    return libraries


@cache
def library_facts(package: str) -> LibraryFacts:
    """Returns the facts of the library with this package name. They are empty for any other."""
    for facts in every_library():
        if any(fnmatchcase(package, glob) for glob in facts.packages):
            return facts
    return LibraryFacts()


@cache
def framework_facts(framework: str) -> LibraryFacts:
    """Returns the optional parts of a framework, in the form of a library's facts."""
    return _parse_facts({"parts": scan_rows()[framework].get("parts", ())})
