"""`scan`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from imagesmith._util.network import Network
from imagesmith._util.text import size
from imagesmith.api import answers, arguments
from imagesmith.api.arguments import File, Word, Words, command, engine_name
from imagesmith.config import values
from imagesmith.config.flags import read_archs, read_flag, read_one
from imagesmith.model.errors import HostError
from imagesmith.model.packages import waived_packages
from imagesmith.model.progress import Progress, Task
from imagesmith.model.versions import numbers
from imagesmith.scan.binary import count_targets
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge import Judged, ScanJudge, worst
from imagesmith.scan.targets import read_target

if TYPE_CHECKING:
    from imagesmith.engine.interface import Engine


@command
def scan(
    target: File,
    *,
    arch: Words = None,
    driver: Word | None = None,
    platform: str | None = None,
    extension: Words = None,
    waive: Words = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Scan:
    """Reads the GPU code in an image, wheel, folder or binary."""
    task = Task(progress or Progress(), arguments.word("target", target))
    archs = read_archs(arguments.words("arch", arch)) or _host_archs()
    version = (
        read_one("driver", values.driver, arguments.word("driver", driver)) if driver else None
    )
    total = 0

    def report(path: str, count: int) -> None:
        nonlocal total
        task.detail(f"{size(total)} read; {path}")
        total += count

    task.stage("scanning")
    local = partial(_engine_if_any, engine_name(engine), task.progress)
    inventory = Inventory(
        read_target(task.name, platform or "linux/amd64", local, report), platform
    )
    extensions = inventory.extensions(arguments.words("extension", extension))
    waivers = read_flag("waive", values.waiver, arguments.words("waive", waive))
    judge = ScanJudge(inventory, extensions, waived_packages(waivers), version)
    reports = [judge.on(each) for each in archs]
    findings = [finding for each in reports for finding in (*each.blockers, *each.warnings)]
    findings += judge.warnings
    floors = [floor.driver for each in reports for floor in each.floors]
    rows = zip(*(each.files for each in reports), strict=True)
    return answers.Scan(
        target=task.name,
        kind=inventory.tree.kind,
        verdict=worst(each.verdict for each in reports),
        archs={str(each.arch): each.verdict for each in reports},
        files=tuple(_file(row, archs) for row in rows),
        findings=tuple(dict.fromkeys(findings)),
        driver_floor=max(floors, key=numbers, default=None),
    )


def _file(row: Sequence[Judged], archs: Sequence[int]) -> answers.ScannedFile:
    """`row` has one file, as judged for each arch."""
    file, binary = row[0].file, row[0].file.binary
    by_arch = {}
    for arch, judged in zip(archs, row, strict=True):
        by_arch[str(arch)] = answers.FileOnArch(
            verdict=judged.verdict,
            via=judged.assessment.via,
            role=judged.role,
            note=judged.note,
        )
    return answers.ScannedFile(
        path=file.path,
        package=file.package,
        format=binary.format,
        size=binary.size,
        verdict=worst(judged.verdict for judged in row),
        sass=count_targets(binary.modules, "sass"),
        ptx=count_targets(binary.modules, "ptx"),
        lto=count_targets(binary.modules, "lto"),
        extra={kind: count_targets(binary.extra, kind) for kind in ("sass", "ptx", "lto")},
        needs=binary.needs,
        archs=by_arch,
    )


def _engine_if_any(name: str, progress: Progress) -> "Engine | None":
    from imagesmith.engine.connect import connect  # slow to import

    try:
        return connect(name, Network(), progress, may_download=False)
    except HostError:
        if name != "auto":
            raise
        return None


def _host_archs() -> Sequence[int]:
    from imagesmith.gpu.discovery import find_gpus  # slow to import

    return find_gpus().default_archs()
