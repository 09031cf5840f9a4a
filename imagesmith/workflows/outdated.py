"""`outdated`."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from packaging.utils import canonicalize_name
from packaging.version import Version

from imagesmith._util.jobs import Jobs
from imagesmith._util.text import sentence, suggest
from imagesmith.config.trial import AXES, Trial
from imagesmith.frameworks.registry import aliases, recipes
from imagesmith.history.fit import losses, newer_than, served
from imagesmith.model import answers
from imagesmith.model.errors import HostError, ImagesmithError, InputError, UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import FleetGpu, oldest_driver
from imagesmith.model.progress import Progress, Task
from imagesmith.model.versions import numbers, series
from imagesmith.options.cells import Cells
from imagesmith.resolve.cell import Plan
from imagesmith.resolve.locker import locked_versions
from imagesmith.resolve.uv_errors import conflict_in
from imagesmith.scan.targets import TargetReader, reading
from imagesmith.workflows.planned import subjects_of
from imagesmith.workflows.releases import releases
from imagesmith.workflows.scanner import Scanner, counting, keys_of
from imagesmith.workflows.selection import Selection

_TASK = "newer releases"
_AT_ONCE = 4
_MOST_TRIED = 5  # of a package's series, until one fits; each takes a resolution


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
    selection = Selection(cells, engine_name, progress, is_for_here=is_for_here, writes_lock=False)
    plan = selection.plan()
    if not plan.cells:
        why = plan.excluded[0].reasons[0].message if plan.excluded else ""
        raise InputError(f"The matrix gives no image. {why}".strip(), "See `imagesmith plan`.")
    current = _current(selection, plan)
    asked = [canonicalize_name(each) for each in names]
    chosen = [aliases().get(name, name) for name in asked] or list(current)
    for name in (name for name in chosen if name not in current):
        raise InputError(f"The matrix does not name {name}.", suggest(name, current))
    progress.stage(_TASK, "trying")
    with closing(Jobs(1 if scans else _AT_ONCE)) as jobs:
        survey = _Survey(selection, plan, lists_all, scans, jobs)
        started: list[Future[answers.OutdatedPackage]] = [
            jobs.start(name, partial(survey.package, name, current[name])) for name in chosen
        ]
        return answers.Outdated(packages=tuple(each.result() for each in started))


def _current(selection: Selection, plan: Plan) -> dict[str, list[str]]:
    """The versions in use, oldest first: as the lock has them, or else as they would be locked."""
    found: dict[str, set[str]] = {}
    for cell in plan.cells:
        if cell.unresolved:
            raise cell.unresolved
        versions = dict(cell.axes.releases)
        for axis in AXES:
            if any(map(numbers, getattr(plan.matrix, axis))):
                versions[axis] = series(getattr(cell.axes, axis))
        for name, version in locked_versions(selection.lock, cell).items():
            owners = (each.name for each in recipes().values() if each.is_package(name))
            versions.setdefault(next(owners, name), version)
        for name, version in versions.items():
            if numbers(version):
                found.setdefault(name, set()).add(Version(version).public)
    return {name: sorted(versions, key=Version) for name, versions in found.items()}


def _conflict(plan: Plan, name: str) -> Finding | None:
    """Says why the packages cannot be installed together, if that is so on every GPU."""
    errors = [cell.unresolved for cell in plan.cells]
    first = errors[0] if errors and all(errors) else None
    if not isinstance(first, UnsatisfiableError):
        return None
    message = sentence(conflict_in(first, name) or str(first))
    return replace(first.finding, message=message)


@dataclass(frozen=True)
class _Survey:
    selection: Selection
    today: Plan
    lists_all: bool
    scans: bool
    jobs: Jobs

    def package(self, name: str, current: Sequence[str]) -> answers.OutdatedPackage:
        """An index that fails for one package stops no other."""
        task = Task(self.selection.progress, _TASK)
        try:
            newer, error = tuple(self._newer(name, current, task)), None
        except HostError as trouble:
            newer, error = (), trouble.finding
        return answers.OutdatedPackage(name=name, current=tuple(current), newer=newer, error=error)

    def _newer(self, name: str, current: Sequence[str], task: Task) -> Iterator[answers.NewRelease]:
        listed = newer_than(current[-1], releases(self.selection, name), self.lists_all)
        is_quick = self.selection.own.packages.is_empty and not self.scans
        for count, version in enumerate(listed, 1):
            self.jobs.require_open()
            task.detail(f"{name} {version}")
            release = self._release(Trial(name, version), task)
            yield release
            is_usable = release.fits in ("yes", "unconfirmed")
            if not (self.lists_all or is_quick) and (is_usable or count == _MOST_TRIED):
                return

    def _release(self, trial: Trial, task: Task) -> answers.NewRelease:
        selection = replace(self.selection, trial=trial, progress=Progress())
        selection.cells = replace(selection.cells, only=())
        plan = selection.plan()
        for cell in plan.cells:
            if isinstance(cell.unresolved, HostError):
                raise cell.unresolved
        if conflict := _conflict(plan, trial.name):
            return answers.NewRelease(
                version=trial.version,
                fits="conflict",
                loses=(),
                driver_floor=None,
                findings=(conflict,),
            )
        against = losses(self.today, plan)
        doubts = [w for cell in plan.cells for w in cell.warnings if w.code == "unknown"]
        if self.scans:
            scanned, doubts = self._scanned(selection, plan, task)
            against |= {arch: scanned[arch] for arch in scanned.keys() & served(self.today)}
        lost = [
            answers.LostGpu(gpu=gpu.label, arch=str(gpu.arch), reasons=tuple(why))
            for gpu in self._fleet()
            if (why := against.get(gpu.arch))
        ]
        return answers.NewRelease(
            version=trial.version,
            fits="no" if lost else "unconfirmed" if doubts else "yes",
            loses=tuple(lost),
            driver_floor=oldest_driver(cell.driver_floor for cell in plan.cells),
            findings=tuple(dict.fromkeys(doubts)),
        )

    def _fleet(self) -> list[FleetGpu]:
        """Each arch with its oldest driver, which is what it was planned for."""
        matrix = self.today.matrix
        gpus = matrix.gpus_with_drivers
        return [gpu for gpu in gpus if gpu.driver == matrix.drivers.get(gpu.arch)]

    def _scanned(
        self, selection: Selection, plan: Plan, task: Task
    ) -> tuple[dict[int, Sequence[Finding]], list[Finding]]:
        """Returns what the wheels themselves have against each arch, and what stays in doubt."""
        against: dict[int, Sequence[Finding]] = {}
        doubts: list[Finding] = []
        with closing(
            TargetReader(str(plan.base.platform), lambda: selection.engine_if_any)
        ) as reader:
            for subject in subjects_of(_TASK, "matrix", selection, plan, reader):
                try:
                    if subject.error:
                        raise subject.error
                    if subject.open is None:
                        continue
                    keys = keys_of(subject.gpus)
                    with reading(subject.name):
                        row = Scanner(None, (), ()).scan(
                            subject, subject.open(), keys, counting(task.detail)
                        )
                except HostError:
                    raise
                except ImagesmithError as error:
                    against |= {gpu.arch: [error.finding] for gpu in subject.gpus}
                    continue
                for gpu, key in keys.items():
                    cell = row.cells[key]
                    if cell.verdict in ("unsupported", "jit-only"):
                        against[gpu.arch] = cell.findings
                    else:
                        doubts += cell.findings
        return against, doubts
