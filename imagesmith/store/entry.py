"""A certificate in brief: all that it takes to choose among many."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from imagesmith.compat.bugs import Bug, matching_bugs
from imagesmith.model.cell import Axes
from imagesmith.model.contents import Contents, from_stored_form
from imagesmith.model.driver_floor import CompatDriver
from imagesmith.model.finding import Finding
from imagesmith.model.verdict import is_only_strict
from imagesmith.model.versions import numbers, series
from imagesmith.store.tags import REPOSITORY

_DECISIVE = ("certified", "failed", "jit-only", "withdrawn")
_PASSED = {"native", "runtime-ptx"}


@dataclass(frozen=True)
class Entry:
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
    contents: Contents  # as the suite loaded them
    driver_floor: str | None
    gpu: str | None
    driver: str | None
    waived: tuple[str, ...]
    only_strict: bool  # `--strict` alone stands against it
    engine: str  # its name
    path: Path | None = None
    remote: str | None = None  # pinned by digest, if a registry's signature bears it out
    reason: str = ""  # of a withdrawal
    is_environment: bool = False
    compat_driver: CompatDriver | None = None
    own_driver: str | None = None

    @classmethod
    def from_fields(cls, fields: Any, path: Path | None = None) -> "Entry":
        if fields["schema"] != 1:
            raise ValueError(f"it is in format {fields['schema']}")
        image, gpu = fields["image"], fields["gpu"] or {}
        declared = from_stored_form(image["declared"]) if image.get("declared") else None
        name, is_cell = _identity(image, declared)
        codes = [finding["code"] for finding in fields["findings"]]
        compat = fields.get("compat_driver")
        return cls(
            config_digest=image["config_digest"],
            arch=int(fields["arch"]),
            created=datetime.fromisoformat(fields["created"]).astimezone(UTC),
            verdict=fields["verdict"],
            name=name,
            reference=str(image["reference"]),
            image_id=image.get("id") or image["config_digest"],
            platform=image["platform"],
            matrix=image.get("matrix"),
            is_cell=is_cell,
            contents=_loaded_contents(fields["loaded"], declared),
            driver_floor=fields["driver_floor"],
            gpu=gpu.get("name"),
            driver=gpu.get("driver"),
            waived=tuple(fields["policy"]["waive"]),
            only_strict=is_only_strict(fields["verdict"], codes),
            engine=fields["engine"].partition(" ")[0],
            path=path,
            is_environment=bool(image.get("environment")),
            compat_driver=compat and CompatDriver(compat["version"], tuple(compat["branches"])),
            own_driver=fields.get("own_driver"),
        )

    def is_intact_pass(self) -> bool:
        """Checks the whole file, of which the ledger has read only the head."""
        try:
            fields = json.loads(self.path.read_bytes() if self.path else "")
            passed = {check["status"] for check in fields["checks"]} - {"not-applicable"}
            return bool(fields["record"]["complete"] and passed and passed <= _PASSED)
        except (OSError, ValueError, KeyError, TypeError):
            return False

    @property
    def rank(self) -> tuple[Any, ...]:
        """Among images of the same frameworks, the newest release wins."""
        releases = [self.rank_of(name) for name in self.contents.frameworks]
        return releases, numbers(self.contents.python), self.created

    def rank_of(self, framework: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        contents = self.contents
        return numbers(contents.version_of(framework)), numbers(contents.cuda_of(framework))

    @property
    def is_decisive(self) -> bool:
        return self.verdict in _DECISIVE and not self.only_strict

    @property
    def bugs(self) -> list[Bug]:
        """Lists the bugs known today, which may be more than when it was certified."""
        found = []
        for name, version in self.contents.releases:
            found += matching_bugs(name, version, self.contents.cuda_of(name), self.arch)
        return found

    @property
    def blocking_bugs(self) -> list[Finding]:
        return [bug.finding for bug in self.bugs if bug.confirmed and bug.id not in self.waived]


def _identity(image: Any, declared: Contents | None) -> tuple[str, bool]:
    """Returns the image's name, and whether it is a cell's own. Early certificates lack both."""
    if image.get("name"):
        return image["name"], bool(image.get("cell"))
    if declared:
        axes = Axes(declared.releases, declared.cuda, declared.cudnn, declared.python)
        name = f"{image['matrix']}-{axes.stack}"
        if image["reference"].startswith(f"{REPOSITORY}:{name}-"):
            return name, True
    return str(image["reference"]), False


def _loaded_contents(loaded: Any, declared: Contents | None) -> Contents:
    l4t = declared.l4t if declared else None
    with_cuda = [name for name, versions in loaded.items() if versions["cuda"]]
    if not with_cuda:
        return Contents(l4t=l4t)
    if declared:
        with_cuda.sort(key=lambda name: name != declared.framework)
    main = loaded[with_cuda[0]]
    cudas = {name: series(loaded[name]["cuda"]) for name in with_cuda}
    return Contents(
        tuple((name, loaded[name]["version"].partition("+")[0]) for name in with_cuda),
        series(main["cuda"]),
        main["cudnn"],
        series(main["python"]),
        l4t=l4t,
        other_cudas=tuple(pair for pair in cudas.items() if pair[1] != series(main["cuda"])),
    )
