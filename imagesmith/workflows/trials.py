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
from imagesmith.model import answers
from imagesmith.model.errors import InputError
from imagesmith.model.progress import Progress
from imagesmith.options.cells import Cells
from imagesmith.options.testing import Testing
from imagesmith.resolve.cell import Plan
from imagesmith.workflows.building import Building
from imagesmith.workflows.selection import Selection
from imagesmith.workflows.testing import options_of, results_of

_STORED = TypeAdapter(answers.Result)


@dataclass(frozen=True)
class Trials:
    name: str
    cells: Cells
    testing: Testing
    engine_name: str
    progress: Progress

    @cached_property
    def selection(self) -> Selection:
        """The user's own, with no release changed."""
        return self._select(self.cells, None)

    @property
    def own_checks(self) -> list[str]:
        """How the names of the user's checks and workloads start."""
        return ["workload.", *(f"{file.name}." for file in self.selection.own.checks)]

    def result_of(self, version: str) -> answers.Result:
        """A release that has no build, or fails to build, has the verdict `error`."""
        trial = Trial(self.name, version)
        if self.selection.matrix.dockerfile and not trial.is_axis_of(self.selection.matrix):
            message = f"imagesmith cannot change {self.name} in a Dockerfile of your own."
            raise InputError(
                message, "Bisect the framework, cuda or python, which it passes as ARG."
            )
        selection = self._select(replace(self.cells, lock=self._lock_for(version)), trial)
        plan = self._plan(selection, version)
        if not plan.cells:
            out = plan.excluded[0]
            return results_of([Result(out.axes.arch, "error", out.reasons, cell=out.axes.id)])[0]
        name = f"{self._folder}/results/{version}"
        if not self.testing.force and (stored := disk_cache.load(name)):
            earlier = _STORED.validate_json(stored)
            (built,) = Building(selection, None).run(plan)
            if built.image_id == earlier.image_id:
                return replace(earlier, reused=True)
        (result,) = Building(selection, self.testing).run(plan)
        if result.verdict != "error":
            disk_cache.store(name, _STORED.dump_json(result))
        return result

    def finish(self) -> None:
        """The same command is a new question from now on. The locks stay, and so the images."""
        shutil.rmtree(paths.cache_dir() / self._folder / "results", ignore_errors=True)

    def _select(self, cells: Cells, trial: Trial | None) -> Selection:
        own_lock = [self.selection.lock.path] if trial else []
        return Selection(
            cells,
            self.engine_name,
            self.progress,
            "build",
            self.testing.checks,
            is_for_here=not self.testing.on,
            outputs=own_lock,
            trial=trial,
        )

    def _plan(self, selection: Selection, version: str) -> Plan:
        """Its name keeps the tags of the matrix's own images where they are."""
        plan = selection.plan()
        if len(plan.cells) > 1 or not (plan.cells or plan.excluded):
            names = some(cell.id for cell in plan.cells) or "none"
            message = f"bisect follows one image on one GPU, and the matrix gives {names}."
            raise InputError(message, "Choose with --arch, --framework, --python or --only.")
        name = name_from(f"bisect-{version}-{self.name}")
        return replace(plan, matrix=plan.matrix.model_copy(update={"name": name}))

    def _lock_for(self, version: str) -> Path:
        """Each starts as a copy of the user's, so that as little as possible changes."""
        path, own = paths.cache_dir() / self._folder / f"{version}.lock", self.selection.lock.path
        if own.is_file() and not path.exists():
            paths.write_atomically(path, own.read_bytes())
        return path

    @cached_property
    def _folder(self) -> str:
        """Stands for all that is asked and is not in the images."""
        testing, selection = replace(self.testing, force=False), self.selection
        inputs = [options_of(testing).inputs, *(each.inputs for each in selection.own.workloads)]
        mounted = [state for each in inputs for p in each.mounts.values() for state in _state(p)]
        matrix, lock = vars(selection.matrix), selection.lock.lock
        asked = ascii([__version__, self.name, self.cells, testing, matrix, lock, mounted])
        return f"bisect/{hashlib.sha256(asked.encode()).hexdigest()[:24]}"


def _state(mounted: str) -> Iterator[tuple[str, int, int]]:
    for path in sorted([Path(mounted), *Path(mounted).rglob("*")]):
        if path.is_file():
            yield str(path), path.stat().st_size, path.stat().st_mtime_ns
