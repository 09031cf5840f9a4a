"""A certificate in brief: all that it takes to choose among many."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from imagesmith.facts.bugs import Bug, matching_bugs
from imagesmith.facts.versions import numbers, series
from imagesmith.findings import Finding

_DECISIVE = ("certified", "failed", "jit-only", "withdrawn")
_PASSED = {"native", "runtime-ptx"}


@dataclass(frozen=True)
class Entry:
    """A certificate in brief."""

    config_digest: str
    arch: int
    created: datetime
    verdict: str  # or withdrawn
    name: str  # of the image, without an arch
    reference: str
    image_id: str
    platform: str
    matrix: str | None
    is_cell: bool
    l4t: str | None
    frameworks: Mapping[str, tuple[str, str]]  # each one's version and CUDA, as loaded
    python: str | None
    driver_floor: str | None
    gpu: str | None
    driver: str | None
    waived: tuple[str, ...]
    only_strict: bool  # `--strict` alone stands against it
    engine: str  # its name
    path: Path | None = None
    remote: str | None = None  # pinned by digest, if a registry's signature bears it out
    reason: str = ""  # of a withdrawal

    @classmethod
    def from_fields(cls, fields: Any, path: Path | None = None) -> "Entry":
        if fields["schema"] != 1:
            raise ValueError(f"it is in format {fields['schema']}")
        image, gpu = fields["image"], fields["gpu"] or {}
        loaded = {name: found for name, found in fields["loaded"].items() if found["cuda"]}
        declared, reference = image.get("declared") or {}, str(image["reference"])
        own = re.fullmatch(r"imagesmith:(.+?)(-sm\d+)+", reference)
        was_built = (
            own and declared and own[1].startswith(f"{image['matrix']}-{declared['framework']}")
        )
        first = sorted(loaded, key=lambda name: name != declared.get("framework"))
        codes = [finding["code"] for finding in fields["findings"]]
        return cls(
            image["config_digest"],
            int(fields["arch"]),
            datetime.fromisoformat(fields["created"]).astimezone(UTC),
            fields["verdict"],
            image.get("name") or (own[1] if own else reference),
            reference,
            image.get("id") or image["config_digest"],
            image["platform"],
            image.get("matrix"),
            bool(image.get("cell", was_built)),
            declared.get("l4t"),
            {n: (loaded[n]["version"].partition("+")[0], series(loaded[n]["cuda"])) for n in first},
            next((series(found["python"]) for found in loaded.values()), None),
            fields["driver_floor"],
            gpu.get("name"),
            gpu.get("driver"),
            tuple(fields["policy"]["waive"]),
            fields["verdict"] == "jit-only" and "ptx-jit" not in codes,
            fields["engine"].partition(" ")[0],
            path,
        )

    def is_whole_pass(self) -> bool:
        """Of its file, the ledger has read only the head."""
        try:
            fields = json.loads(self.path.read_bytes() if self.path else "")
            passed = {check["status"] for check in fields["checks"]} - {"not-applicable"}
            return bool(fields["record"]["complete"] and passed and passed <= _PASSED)
        except (OSError, ValueError, KeyError, TypeError):
            return False

    @property
    def rank(self) -> tuple[Any, ...]:
        """Among images of the same frameworks, the newest release wins."""
        releases = [(numbers(version), numbers(cuda)) for version, cuda in self.frameworks.values()]
        return releases, numbers(self.python or ""), self.created

    @property
    def is_decisive(self) -> bool:
        return self.verdict in _DECISIVE and not self.only_strict

    @property
    def bugs(self) -> list[Bug]:
        """By today's facts, which may know more than those that it was certified under."""
        releases = self.frameworks.items()
        return [bug for name, found in releases for bug in matching_bugs(name, *found, self.arch)]

    @property
    def blocking_bugs(self) -> list[Finding]:
        return [bug.finding for bug in self.bugs if bug.confirmed and bug.id not in self.waived]
