"""Turns the flags that select images into a plan: finds the matrix, and has it resolved."""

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
from imagesmith.model.platform import Platform, host_platform
from imagesmith.model.progress import Progress
from imagesmith.options.cells import Cells
from imagesmith.plan.base_image import BaseImage, assume_base
from imagesmith.resolve.candidates.planner import HostVersions
from imagesmith.resolve.cell import Plan
from imagesmith.resolve.drivers import drivers_left_out
from imagesmith.resolve.resolver import Request, Resolver, filled_base_names
from imagesmith.workflows.fleet import gpus_on_one_platform, named_gpus
from imagesmith.workflows.overrides import flagged_project, with_flags

# These are slow to import, and a plain plan needs none of them. The methods import them.
if TYPE_CHECKING:
    from imagesmith.builder.renderer import Renderer
    from imagesmith.engine.interface import Engine
    from imagesmith.resolve.lockfile import LockFile
    from imagesmith.resolve.session import Session
    from imagesmith.resolve.system.base_lock import BaseLock

# plan, compare: these only show versions, so a cell that the tables fix alone needs no pins.
# push: a build that may have no engine.
Purpose = Literal["plan", "compare", "render", "lock", "build", "push"]


@dataclass
class Selection:
    """The images that one command works on. Each file and connection is opened on first use."""

    cells: Cells
    engine_name: str
    progress: Progress
    purpose: Purpose = "render"
    checks: Sequence[Path] = ()  # files of checks, beside the matrix's
    waivers: Sequence[str] = ()  # beside the matrix's
    is_for_here: bool = True  # False if the images are for other hosts
    outputs: Sequence[Path] = ()  # what the command writes, which must not end up in an image
    writes_lock: bool = True
    trial: Trial | None = None  # a release to take in place of the matrix's
    # True if the command judges GPU code itself, so that a release which cannot run gets its image.
    keeps_unfit_code: bool = False
    compared_with: "Selection | None" = None  # a trial reuses what that has read

    def plan(self) -> Plan:
        """Resolves the matrix, and returns the selected cells with their versions and pins."""
        resolver = self._resolver()
        full_plan = resolver.choose_versions()
        self._notice_unused_files(full_plan)
        plan = full_plan.only(read_flag("only", str.strip, self.cells.only))
        if not plan.cells and not plan.excluded:
            example = (full_plan.cells or full_plan.excluded)[0].axes.id
            self.progress.notice(f"--only matches no image. An id looks like {example}.")
        return resolver.pin(plan)

    def renderer(self, plan: Plan) -> "Renderer":
        """Returns what locks the plan's cells, and turns them into Dockerfiles or build plans."""
        from imagesmith.builder.apt_lock import AptLock
        from imagesmith.builder.library_lock import LibraryLock
        from imagesmith.builder.renderer import Renderer
        from imagesmith.resolve.locker import Locker

        locker = Locker(self._session, plan.base)
        if any(cell.pinned for cell in plan.cells):  # a run that locks nothing leaves no file
            locker.store_dead_ends(plan)
        apt = AptLock(self.lock, self.network, self.progress)
        libraries = LibraryLock(self.lock, self.network, self.progress)
        return Renderer(plan, locker, self.bases, apt, libraries)

    def notice_old_drivers(self, plan: Plan) -> None:
        """Says which drivers are left out, where neither the user nor the host has named one."""
        archs_with_driver = {*self.matrix.drivers, *self.host.archs}
        cells = [cell for cell in plan.cells if cell.axes.arch not in archs_with_driver]
        notice = drivers_left_out(cells)
        if notice:
            self.progress.notice(notice)

    @cached_property
    def file(self) -> MatrixFile:
        """Returns the matrix file that the flags name or imply. It need not exist."""
        cells = self.cells
        project = flagged_project(cells)
        if cells.pip or cells.requirements:
            return MatrixFile(paths.cache_dir() / "packages/none.yaml", implied=True)
        if cells.matrix is None and cells.dockerfile:
            folder = Path(project.path) if project else cells.dockerfile.parent
            return matrix_beside(folder, "dockerfile")
        if cells.matrix is None and project:
            return matrix_beside(Path(project.path), "project")
        return find_matrix(cells.matrix)

    @cached_property
    def matrix(self) -> Matrix:
        """Returns the matrix with the flags applied, and this host's GPUs if none are named."""
        matrix = with_flags(self.file.load(), self.cells, self.checks, self.file.bundled)
        if self.trial:
            matrix = self.trial.matrix(matrix)
        if self.cells.fleet:
            gpus, platform = gpus_on_one_platform(
                self.cells.arch, self.cells.fleet, matrix.platform, self.progress
            )
            matrix = matrix.model_copy(update={"platform": platform})
        else:
            gpus = self.named_gpus or matrix.gpus or tuple(map(FleetGpu, self.host.default_archs()))
        if self.cells.wheelhouse:
            _require_fit_for_a_wheelhouse(matrix)
        waive = tuple(dict.fromkeys([*self.waivers, *matrix.waive]))
        return matrix.model_copy(update={"gpus": gpus, "waive": waive})

    @cached_property
    def own(self) -> Extras:
        """Returns the user's own files, with the release that is on trial, if there is one."""
        extras = self._own_as_read
        if self.trial and not self.matrix.dockerfile:
            return replace(extras, packages=self.trial.packages(extras.packages, self.matrix))
        return extras

    @cached_property
    def _own_as_read(self) -> Extras:
        """Reads the user's own files that the matrix names: requirements, extensions, checks."""
        if self.compared_with and self.compared_with.matrix == self.matrix:
            return self.compared_with._own_as_read
        file = self.file
        private = [self._lock_path, *self.outputs]
        if self.cells.wheelhouse:
            private.append(self.cells.wheelhouse)
        folder = Path() if file.implied or file.bundled else file.path.parent
        has_files = self.matrix.project or self.matrix.requirements
        if self.cells.locked and has_files and not self.matrix.dockerfile:
            from imagesmith.workflows.stored_reading import read_as_locked

            extras = read_as_locked(self.matrix, folder, private, self.lock.lock)
        else:
            extras = read_extras(self.matrix, folder, private)
        for notice in dict.fromkeys(extras.packages.notices):
            self.progress.notice(notice)
        return extras

    @cached_property
    def named_gpus(self) -> tuple[FleetGpu, ...]:
        """Returns the GPUs that --arch and --fleet name."""
        return named_gpus(self.cells.arch, self.cells.fleet, self.progress)

    @cached_property
    def host(self) -> Host:
        """Returns this host's GPUs and driver, or none if the images are for other hosts."""
        return find_gpus() if self.is_for_here else Host()

    @cached_property
    def lock(self) -> "LockFile":
        """Opens the lock file, as --upgrade and --locked say."""
        from imagesmith.resolve.lockfile import LockFile

        cells = self.cells
        return LockFile(
            self._lock_path, upgrade=cells.upgrade, frozen=cells.locked, writes=self.writes_lock
        )

    @cached_property
    def bases(self) -> "BaseLock":
        """Returns what locks base images, and finds the locked images in the engine."""
        from imagesmith.resolve.system.base_lock import BaseLock

        offline = bool(self.cells.wheelhouse)
        return BaseLock(
            self.lock, lambda: self.engine_if_any, self.hosts_network, self.progress, offline
        )

    @cached_property
    def hosts_network(self) -> Network:
        """Returns the host's proxies, mirrors and certificates, without any package index."""
        return Network() if self.cells.wheelhouse else Network.from_host(indexes=False)

    @cached_property
    def network(self) -> Network:
        """Returns the host's network settings, with the indexes that the user's files name."""
        if self.compared_with:  # it holds the pages of the indexes that have been read
            return self.compared_with.network
        application, files = self.own.application, self.own.packages
        if self.cells.wheelhouse:
            return Network(others=tuple(files.addresses))
        network = Network.from_host(folder=application.project or application.root)
        return network.with_files(files.index_url, files.torch_index, files.addresses)

    @cached_property
    def engine_if_any(self) -> "Engine | None":
        """Returns the container engine, or None if there is none. A push downloads no engine."""
        from imagesmith.engine.connect import connect

        try:
            if self.purpose == "push":
                return connect(self.engine_name, self.hosts_network, Progress(), may_download=False)
            return self.engine
        except HostError:
            return None

    @cached_property
    def engine(self) -> "Engine":
        """Connects to the container engine. Only a build may download an engine first."""
        from imagesmith.engine.connect import connect

        if self.purpose == "push" and self.engine_if_any:
            return self.engine_if_any
        may_download = self.purpose in ("build", "push") and not self.cells.wheelhouse
        return connect(self.engine_name, self.hosts_network, self.progress, may_download)

    @property
    def _lock_path(self) -> Path:
        return self.cells.lock or self.file.lock_path

    @cached_property
    def _session(self) -> "Session":
        """Returns the lock, the indexes and the engine in the form in which `resolve` uses them."""
        from imagesmith.resolve.metadata import SourceMetadata
        from imagesmith.resolve.session import Session
        from imagesmith.resolve.system.setup_runner import SetupRunner

        network, wheelhouse, progress = self.network, self.cells.wheelhouse, self.progress
        runner = SetupRunner(lambda: self.engine, self.matrix.base, network, wheelhouse, progress)
        session = Session(self.lock, network, wheelhouse, SourceMetadata(runner), progress)
        session.may_download = self.purpose not in ("plan", "compare")
        session.is_trial = self.purpose == "compare" and self.trial is not None
        if self.compared_with:
            session.wheels = self.compared_with._session.wheels
        session.refuses_unfit_code = not self.keeps_unfit_code
        if self.purpose == "plan" or session.is_trial:
            session.retries = 1  # these do without an index that fails, so they should not wait
        return session

    def _resolver(self) -> Resolver:
        """Gathers all that resolving starts from: the matrix, its files, its bases and the host."""
        matrix, extras = self.matrix, self.own
        base = (self.compared_with or self)._matrix_base
        if (matrix.wheel or matrix.from_source) and not any(map(is_tegra, matrix.arch)):
            self.progress.notice(
                "None of the GPUs is a Jetson, so `wheel` and `from_source` have no effect."
            )
        wheels = None
        if self.cells.wheelhouse:
            from imagesmith.resolve.wheelhouse import list_wheels

            wheels = list_wheels(self.cells.wheelhouse, base.platform)
        drivers = {gpu.arch: gpu.driver for gpu in self.host.gpus}
        jetpack = jetpack_of(self.host.l4t) if self.host.l4t else None
        filled_bases = {name: self._base(name) for name in filled_base_names(matrix, base.platform)}
        request = Request(
            matrix, base, extras, wheels, HostVersions(drivers, jetpack), filled_bases
        )
        pins_plain_cells = self.purpose not in ("plan", "compare")
        if not (pins_plain_cells or request.may_need_an_index):
            return Resolver(request)
        from imagesmith.resolve.lookup import Lookup

        lookup = Lookup(self._session, pins_plain_cells)
        if not extras.packages.conda:
            return Resolver(request, lookup)
        from imagesmith.resolve.conda.cells import CondaCells

        return Resolver(request, lookup, CondaCells(self._session))

    @cached_property
    def _matrix_base(self) -> BaseImage:
        """Returns the base that the matrix names, or else the default base."""
        return self._base(self.matrix.base)

    def _base(self, name: str | None) -> BaseImage:
        """Looks inside a base image if the command can, and otherwise goes by the image's name."""
        platform = self.matrix.platform or host_platform()
        if name is None or PLACEHOLDER.search(name) or all(map(is_tegra, self.matrix.arch)):
            return assume_base(name, platform)
        from imagesmith.resolve.system.base_image import find_image, look_inside

        if self.purpose == "push" and not self.bases.at_hand(name, platform):
            return self._base_in_registry(name, platform)
        if self.purpose in ("build", "push"):
            _, image = self.bases.fetch(self.engine, name, platform)
            return look_inside(self.engine, name, image, platform)
        if self.cells.wheelhouse:
            image = find_image(self.engine, name, self.progress, offline=True)
            return look_inside(self.engine, name, image, platform)
        with suppress(HostError):
            locked = self.bases.at_hand(name, platform)
            if self.purpose == "lock" and not locked:
                locked = self.bases.pulled(name, platform)
            local_image = locked[1] if locked else self.engine.image(name)
            if local_image:
                return look_inside(self.engine, name, local_image, platform)
        self.progress.notice(
            f"No engine here has {name}, so its contents are assumed from its name."
        )
        return assume_base(name, platform)

    def _base_in_registry(self, name: str, platform: Platform) -> BaseImage:
        """Looks inside a base image by reading its layers from its registry, with no engine."""
        from imagesmith.builder.layered.base import Base

        self.progress.stage("base", f"reading {name}")
        base = Base(name, platform, self.bases, partial(self.progress.detail, "base")).look_inside()
        self.progress.done("base", "ready")
        return base

    def _notice_unused_files(self, plan: Plan) -> None:
        """Says which checks and extensions are for a framework that no image has.

        A matrix's other frameworks may have been left out on purpose. A file in --checks was not,
        so that is an error.
        """
        from_flags = {file.name for file in read_check_files(self.checks)}
        if not plan.cells:
            return
        used: set[str] = set()
        for cell in plan.cells:
            used.update(file.name for file in cell.extras.checks)
            used.update(extension.name for extension in cell.extras.extensions)
        for file in self.own.checks:
            if file.name in used:
                continue
            message = f"No image has {file.framework}, so none runs {file.name}.py."
            if file.name in from_flags:
                raise InputError(message, "Add that framework, or leave the file out of --checks.")
            self.progress.notice(message)
        for extension in self.own.extensions:
            if extension.name not in used:
                message = f"No image has the framework of the extension {extension.name}."
                self.progress.notice(message)


def _require_fit_for_a_wheelhouse(matrix: Matrix) -> None:
    """Raises an error if the matrix asks for something that an offline build cannot do."""
    if matrix.dockerfile:
        message = "--wheelhouse is for the images that imagesmith writes the Dockerfile of."
        raise InputError(message, "Leave it out, and have your Dockerfile copy the wheels.")
    if not matrix.base:
        raise InputError(
            "--wheelhouse builds with the base's own Python, and no base is named.",
            "Add --base IMAGE, such as a python:3.12 image that the engine already has.",
        )
    if matrix.platform not in (None, host_platform()):
        raise InputError(
            f"--wheelhouse installs with this host's uv, which is not for {matrix.platform}.",
            "Take the wheelhouse to such a host, and build there.",
        )
    if matrix.apt:
        raise InputError(
            "The matrix has `apt` packages, which need a network.",
            "Put them in the base image, and take them out of the matrix.",
        )
