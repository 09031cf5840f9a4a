"""What is known of each GPU library. docs/plugins.md describes the keys."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from imagesmith.compat import plugins
from imagesmith.compat.tables import scan_rows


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
        return not (self.kernels or self.targets)

    def is_unused_on(self, arch: int) -> bool:
        return self.used_on is not None and not any(a <= arch <= b for a, b in self.used_on)


@dataclass(frozen=True)
class LibraryFacts:
    packages: Sequence[str] = ()
    imports: Sequence[str] = ()
    parts: Sequence[Part] = ()
    opens: Mapping[str, Sequence[str]] = field(default_factory=dict)
    preloads: bool = False
    cuda_variable: str | None = None
    slow_without: Sequence[str] = ()
    slow_because: str = ""

    def opened_by(self, path: str) -> list[str]:
        return [
            name for files, names in self.opens.items() if re.search(files, path) for name in names
        ]

    def parts_of(self, path: str) -> list[Part]:
        return [part for part in self.parts if re.search(part.files, path)]


def _read(data: Mapping[str, Any]) -> LibraryFacts:
    known = {key: data[key] for key in LibraryFacts.__dataclass_fields__ if key in data}
    known["parts"] = [Part(**part) for part in data.get("parts", ())]
    facts = LibraryFacts(**known)
    for part in facts.parts:
        for pattern in (part.files, part.kernels, part.targets):
            re.compile(pattern)
    return facts


@cache
def every_library() -> list[LibraryFacts]:
    found = []
    for plugin in plugins.libraries().values():
        try:
            found.append(_read(plugin.data))
        except (TypeError, re.error) as error:
            raise plugin.broken(f"its `parts` are malformed: {error}") from error
    return found


@cache
def library_facts(package: str) -> LibraryFacts:
    for facts in every_library():
        if any(fnmatchcase(package, glob) for glob in facts.packages):
            return facts
    return LibraryFacts()


@cache
def framework_facts(framework: str) -> LibraryFacts:
    return _read({"parts": scan_rows()[framework].get("parts", ())})
