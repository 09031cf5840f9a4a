"""Builds and tests one release at a time, for `bisect`, and keeps the results until it ends."""

import hashlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from imagesmith import __version__
from imagesmith._util import disk_cache, paths
from imagesmith._util.text import some
from imagesmith.certify.result import Result
from imagesmith.config.matrix_file import name_from
from imagesmith.config.trial import Trial
from imagesmith.model.answers import testing as answers
from imagesmith.model.errors import InputError
from imagesmith.model.progress import Progress
from imagesmith.model.project import TRIAL_PREFIX
from imagesmith.options.cells import Cells
from imagesmith.options.testing import Testing
from imagesmith.resolve.cell import Plan
from imagesmith.workflows.building import Building
from imagesmith.workflows.selection import Selection
from imagesmith.workflows.testing import options_of, results_of

_STORED = TypeAdapter(answers.Result)


@dataclass(frozen=True)
class Trials:
    """The builds of one bisection. `name` is the axis, framework or package that changes."""

    name: str
    cells: Cells
    testing: Testing
    engine_name: str
    progress: Progress

    @cached_property
    def selection(self) -> Selection:
        """Returns the images as the user selected them, with no release changed."""
        return self._select(self.cells, None)

    @property
    def own_checks(self) -> list[str]:
        """Lists the prefixes of the names of the user's own checks and workloads."""
        return ["workload.", *(f"{file.name}." for file in self.selection.own.checks)]

    def result_of(self, version: str) -> answers.Result:
        """Builds and certifies the image with one release, or reuses an earlier run's result.

        A release that has no build, or that fails to build, gets the verdict `error`.
        """
        trial = Trial(self.name, version)
        if self.selection.matrix.dockerfile and not trial.is_axis_of(self.selection.matrix):
            message = f"imagesmith cannot change {self.name} in a Dockerfile of your own."
            raise InputError(
                message, "Bisect the framework, cuda or python, which it passes as ARG."
            )
        selection = self._select(replace(self.cells, lock=self._lock_for(version)), trial)
        plan = self._plan(selection, version)
        if not plan.cells:
            axes, reasons = plan.excluded[0].axes, plan.excluded[0].reasons
            return results_of([Result(axes.arch, "error", reasons, cell=axes.id)])[0]
        key = f"{self._cache_folder}/results/{version}"
        stored = disk_cache.load(key)
        if stored and not self.testing.force:
            earlier = _STORED.validate_json(stored)
            (built,) = Building(selection, None).run(plan)
            if built.image_id == earlier.image_id:
                return replace(earlier, reused=True)
        (result,) = Building(selection, self.testing).run(plan)
        if result.verdict != "error":
            disk_cache.store(key, _STORED.dump_json(result))
        return result

    def finish(self) -> None:
        """Deletes the stored results, so that the same command starts afresh. The locks stay."""
        shutil.rmtree(paths.cache_dir() / self._cache_folder / "results", ignore_errors=True)

    def _select(self, cells: Cells, trial: Trial | None) -> Selection:
        """Returns the selection for a trial. The user's lock is kept out of its images."""
        users_lock = [self.selection.lock.path] if trial else []
        return Selection(
            cells,
            self.engine_name,
            self.progress,
            "build",
            self.testing.checks,
            is_for_here=not self.testing.on,
            outputs=users_lock,
            trial=trial,
            keeps_unfit_code=True,
        )

    def _plan(self, selection: Selection, version: str) -> Plan:
        """Resolves a trial's single cell, in a matrix with a name of its own.

        That name keeps the trial's image from taking the tags of the user's own images.
        """
        plan = selection.plan()
        if len(plan.cells) > 1 or not (plan.cells or plan.excluded):
            names = some(cell.id for cell in plan.cells) or "none"
            message = f"bisect follows one image on one GPU, and the matrix gives {names}."
            raise InputError(message, "Choose with --arch, --framework, --python or --only.")
        name = name_from(f"{TRIAL_PREFIX}{version}-{self.name}")
        return replace(plan, matrix=plan.matrix.model_copy(update={"name": name}))

    def _lock_for(self, version: str) -> Path:
        """Returns the lock file of one trial.

        That starts as a copy of the user's lock, so that as little as possible changes.
        """
        path = paths.cache_dir() / self._cache_folder / f"{version}.lock"
        users_lock = self.selection.lock.path
        if users_lock.is_file() and not path.exists():
            paths.write_atomically(path, users_lock.read_bytes())
        return path

    @cached_property
    def _cache_folder(self) -> str:
        """Returns this bisection's folder in the cache, named by a hash of all its inputs."""
        testing, selection = replace(self.testing, force=False), self.selection
        all_inputs = [options_of(testing).inputs]
        all_inputs += [workload.inputs for workload in selection.own.workloads]
        mounted: list[tuple[str, int, int]] = []
        for inputs in all_inputs:
            for host_path in inputs.mounts.values():
                mounted += _file_states(host_path)
        matrix, lock = vars(selection.matrix), selection.lock.lock
        question = ascii([__version__, self.name, self.cells, testing, matrix, lock, mounted])
        return f"bisect/{hashlib.sha256(question.encode()).hexdigest()[:24]}"


def _file_states(mounted: str) -> Iterator[tuple[str, int, int]]:
    """Yields the path, size and time of change of each file in a mounted file or folder."""
    for path in sorted([Path(mounted), *Path(mounted).rglob("*")]):
        if path.is_file():
            yield str(path), path.stat().st_size, path.stat().st_ctime_ns  # no tool can restore it
