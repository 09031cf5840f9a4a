"""Targets of a scan that are yet to be built: a lock, a matrix, a project or a package."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from imagesmith._util.network import Network
from imagesmith.builder.preview import Preview
from imagesmith.builder.settings import image_env, image_labels
from imagesmith.builder.wheel_sets import wheel_sets
from imagesmith.config.matrix_file import DEFAULT_FILES
from imagesmith.config.packages import Packages
from imagesmith.config.project import main_file
from imagesmith.model.errors import ImagesmithError, InputError
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.labels import EXTENSIONS_LABEL
from imagesmith.model.packages import package_name
from imagesmith.model.platform import Platform, parse_platform
from imagesmith.model.progress import Progress
from imagesmith.options.cells import Cells
from imagesmith.resolve.cell import Cell, Plan
from imagesmith.resolve.lockfile import Lock, Stack, read_lock
from imagesmith.resolve.system.debian import own_base
from imagesmith.resolve.uv import Target
from imagesmith.scan.listing import Report
from imagesmith.scan.targets import Opened, TargetReader
from imagesmith.scan.tree import Tree
from imagesmith.workflows.selection import Selection
from imagesmith.workflows.subjects import Subject

_BUILD_ONLY = ("build", "extensions")  # layers of a lock that the finished image lacks


@dataclass(frozen=True)
class Planned:
    reader: TargetReader
    gpus: Sequence[FleetGpu]  # none for the matrix's own, or else this host's
    platform: str | None
    engine_name: str
    progress: Progress

    def selection(self, cells: Cells) -> Selection:
        cells = replace(cells, platform=self.platform)
        selection = Selection(
            cells, self.engine_name, self.progress, is_for_here=not self.gpus, writes_lock=False
        )
        selection.named_gpus = tuple(self.gpus)
        return selection

    def of_cells(self, name: str, kind: str, cells: Cells) -> list[Subject]:
        selection = self.selection(cells)
        if selection.matrix.dockerfile:
            message = f"Only a build shows what {selection.matrix.dockerfile} installs."
            raise InputError(message, "Run `imagesmith build`, or scan the image.")
        subjects = subjects_of(name, kind, selection, selection.plan(), self.reader)
        if not subjects:
            message = f"The `exclude` rules of {name} leave no image for these GPUs."
            raise InputError(message, "Name other GPUs, or change the rules.")
        return subjects

    def of_lock(self, name: str, path: Path) -> list[Subject]:
        """Returns each set of packages in the lock, as it is, for every GPU."""
        lock = read_lock(path)
        stacks = {key: stack for key, stack in lock.stacks.items() if "+" not in key}
        if not stacks:
            raise InputError(f"{path} holds no packages.", "Run `imagesmith lock`.")
        files, network = self._sources_beside(path)
        subjects = []
        for key, stack in stacks.items():
            platform = parse_platform(stack.platform)
            python = re.search(r"py(3\.\d+)", key)
            torch_index = next(filter(None, (each.torch_index for each in stack.packages)), None)
            target = Target(
                python[1] if python else "3.12",
                stack.glibc,
                torch_index,
                None,
                platform,
                files=files,
            )
            bases = _named_bases(lock, platform)
            unread = [f"the base {each}" for each in bases] if len(bases) > 1 else []
            unread += ["its extensions"] if f"{key}+build" in lock.stacks else []
            labels = {EXTENSIONS_LABEL: " ".join(_named_by_the_user(stack))}
            preview = Preview(stack.packages, target, network, labels=labels, unread=unread)
            base = bases[0] if len(bases) == 1 else None
            subject = Subject(f"{name} ({key})", tuple(self.gpus), kind="lock")
            subjects.append(_previewed(subject, preview, base, self.reader, self.progress))
        return _named(name, subjects)

    def _sources_beside(self, lock: Path) -> tuple[Packages, Network]:
        """A lock has no addresses. Its matrix or project may name indexes and files."""
        matrices = (lock.with_suffix(default.suffix) for default in DEFAULT_FILES)
        if matrix := next(filter(Path.is_file, matrices), None):
            selection = self.selection(Cells(matrix=str(matrix)))
        elif main_file(lock.parent):
            selection = self.selection(Cells(project=str(lock.parent)))
        else:
            return Packages(), Network.from_host()
        return selection.own.packages, selection.network


def subjects_of(
    name: str, kind: str, selection: Selection, plan: Plan, reader: TargetReader
) -> list[Subject]:
    """Returns each set of packages that a build would install, for the GPUs that get it."""
    gpus = plan.matrix.gpus_with_drivers
    stacks: dict[str, list[Cell]] = {}
    for cell in plan.cells:
        stacks.setdefault(cell.stack, []).append(cell)
    subjects = []
    for stack, sharing in stacks.items():
        own = tuple(gpu for gpu in gpus if gpu.arch in {cell.axes.arch for cell in sharing})
        subject = Subject(f"{name} ({stack})", own, kind=kind, waive=plan.matrix.waive)
        subjects.append(_of_cell(subject, selection, plan, sharing[0], reader))
    for out in plan.excluded:
        if out.reasons[0].code != "excluded":  # the matrix itself wants no such image
            own = tuple(gpu for gpu in gpus if gpu.arch == out.axes.arch)
            subjects.append(
                Subject(f"{name} ({out.axes.id})", own, kind=kind, refusals=out.reasons)
            )
    return _named(name, subjects)


def _of_cell(
    subject: Subject, selection: Selection, plan: Plan, cell: Cell, reader: TargetReader
) -> Subject:
    locker = selection.renderer(plan).locker
    base = cell.base or plan.base
    try:
        pins = locker.pin(cell)
    except ImagesmithError as error:
        return replace(subject, error=error)
    sets = wheel_sets(pins, cell, base, offline=False)
    packages = [p for each in sets if each.layer not in _BUILD_ONLY for p in each.packages]
    packages += [package for package in pins.stack.packages if package.layer == "built"]
    unread = [extension.name for extension in cell.extras.extensions]
    unread += [name for name, kind in pins.folders.items() if kind == "cuda"]
    unread += ["the Jetson's own packages"] if base.jetpack else []
    unread += ["what `run` and `apt` add"] if plan.matrix.run or plan.matrix.apt else []
    preview = Preview(
        packages,
        locker.target(cell, pins.python),
        locker.network,
        image_env(cell, base) | plan.matrix.env,
        image_labels(cell, pins, plan.matrix.name),
        unread,
    )
    named = base.name if plan.matrix.base or base.jetpack else None
    return _previewed(subject, preview, named, reader, selection.progress)


def _previewed(
    subject: Subject,
    preview: Preview,
    base: str | None,
    reader: TargetReader,
    progress: Progress,
) -> Subject:
    def read(report: Report) -> Tree:
        below = reader.open(base).read(report) if base else None
        return preview.tree(below, partial(progress.detail, subject.name))

    return replace(subject, open=lambda: Opened(read), unread=tuple(preview.findings()))


def _named_bases(lock: Lock, platform: Platform) -> list[str]:
    """Debian's own holds nothing for a GPU."""
    found = []
    for key, entry in lock.bases.items():
        name = key.partition(" ")[0]
        if name not in (platform.debian_image, own_base(platform)):
            found.append(f"{name}@{entry.digest}" if entry.digest else name)
    return found


def _named(name: str, subjects: list[Subject]) -> list[Subject]:
    return [replace(subjects[0], name=name)] if len(subjects) == 1 else subjects


def _named_by_the_user(stack: Stack) -> Iterator[str]:
    extras = {package.name for package in stack.packages if package.layer == "extras"}
    names = (re.split(r"[^\w.-]", text)[0] for text in stack.requirements)
    return (name for name in names if package_name(name) in extras)
