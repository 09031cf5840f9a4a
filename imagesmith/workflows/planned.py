"""Targets of a scan that are yet to be built: a lock, a matrix, a project or a package."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from imagesmith._util.network import Network
from imagesmith.builder.conda_preview import CondaPreview
from imagesmith.builder.preview import Preview
from imagesmith.builder.settings import image_env, image_labels
from imagesmith.builder.wheel_sets import wheel_sets
from imagesmith.config.conda_request import joined
from imagesmith.config.matrix_file import DEFAULT_FILES
from imagesmith.config.packages import Packages
from imagesmith.config.project_files import main_file
from imagesmith.model.errors import ImagesmithError, InputError
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.image_models import models_label
from imagesmith.model.labels import EXTENSIONS_LABEL
from imagesmith.model.packages import package_name
from imagesmith.model.platform import Platform, parse_platform
from imagesmith.model.progress import Progress
from imagesmith.options.cells import Cells
from imagesmith.resolve.cell import Cell, Plan
from imagesmith.resolve.conda.channels import Channels
from imagesmith.resolve.lockfile import Lock, Package, Stack, read_lock
from imagesmith.resolve.models.pinned import PinnedModel
from imagesmith.resolve.stacks import WHEELHOUSE_SUFFIX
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
    """Turns a lock, a matrix or a project into the sets of wheels that a scan reads."""

    reader: TargetReader
    gpus: Sequence[FleetGpu]  # if empty, the matrix's GPUs are taken, or else this host's
    platform: str | None
    engine_name: str
    progress: Progress

    def selection(self, cells: Cells) -> Selection:
        """Returns the selection of these cells for the scan's GPUs. It never writes the lock."""
        cells = replace(cells, platform=self.platform)
        selection = Selection(
            cells, self.engine_name, self.progress, is_for_here=not self.gpus, writes_lock=False
        )
        selection.named_gpus = tuple(self.gpus)
        selection.keeps_unfit_code = True
        return selection

    def of_cells(self, name: str, kind: str, cells: Cells) -> list[Subject]:
        """Resolves a matrix or a project, and returns a subject for each set of packages."""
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
        """Returns a subject for each set of packages in the lock, as it is, for every GPU."""
        lock = read_lock(path)
        image_keys = [key for key in lock.stacks if "+" not in key]  # the others are build tools
        if not image_keys:
            raise InputError(f"{path} holds no packages.", "Run `imagesmith lock`.")
        files, network = self._sources_beside(path)
        models = [PinnedModel(folder, model).in_image for folder, model in lock.models.items()]
        subjects = []
        for key in image_keys:
            stack = lock.stacks[key]
            target = _target_of_stack(key, stack, files)
            bases = _users_bases(lock, target.platform)
            base, unread = None, []
            if len(bases) == 1:
                base = bases[0]
            else:  # the lock does not say which base goes with this stack
                unread = [f"the base {other}" for other in bases]
            if f"{key}+build" in lock.stacks:
                unread.append("its extensions")
            labels = {EXTENSIONS_LABEL: " ".join(_packages_named_by_the_user(stack))}
            labels |= models_label(models)
            preview = Preview(stack.packages, target, network, labels=labels, unread=unread)
            preview = replace(preview, conda=_conda_of_stack(key, lock, files, network))
            subject = Subject(f"{name} ({key})", tuple(self.gpus), kind="lock")
            subjects.append(_with_preview(subject, preview, base, self.reader, self.progress))
        return _rename_if_alone(name, subjects)

    def _sources_beside(self, lock: Path) -> tuple[Packages, Network]:
        """Returns the indexes and addresses that the matrix or the project beside a lock names.

        The lock itself has no addresses.
        """
        for default in DEFAULT_FILES:
            matrix = lock.with_suffix(default.suffix)
            if matrix.is_file():
                selection = self.selection(Cells(matrix=str(matrix)))
                return selection.own.packages, selection.network
        if main_file(lock.parent):
            selection = self.selection(Cells(project=str(lock.parent)))
            return selection.own.packages, selection.network
        return Packages(), Network.from_host()


