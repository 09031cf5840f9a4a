"""Summarises a certificate in the few fields that are needed to choose among many."""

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
    """Summarises one certificate, from this host's store or from a registry."""

    config_digest: str
    arch: int
    created: datetime
    verdict: str  # the certificate's verdict, or "withdrawn"
    name: str  # of the image, without an arch
    reference: str
    image_id: str
    platform: str
    matrix: str | None
    is_cell: bool  # whether a matrix built this very image
    contents: Contents  # the versions that the suite loaded
    driver_floor: str | None
    gpu: str | None
    driver: str | None
    waived: tuple[str, ...]
    only_strict: bool  # whether the image would have passed without `--strict`
    engine: str  # the name of the engine, without its version
    path: Path | None = None
    remote: str | None = None  # the reference by digest, if the certificate is from a registry
    reason: str = ""  # of a withdrawal
    is_environment: bool = False
    compat_driver: CompatDriver | None = None
    own_driver: str | None = None

    @classmethod
    def from_fields(cls, fields: Any, path: Path | None = None) -> "Entry":
        """Makes an entry from the parsed JSON of a certificate. The head of the file is enough."""
        if fields["schema"] != 1:
            raise ValueError(f"it is in format {fields['schema']}")
        image, gpu = fields["image"], fields["gpu"] or {}
        declared = None
        if image.get("declared"):
            declared = from_stored_form(image["declared"])
        name, is_cell = _name_and_is_cell(image, declared)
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
        """Returns whether the certificate's file is whole, and shows that every check passed.

        The ledger has read only the head of the file, so this reads the rest.
        """
        if self.path is None:
            return False
        try:
            fields = json.loads(self.path.read_bytes())
            statuses = {check["status"] for check in fields["checks"]}
            return shows_a_pass(fields["record"]["complete"], statuses)
        except (OSError, ValueError, KeyError, TypeError):
            return False

    @property
    def rank(self) -> tuple[Any, ...]:
        """Returns a sort key for images of the same frameworks. The highest key is the best.

        It compares the frameworks' releases and CUDA, then Python, then the time of the run.
        """
        releases = [self.rank_of(name) for name in self.contents.frameworks]
        return releases, numbers(self.contents.python), self.created

    def rank_of(self, framework: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Returns the version of one framework and the version of its CUDA, as a sort key."""
        contents = self.contents
        return numbers(contents.version_of(framework)), numbers(contents.cuda_of(framework))

    @property
    def is_decisive(self) -> bool:
        """Returns whether the verdict overrules earlier verdicts on the image.

        `error`, `inspected` and a failure that only `--strict` caused overrule nothing.
        """
        return self.verdict in _DECISIVE and not self.only_strict

    @property
    def bugs(self) -> list[Bug]:
        """Lists the image's bugs that are known today, also those found after it was certified."""
        bugs = []
        for name, version in self.contents.releases:
            bugs += matching_bugs(name, version, self.contents.cuda_of(name), self.arch)
        return bugs

    @property
    def blocking_bugs(self) -> list[Finding]:
        """Returns a finding for each known bug that is confirmed and that was not waived."""
        return [bug.finding for bug in self.bugs if bug.confirmed and bug.id not in self.waived]


def shows_a_pass(is_complete: bool, statuses: set[str]) -> bool:
    """Returns whether a run came to its end, some check applied, and all that applied passed."""
    applied = statuses - {"not-applicable"}
    return bool(is_complete and applied and applied <= _PASSED)


def _name_and_is_cell(image: Any, declared: Contents | None) -> tuple[str, bool]:
    """Returns the image's name, and whether a matrix built this very image.

    Early certificates store neither, so there both are worked out from the image's tag.
    """
    if image.get("name"):
        return image["name"], bool(image.get("cell"))
    if declared:
        axes = Axes(declared.releases, declared.cuda, declared.cudnn, declared.python)
        name = f"{image['matrix']}-{axes.stack}"
        if image["reference"].startswith(f"{REPOSITORY}:{name}-"):
            return name, True
    return str(image["reference"]), False


def _loaded_contents(loaded: Any, declared: Contents | None) -> Contents:
    """Converts a certificate's `loaded` versions to `Contents`, leaving out CPU-only frameworks.

    The image's declared framework comes first, and gives the CUDA, cuDNN and Python.
    """
    l4t = declared.l4t if declared else None
    frameworks = [name for name, versions in loaded.items() if versions["cuda"]]
    if not frameworks:
        return Contents(l4t=l4t)
    if declared:
        frameworks.sort(key=lambda name: name != declared.framework)

    main = loaded[frameworks[0]]
    main_cuda = series(main["cuda"])
    releases, other_cudas = [], []
    for name in frameworks:
        version, _, _ = loaded[name]["version"].partition("+")
        releases.append((name, version))
        cuda = series(loaded[name]["cuda"])
        if cuda != main_cuda:
            other_cudas.append((name, cuda))
    return Contents(
        tuple(releases),
        main_cuda,
        main["cudnn"],
        series(main["python"]),
        l4t=l4t,
        other_cudas=tuple(other_cudas),
    )
