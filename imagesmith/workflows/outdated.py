"""`outdated`: tries newer releases in the matrix, and reports which GPUs each would lose."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN, Version

from imagesmith._util.jobs import Jobs
from imagesmith._util.text import sentence, suggest
from imagesmith._util.threads import results_of
from imagesmith.config.packages import name_in
from imagesmith.config.trial import AXES, Trial
from imagesmith.frameworks.registry import aliases, framework_of_package
from imagesmith.history.fit import losses, new_doubts, newer_than, served
from imagesmith.model.answers import upgrading as answers
from imagesmith.model.errors import HostError, ImagesmithError, InputError, UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import FleetGpu, oldest_driver
from imagesmith.model.progress import Progress, Task
from imagesmith.model.versions import numbers, series
from imagesmith.options.cells import Cells
from imagesmith.resolve.cell import Cell, Plan
from imagesmith.resolve.uv_errors import conflict_in
from imagesmith.scan.targets import TargetReader, reading
from imagesmith.workflows.planned import subjects_of
from imagesmith.workflows.releases import releases
from imagesmith.workflows.scanner import Scanner, counting, keys_of
from imagesmith.workflows.selection import Selection
from imagesmith.workflows.subjects import Subject

_TASK = "newer releases"
_AT_ONCE = 4
_MOST_TRIED = 5  # series of a package, until one fits; each takes a resolution

_ReasonsByArch = dict[int, Sequence[Finding]]


def outdated(
    cells: Cells,
    names: Sequence[str],
    engine_name: str,
    progress: Progress,
    *,
    lists_all: bool,
    scans: bool,
) -> answers.Outdated:
    """Lists the newer releases of what a matrix names, and which GPUs each would lose."""
    is_for_here = not (cells.arch or cells.fleet)
    selection = Selection(
        cells, engine_name, progress, "compare", is_for_here=is_for_here, writes_lock=False
    )
    plan = _plan_for_comparing(selection)
    if not plan.cells:
        why = plan.excluded[0].reasons[0].message if plan.excluded else ""
        raise InputError(f"The matrix gives no image. {why}".strip(), "See `imagesmith plan`.")
    current = _current_versions(plan)
    requested = [aliases().get(name, name) for name in map(canonicalize_name, names)]
    for name in requested:
        if name not in current:
            raise InputError(f"The matrix does not name {name}.", suggest(name, current))
    progress.stage(_TASK, "trying")
    with closing(Jobs(1 if scans else _AT_ONCE)) as jobs:
        survey = _Survey(selection, plan, lists_all, scans, jobs)
        futures = []
        for name in requested or current:
            futures.append(jobs.start(name, partial(survey.package, name, current[name])))
        return answers.Outdated(packages=tuple(results_of(futures)))


def _plan_for_comparing(selection: Selection) -> Plan:
    """Resolves the matrix, and raises the error if an index kept versions from being chosen.

    An index that fails later, such as PyTorch's own, only keeps the files from being pinned.
    """
    plan = selection.plan()
    cells = []
    for cell in plan.cells:
        if not isinstance(cell.unresolved, HostError):
            cells.append(cell)
        elif cell.choice and selection.purpose == "compare":
            cells.append(replace(cell, unresolved=None))
        else:
            raise cell.unresolved
    return replace(plan, cells=tuple(cells))


def _current_versions(plan: Plan) -> dict[str, list[str]]:
    """Returns the versions in use of everything that the matrix names, oldest first."""
    in_use: dict[str, set[str]] = {}
    for cell in plan.cells:
        if cell.unresolved:
            raise cell.unresolved
        is_exact_list = cell.conda and not cell.conda.request.specs
        versions = {} if is_exact_list else dict(cell.axes.releases)
        for axis in AXES:
            if any(map(numbers, getattr(plan.matrix, axis))):
                versions[axis] = series(getattr(cell.axes, axis))
        for name, version in _named_packages(cell).items():
            usual_name = aliases().get(name) or framework_of_package(name)
            versions.setdefault(usual_name or canonicalize_name(name), version)
        for name, version in versions.items():
            if re.fullmatch(VERSION_PATTERN, version, re.VERBOSE):  # conda has others, such as 9e
                in_use.setdefault(name, set()).add(Version(version).public)
    return {name: sorted(versions, key=Version) for name, versions in in_use.items()}


def _named_packages(cell: Cell) -> dict[str, str]:
    """Returns the version of each package that the user named for this cell."""
    versions = {package.name: package.version for package in cell.chosen if not package.is_indirect}
    named = set(map(name_in, cell.extras.pip))
    for name, version in cell.pinned_versions.items():
        if name in named:
            versions[name] = version
    return versions


def _conflict(plan: Plan, name: str) -> Finding | None:
    """Says why the packages cannot be installed together, if that is so on every GPU."""
    errors = [cell.unresolved for cell in plan.cells]
    if not (errors and all(errors) and isinstance(errors[0], UnsatisfiableError)):
        return None
    message = sentence(conflict_in(errors[0], name) or str(errors[0]))
    return replace(errors[0].finding, message=message)


@dataclass(frozen=True)
class _Survey:
    """Compares today's plan with the plans that newer releases would give."""

    selection: Selection
    today: Plan
    lists_all: bool
    scans: bool
    jobs: Jobs

    def package(self, name: str, current: Sequence[str]) -> answers.OutdatedPackage:
        """Returns the newer releases of one package. An index that fails stops no other package."""
        try:
            newer = tuple(self._newer_releases(name, current[-1]))
        except HostError as error:
            return answers.OutdatedPackage(
                name=name, current=tuple(current), newer=(), error=error.finding
            )
        return answers.OutdatedPackage(name=name, current=tuple(current), newer=newer, error=None)

    @property
    def _task(self) -> Task:
        return Task(self.selection.progress, _TASK)

    def _newer_releases(self, name: str, current: str) -> Iterator[answers.NewRelease]:
        """Tries newer releases, newest first. Where that is slow, stops at the first that fits."""
        versions = newer_than(current, releases(self.selection, name), self.lists_all)
        is_quick = self.selection.own.packages.is_empty and not self.scans
        for count, version in enumerate(versions, 1):
            self.jobs.require_open()
            self._task.detail(f"{name} {version}")
            release = self._try_release(Trial(name, version))
            yield release
            is_usable = release.fits in ("yes", "unconfirmed")
            if not (self.lists_all or is_quick) and (is_usable or count == _MOST_TRIED):
                return

    def _try_release(self, trial: Trial) -> answers.NewRelease:
        """Resolves the matrix with one release changed, and compares that with today's plan."""
        selection = replace(
            self.selection,
            cells=replace(self.selection.cells, only=()),
            progress=Progress(),
            purpose="render" if self.scans else "compare",
            trial=trial,
            compared_with=None if self.scans else self.selection,
        )
        plan = _plan_for_comparing(selection)
        conflict = _conflict(plan, trial.name)
        if conflict:
            return answers.NewRelease(
                version=trial.version,
                fits="conflict",
                loses=(),
                driver_floor=None,
                findings=(conflict,),
            )
        reasons = losses(self.today, plan)
        doubts = new_doubts(self.today, plan)
        if self.scans:
            scanned, doubts = self._scan_plan(selection, plan)
            for arch in scanned.keys() & served(self.today):
                reasons[arch] = scanned[arch]
        lost = self._lost_gpus(reasons)
        fits: Literal["no", "unconfirmed", "yes"] = "yes"
        if lost:
            fits = "no"
        elif doubts:
            fits = "unconfirmed"
        return answers.NewRelease(
            version=trial.version,
            fits=fits,
            loses=lost,
            driver_floor=oldest_driver(cell.driver_floor for cell in plan.cells),
            findings=tuple(dict.fromkeys(doubts)),
        )

    def _lost_gpus(self, reasons: _ReasonsByArch) -> tuple[answers.LostGpu, ...]:
        """Returns the fleet's GPUs whose arch has reasons against it."""
        lost = []
        for gpu in self._fleet():
            if reasons.get(gpu.arch):
                why = tuple(reasons[gpu.arch])
                lost.append(answers.LostGpu(gpu=gpu.label, arch=str(gpu.arch), reasons=why))
        return tuple(lost)

    def _fleet(self) -> list[FleetGpu]:
        """Lists the matrix's GPUs, each arch only with its oldest driver, as it was planned."""
        matrix = self.today.matrix
        gpus = matrix.gpus_with_drivers
        return [gpu for gpu in gpus if gpu.driver == matrix.drivers.get(gpu.arch)]

    def _scan_plan(self, selection: Selection, plan: Plan) -> tuple[_ReasonsByArch, list[Finding]]:
        """Scans a plan's wheels. Returns what stands against each arch, and what stays in doubt."""
        reasons: _ReasonsByArch = {}
        doubts: list[Finding] = []
        reader = TargetReader(str(plan.base.platform), lambda: selection.engine_if_any)
        with closing(reader):
            for subject in subjects_of(_TASK, "matrix", selection, plan, reader):
                try:
                    self._scan_subject(subject, reasons, doubts)
                except HostError:
                    raise
                except ImagesmithError as error:
                    for gpu in subject.gpus:
                        reasons[gpu.arch] = [error.finding]
        return reasons, doubts

    def _scan_subject(
        self, subject: Subject, reasons: _ReasonsByArch, doubts: list[Finding]
    ) -> None:
        """Scans one set of wheels, and adds its findings to `reasons` or to `doubts`."""
        if subject.error:
            raise subject.error
        if subject.open is None:
            return
        keys = keys_of(subject.gpus)
        with reading(subject.name):
            report = counting(self._task.detail)
            row = Scanner(None, (), ()).scan(subject, subject.open(), keys, report)
        for gpu, key in keys.items():
            judged = row.cells[key]
            if judged.verdict in ("unsupported", "jit-only"):
                reasons[gpu.arch] = judged.findings
            else:
                doubts += judged.findings