def subjects_of(
    name: str, kind: str, selection: Selection, plan: Plan, reader: TargetReader
) -> list[Subject]:
    """Returns a subject for each set of packages in a plan, and for each cell that cannot work."""
    gpus = plan.matrix.gpus_with_drivers
    cells_by_stack: dict[str, list[Cell]] = {}
    for cell in plan.cells:
        cells_by_stack.setdefault(cell.stack, []).append(cell)
    subjects = []
    for stack, cells in cells_by_stack.items():
        archs = {cell.axes.arch for cell in cells}
        its_gpus = tuple(gpu for gpu in gpus if gpu.arch in archs)
        subject = Subject(f"{name} ({stack})", its_gpus, kind=kind, waive=plan.matrix.waive)
        subjects.append(_with_wheels_of_cell(subject, selection, plan, cells[0], reader))
    for excluded in plan.excluded:
        if excluded.reasons[0].code == "excluded":  # the matrix itself wants no such image
            continue
        its_gpus = tuple(gpu for gpu in gpus if gpu.arch == excluded.axes.arch)
        title = f"{name} ({excluded.axes.id})"
        subjects.append(Subject(title, its_gpus, kind=kind, refusals=excluded.reasons))
    return _rename_if_alone(name, subjects)


def _with_wheels_of_cell(
    subject: Subject, selection: Selection, plan: Plan, cell: Cell, reader: TargetReader
) -> Subject:
    """Returns the subject with the wheels of a cell's image, or with the cell's error."""
    locker = selection.renderer(plan).locker
    base = cell.base or plan.base
    try:
        pins = locker.pin(cell)
    except ImagesmithError as error:
        return replace(subject, error=error)
    packages: list[Package] = []
    for wheels in wheel_sets(pins, cell, base, offline=False):
        if wheels.layer not in _BUILD_ONLY:
            packages += wheels.packages
    packages += [package for package in pins.stack.packages if package.layer == "built"]
    unread = [extension.name for extension in cell.extras.extensions]
    unread += [name for name, compiles in pins.folders.items() if compiles == "cuda"]
    if base.jetpack:
        unread.append("the Jetson's own packages")
    if plan.matrix.run or plan.matrix.apt:
        unread.append("what `run` and `apt` add")
    preview = Preview(
        packages,
        locker.target(cell, pins.python),
        locker.network,
        image_env(cell, base) | plan.matrix.env,
        image_labels(cell, pins, plan.matrix.name),
        unread,
        CondaPreview(cell.conda.locked, cell.conda.channels) if cell.conda else None,
    )
    base_to_read = base.name if plan.matrix.base or base.jetpack else None
    return _with_preview(subject, preview, base_to_read, reader, selection.progress)


def _with_preview(
    subject: Subject,
    preview: Preview,
    base: str | None,
    reader: TargetReader,
    progress: Progress,
) -> Subject:
    """Returns a subject that opens as the previewed wheels on top of the image `base`, if any."""

    def read(report: Report) -> Tree:
        base_tree = reader.open(base).read(report) if base else None
        return preview.tree(base_tree, partial(progress.detail, subject.name))

    return replace(subject, open=lambda: Opened(read), unread=tuple(preview.findings()))


def _target_of_stack(key: str, stack: Stack, files: Packages) -> Target:
    """Returns the target that a locked stack was resolved for. Its key names the Python."""
    match = re.search(r"py(3\.\d+)", key)
    python = match[1] if match else "3.12"
    torch_index = None
    for package in stack.packages:
        torch_index = torch_index or package.torch_index
    platform = parse_platform(stack.platform)
    return Target(python, stack.glibc, torch_index, None, platform, files=files)


def _conda_of_stack(key: str, lock: Lock, files: Packages, network: Network) -> CondaPreview | None:
    """Returns the conda environment below a locked stack. The stack's key ends with its key."""
    locked = lock.environments.get(key.rpartition("~")[2].removesuffix(WHEELHOUSE_SUFFIX))
    if locked is None:
        return None
    named = joined(files.conda).all_channels if files.conda else []
    return CondaPreview(locked, Channels(named, network))


def _users_bases(lock: Lock, platform: Platform) -> list[str]:
    """Lists the locked bases with their digests, without plain Debian, which has no GPU code."""
    bases = []
    for key, entry in lock.bases.items():
        name = key.partition(" ")[0]
        if name not in (platform.debian_image, own_base(platform)):
            bases.append(f"{name}@{entry.digest}" if entry.digest else name)
    return bases


def _rename_if_alone(name: str, subjects: list[Subject]) -> list[Subject]:
    """Gives a single subject the plain `name`, without its stack. Several keep their names."""
    if len(subjects) == 1:
        return [replace(subjects[0], name=name)]
    return subjects


def _packages_named_by_the_user(stack: Stack) -> Iterator[str]:
    """Yields the name of each requirement of a stack that is the user's, and not imagesmith's."""
    extras = {package.name for package in stack.packages if package.layer == "extras"}
    for requirement in stack.requirements:
        name = re.split(r"[^\w.-]", requirement)[0]
        if package_name(name) in extras:
            yield name
