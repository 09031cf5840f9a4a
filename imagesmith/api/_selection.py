"""Turns a choice of cells into a plan: finds the matrix, applies the flags, asks the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from imagesmith._util.network import Network
from imagesmith.api._requests import Cells
from imagesmith.compat.archs import is_tegra, parse_arch
from imagesmith.compat.jetpack import jetpack_of
from imagesmith.config import values
from imagesmith.config.checks_file import read_check_files
from imagesmith.config.extras import Extras
from imagesmith.config.extras_files import read_extras
from imagesmith.config.flags import read_flag, read_one
from imagesmith.config.matrix import Matrix
from imagesmith.config.matrix_file import MatrixFile, find_matrix, load_matrix
from imagesmith.gpu.discovery import Host, find_gpus
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.platform import host_platform, parse_platform
from imagesmith.model.progress import Progress
from imagesmith.model.versions import LATEST
from imagesmith.plan.base_image import BaseImage, assume_base
from imagesmith.plan.expand import Plan, make_plan

if TYPE_CHECKING:
    from imagesmith.engine.interface import Engine
    from imagesmith.lock.locker import Locker


@dataclass
class Selection:
    cells: Cells
    engine_name: str
    progress: Progress
    purpose: Literal["plan", "lock", "build"] = "lock"
    checks: Sequence[Path] = ()  # beside the matrix's
    is_for_here: bool = True

    @cached_property
    def file(self) -> MatrixFile:
        return find_matrix(self.cells.matrix)

    @cached_property
    def host(self) -> Host:
        """What is certified elsewhere is not steered by this host's GPUs and driver."""
        return find_gpus() if self.is_for_here else Host()

    @cached_property
    def network(self) -> Network:
        if self.cells.wheelhouse:
            return Network()
        return Network.from_host(indexes=self.purpose != "plan")

    @cached_property
    def engine(self) -> "Engine":
        from imagesmith.engine.connect import connect

        # Only a build is worth fetching an engine for.
        may_download = self.purpose == "build" and not self.cells.wheelhouse
        return connect(self.engine_name, self.network, self.progress, may_download)

    @cached_property
    def matrix(self) -> Matrix:
        matrix = load_matrix(self.file.path)
        matrix = matrix.model_copy(update=self._overrides(matrix))
        if self.cells.wheelhouse and not matrix.base:
            raise InputError(
                "--wheelhouse builds with the base's own Python, and no base is named.",
                "Add --base IMAGE, such as a python:3.12 image that the engine already has.",
            )
        if self.cells.wheelhouse and matrix.platform not in (None, host_platform()):
            raise InputError(
                f"--wheelhouse installs with this host's uv, which is not for {matrix.platform}.",
                "Take the wheelhouse to such a host, and build there.",
            )
        if self.cells.wheelhouse and matrix.apt:
            raise InputError(
                "The matrix has `apt` packages, which need a network.",
                "Put them in the base image, and take them out of the matrix.",
            )
        return matrix.model_copy(update={"arch": matrix.arch or self.host.default_archs()})

    def _overrides(self, matrix: Matrix) -> dict[str, Any]:
        flags = vars(self.cells)
        axes = {
            "arch": parse_arch,
            "cuda": values.cuda,
            "cudnn": values.cudnn,
            "python": values.python,
            "jetpack": values.jetpack,
            "combine": values.combined,
        }
        update: dict[str, Any] = {
            axis: read_flag(axis, parse, flags[axis]) for axis, parse in axes.items() if flags[axis]
        }
        single: dict[str, Callable[[str], object]] = {
            "driver": values.driver,
            "base": values.image,
            "platform": parse_platform,
        }
        for key, read in single.items():
            if flags[key] is not None:
                update[key] = read_one(key, read, flags[key])
        update["checks"] = (*matrix.checks, *map(str, self.checks))
        if flags["wheel"]:
            update["wheel"] = tuple(map(str, flags["wheel"]))
        if flags["from_source"]:
            update["from_source"] = True
        releases = read_flag("framework", values.framework_and_release, flags["framework"])
        for name, version in releases:
            versions = (version,) if version else matrix.frameworks.get(name, (LATEST,))
            chosen = update.setdefault("frameworks", {})
            chosen[name] = (*chosen.get(name, ()), *versions)
        return update

    def _base(self) -> BaseImage:
        name, cells = self.matrix.base, self.cells
        platform = self.matrix.platform or host_platform()
        if name is None or all(map(is_tegra, self.matrix.arch)):
            return assume_base(name, platform)
        from imagesmith.builder.base_image import find_image, look_inside

        if self.purpose == "build" or cells.wheelhouse:
            image = find_image(self.engine, name, self.progress, bool(cells.wheelhouse), platform)
            return look_inside(self.engine, name, image, platform)
        try:
            if local := self.engine.image(name):
                return look_inside(self.engine, name, local, platform)
        except HostError:
            pass
        self.progress.notice(
            f"No engine here has {name}, so its contents are assumed from its name."
        )
        return assume_base(name, platform)

    def plan(self) -> Plan:
        matrix, wheels = self.matrix, None
        own, base = read_extras(matrix, self.file.path.parent), self._base()
        if (matrix.wheel or matrix.from_source) and not any(map(is_tegra, matrix.arch)):
            self.progress.notice(
                "No arch is a Jetson's, so `wheel` and `from_source` have no effect."
            )
        if self.cells.wheelhouse:
            from imagesmith.lock.wheelhouse import list_wheels

            wheels = list_wheels(self.cells.wheelhouse, base.platform)
        drivers = {gpu.arch: gpu.driver for gpu in self.host.gpus}
        jetpack = jetpack_of(self.host.l4t) if self.host.l4t else None
        whole = make_plan(matrix, base, wheels, drivers, jetpack, own)
        self._notice_unused(own, whole)
        plan = whole.only(read_flag("only", str.strip, self.cells.only))
        if not plan.cells and not plan.excluded:
            ids = [cell.id for cell in whole.cells] or [out.axes.id for out in whole.excluded]
            self.progress.notice(f"--only matches no cell. An id looks like {ids[0]}.")
        return plan

    def _notice_unused(self, own: Extras, plan: Plan) -> None:
        """A matrix's other frameworks may have been left out on purpose. A flag's file was not."""
        used = {file.name for cell in plan.cells for file in cell.extras.checks}
        used |= {each.name for cell in plan.cells for each in cell.extras.extensions}
        given = {file.name for file in read_check_files(self.checks)}
        for file in (file for file in own.checks if plan.cells and file.name not in used):
            message = f"No image has {file.framework}, so none runs {file.name}.py."
            if file.name in given:
                raise InputError(message, "Add that framework, or leave the file out of --checks.")
            self.progress.notice(message)
        for name in (each.name for each in own.extensions if plan.cells and each.name not in used):
            self.progress.notice(f"No image has the framework of the extension {name}.")

    def locker(self, plan: Plan) -> "Locker":
        from imagesmith.lock.locker import Locker

        cells = self.cells
        return Locker(
            cells.lock or self.file.lock_path,
            plan.base,
            self.network,
            cells.wheelhouse,
            upgrade=cells.upgrade,
            frozen=cells.locked,
        )
