"""Scans a target for some archs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from imagesmith.errors import HostError
from imagesmith.facts.archs import parse_arch
from imagesmith.findings import Finding
from imagesmith.flows.flags import read_flag, read_one
from imagesmith.flows.requests import Scan
from imagesmith.matrix import values
from imagesmith.network import Network
from imagesmith.progress import Progress
from imagesmith.scan.binary import count_targets
from imagesmith.scan.hygiene import hygiene
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge import ArchReport, Judged, judge_arch, worst
from imagesmith.scan.targets import read_target
from imagesmith.text import size

if TYPE_CHECKING:
    from imagesmith.engine.interface import Engine


@dataclass(frozen=True)
class Scanned:
    target: str
    kind: str
    reports: Sequence[ArchReport]
    findings: Sequence[Finding]

    @property
    def verdict(self) -> str:
        return worst(each.verdict for each in self.reports)

    @property
    def rows(self) -> list[tuple[Judged, ...]]:
        """Each file, as judged for each arch."""
        return list(zip(*(each.files for each in self.reports), strict=True))

    def fields(self) -> dict[str, Any]:
        """These are a promise: add to them, and change none."""
        files = []
        for row in self.rows:
            file = row[0].file
            kinds = ("sass", "ptx", "lto")
            files.append(
                {
                    "path": file.path,
                    "package": file.package,
                    "format": file.binary.format,
                    "size": file.binary.size,
                    "verdict": worst(judged.assessment.verdict for judged in row),
                    **{kind: count_targets(file.binary.modules, kind) for kind in kinds},
                    "extra": {kind: count_targets(file.binary.extra, kind) for kind in kinds},
                    "needs": file.binary.needs,
                    "archs": {
                        str(each.arch): {
                            "verdict": judged.assessment.verdict,
                            "via": judged.assessment.via,
                            "role": judged.role,
                            "note": judged.note,
                        }
                        for each, judged in zip(self.reports, row, strict=True)
                    },
                }
            )
        return {
            "target": self.target,
            "kind": self.kind,
            "verdict": self.verdict,
            "archs": {str(each.arch): each.verdict for each in self.reports},
            "files": files,
            "findings": [vars(finding) for finding in self.findings],
        }


def scan(asked: Scan, progress: Progress) -> Scanned:
    archs = read_flag("arch", parse_arch, asked.arch) or _host_archs()
    driver = read_one("driver", values.driver, asked.driver) if asked.driver else None
    total = 0

    def engine() -> "Engine | None":
        from imagesmith.engine.connect import connect

        try:
            return connect(asked.engine, Network(), progress, may_download=False)
        except HostError:
            if asked.engine != "auto":
                raise
            return None

    def report(path: str, count: int) -> None:
        nonlocal total
        progress.detail(asked.target, f"{size(total)} read; {path}")
        total += count

    progress.stage(asked.target, "scanning")
    inventory = Inventory(read_target(asked.target, asked.platform, engine, report))
    extensions = inventory.extensions(asked.extension)
    reports = [judge_arch(inventory, arch, driver, extensions) for arch in archs]
    by_arch = (finding for each in reports for finding in (*each.blockers, *each.findings))
    findings = list(dict.fromkeys([*by_arch, *hygiene(inventory)]))
    return Scanned(asked.target, inventory.tree.kind, reports, findings)


def _host_archs() -> Sequence[int]:
    from imagesmith.engine.gpus import find_gpus

    return find_gpus().default_archs()
