"""Turns a choice of cells into a plan: finds the matrix, applies the flags, asks the host."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith.compat.archs import is_tegra
from imagesmith.compat.jetpack import jetpack_of
from imagesmith.config.checks_file import read_check_files
from imagesmith.config.extras import Extras
from imagesmith.config.extras_files import read_extras
from imagesmith.config.flags import read_flag
from imagesmith.config.matrix import Matrix
from imagesmith.config.matrix_file import MatrixFile, find_matrix, matrix_beside
from imagesmith.config.trial import Trial
from imagesmith.config.values import PLACEHOLDER
from imagesmith.gpu.discovery import Host, find_gpus
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.platform import host_platform
from imagesmith.model.progress import Progress
from imagesmith.options.cells import Cells
from imagesmith.plan.base_image import BaseImage, assume_base
from imagesmith.resolve.cell import Plan
from imagesmith.resolve.drivers import drivers_left_out
from imagesmith.resolve.resolver import make_plan
from imagesmith.workflows.fleet import named_gpus
from imagesmith.workflows.overrides import flagged_project, with_flags

if TYPE_CHECKING:
    from imagesmith.builder.renderer import Renderer
    from imagesmith.engine.interface import Engine
    from imagesmith.resolve.lockfile import LockFile
    from imagesmith.resolve.metadata import SourceMetadata
    from imagesmith.resolve.refine import Refiner
    from imagesmith.resolve.system.base_lock import BaseLock


@dataclass
class Selection:
    cells: Cells
    engine_name: str
    progress: Progress
    purpose: Literal["plan", "render", "lock", "build", "push"] = (
        "render"  # push: a build that may have no engine
    )
    checks: Sequence[Path] = ()  # beside the matrix's
    is_for_here: bool = True
    outputs: Sequence[Path] = ()  # of the command, which must not end up in an image
    writes_lock: bool = True
    trial: Trial | None = None  # a release to take in place of the matrix's

    @cached_property
    def file(self) -> MatrixFile:
        cells, project = self.cells, flagged_project(self.cells)
        if cells.pip or cells.requirements:
            return MatrixFile(paths.cache_dir() / "packages/none.yaml", implied=True)
        if cells.matrix is None and cells.dockerfile:
            return matrix_beside(
                Path(project.path) if project else cells.dockerfile.parent, "dockerfile"
            )
        if cells.matrix is None and project:
            return matrix_beside(Path(project.path), "project")
        return find_matrix(cells.matrix)

    @cached_property
    def own(self) -> Extras:
        """All that the matrix's files hold."""
        cells, file = self.cells, self.file
        private = [cells.lock or file.lock_path, *filter(None, [cells.wheelhouse]), *self.outputs]
        own = read_extras(
            self.matrix, Path() if file.implied or file.bundled else file.path.parent, private
        )
        for notice in dict.fromkeys(own.packages.notices):
            self.progress.notice(notice)
        if self.trial and not self.matrix.dockerfile:
            return replace(own, packages=self.trial.packages(own.packages, self.matrix))
        return own

    @cached_property
    def lock(self) -> "LockFile":
        from imagesmith.resolve.lockfile import LockFile

        cells = self.cells
        path = cells.lock or self.file.lock_path
        return LockFile(path, upgrade=cells.upgrade, frozen=cells.locked, writes=self.writes_lock)

    @cached_property
    def bases(self) -> "BaseLock":
        from imagesmith.resolve.system.base_lock import BaseLock

        return BaseLock(
            self.lock,
            lambda: self.engine_if_any,
            self.hosts_network,
            self.progress,
            bool(self.cells.wheelhouse),
        )

    @cached_property
    def _metadata(self) -> "SourceMetadata":
        from imagesmith.resolve.metadata import SourceMetadata

        def run_setup(folder: Path) -> str:
            from imagesmith.resolve.system.setup_runner import SetupRunner

            settings = (self.matrix.base, self.network, self.cells.wheelhouse, self.progress)
            return SetupRunner(lambda: self.engine, *settings)(folder)

        return SourceMetadata(run_setup)

    @cached_property
    def host(self) -> Host:
        """What is certified elsewhere is not steered by this host's GPUs and driver."""
        return find_gpus() if self.is_for_here else Host()

    @cached_property
    def hosts_network(self) -> Network:
        return Network() if self.cells.wheelhouse else Network.from_host(indexes=False)

    @cached_property
    def network(self) -> Network:
        """The host's settings, and over them the indexes that the user's files name."""
        application, files = self.own.application, self.own.packages
        folder = application.project or application.root
        if self.cells.wheelhouse:
            return Network(others=tuple(files.addresses))
        network = Network.from_host(folder=folder)
        return network.with_files(files.index_url, files.torch_index, files.addresses)

    @cached_property
    def engine_if_any(self) -> "Engine | None":
        from imagesmith.engine.connect import connect

        try:
            if self.purpose == "push":
                return connect(self.engine_name, self.hosts_network, Progress(), may_download=False)
            return self.engine
        except HostError:
            return None

    @cached_property
    def engine(self) -> "Engine":
        from imagesmith.engine.connect import connect

        if self.purpose == "push" and self.engine_if_any:
            return self.engine_if_any
        # Only a build is worth fetching an engine for.
        may_download = self.purpose in ("build", "push") and not self.cells.wheelhouse
        return connect(self.engine_name, self.hosts_network, self.progress, may_download)

    @cached_property
    def named_gpus(self) -> tuple[FleetGpu, ...]:
        return named_gpus(self.cells.arch, self.cells.fleet, self.progress)

    @cached_property
    def matrix(self) -> Matrix:
        matrix = with_flags(self.file.load(), self.cells, self.checks, self.file.bundled)
        matrix = self.trial.matrix(matrix) if self.trial else matrix
        if self.cells.wheelhouse and matrix.dockerfile:
            message = "--wheelhouse is for the images that imagesmith writes the Dockerfile of."
            raise InputError(message, "Leave it out, and have your Dockerfile copy the wheels.")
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
        gpus = self.named_gpus or matrix.gpus or tuple(map(FleetGpu, self.host.default_archs()))
        return matrix.model_copy(update={"gpus": gpus})

    def _base(self, name: str | None) -> BaseImage:
        platform = self.matrix.platform or host_platform()
        if name is None or PLACEHOLDER.search(name) or all(map(is_tegra, self.matrix.arch)):
            return assume_base(name, platform)
        from imagesmith.resolve.system.base_image import find_image, look_inside

        if self.purpose == "push" and not self.bases.at_hand(name, platform):
            from imagesmith.builder.layered.base import Base

            report = partial(self.progress.detail, "base")
            self.progress.stage("base", f"reading {name}")
            found = Base(name, platform, self.bases, report).look_inside()
            self.progress.done("base", "ready")
            return found
        if self.purpose in ("build", "push"):
            return look_inside(
                self.engine, name, self.bases.fetch(self.engine, name, platform)[1], platform
            )
        if self.cells.wheelhouse:
            image = find_image(self.engine, name, self.progress, offline=True)
            return look_inside(self.engine, name, image, platform)
        with suppress(HostError):
            locked = self.bases.at_hand(name, platform)
            if self.purpose == "lock":
                locked = locked or self.bases.pulled(name, platform)
            if local := locked[1] if locked else self.engine.image(name):
                return look_inside(self.engine, name, local, platform)
        self.progress.notice(
            f"No engine here has {name}, so its contents are assumed from its name."
        )
        return assume_base(name, platform)

    def _refiner(self) -> "Refiner | None":
        if self.own.packages.is_empty:
            return None
        from imagesmith.resolve.refine import Refiner

        settings = (self.network, self.cells.wheelhouse, self._metadata, self.progress)
        return Refiner(self.lock, *settings, only_plans=self.purpose == "plan")

    def plan(self) -> Plan:
        matrix, wheels = self.matrix, None
        own, base = self.own, self._base(matrix.base)
        if (matrix.wheel or matrix.from_source) and not any(map(is_tegra, matrix.arch)):
            self.progress.notice(
                "None of the GPUs is a Jetson, so `wheel` and `from_source` have no effect."
            )
        if self.cells.wheelhouse:
            from imagesmith.resolve.wheelhouse import list_wheels

            wheels = list_wheels(self.cells.wheelhouse, base.platform)
        drivers = {gpu.arch: gpu.driver for gpu in self.host.gpus}
        jetpack = jetpack_of(self.host.l4t) if self.host.l4t else None
        whole = make_plan(matrix, base, wheels, drivers, jetpack, own, self._refiner(), self._base)
        self._notice_unused(own, whole)
        plan = whole.only(read_flag("only", str.strip, self.cells.only))
        if not plan.cells and not plan.excluded:
            ids = [cell.id for cell in whole.cells] or [out.axes.id for out in whole.excluded]
            self.progress.notice(f"--only matches no image. An id looks like {ids[0]}.")
        return plan

    def notice_old_drivers(self, plan: Plan) -> None:
        """Says which drivers are left out, where neither the user nor the host has named one."""
        known = {*self.matrix.drivers, *self.host.archs}
        if text := drivers_left_out([c for c in plan.cells if c.axes.arch not in known]):
            self.progress.notice(text)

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

    def renderer(self, plan: Plan) -> "Renderer":
        from imagesmith.builder.apt_lock import AptLock
        from imagesmith.builder.renderer import Renderer
        from imagesmith.resolve.locker import Locker

        locker = Locker(self.lock, plan.base, self.network, self.cells.wheelhouse, self._metadata)
        return Renderer(plan, locker, self.bases, AptLock(self.lock, self.network, self.progress))
