"""What the two builders have in common, and the choice between them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith.builder import disk
from imagesmith.builder.apt_lock import VERSION_IS_GONE
from imagesmith.builder.library_lock import describe
from imagesmith.builder.linked_libraries import Libraries, missing_libraries, needed_capabilities
from imagesmith.builder.renderer import Renderer
from imagesmith.builder.warming import Warmed, warm_image
from imagesmith.certify.certifier import Certifier
from imagesmith.compat.capabilities import VARIABLE
from imagesmith.engine.build_process import BuildError
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import InputError
from imagesmith.model.platform import host_platform
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.resolve.cell import Cell, Plan
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import Package
from imagesmith.store.tags import build_tag

Log = Callable[[str], None]  # takes one line of a cell's log


class Builder(ABC):
    """Makes the images of a plan's cells."""

    def __init__(self, renderer: Renderer, progress: Progress) -> None:
        self.plan = renderer.plan
        self.locker = renderer.locker
        self._renderer = renderer
        self._progress = progress
        for cell in self.plan.cells[:1]:  # a missing secret or agent is refused before any work
            cell.extras.application.secret_values()
            for agent in cell.extras.dockerfile.ssh if cell.extras.dockerfile else ():
                agent.require_sources()

    @abstractmethod
    def prepare(self, cells: Sequence[tuple[Cell, Pins]], check_disk: bool) -> None:
        """Announces what the cells will download and store, before the first image is built."""

    @abstractmethod
    def abort(self) -> None:
        """Stops the builds that are running."""

    @abstractmethod
    def _build(self, cell: Cell, pins: Pins, log: Log) -> Image:
        """Makes one attempt to build the cell's image, and returns the image."""

    @abstractmethod
    def _libraries_in(self, image: Image) -> Libraries:
        """Returns the shared libraries in an image that this builder has just made."""

    @abstractmethod
    def _libraries_in_trial(self, cell: Cell, pins: Pins) -> Libraries:
        """Builds the cell's image with no name and no log, and returns its shared libraries."""

    @abstractmethod
    def _engine_for_apt(self) -> Engine:
        """Returns an engine that is ready to build."""

    def _forget(self, cell: Cell) -> None:  # noqa: B027
        """Makes sure that no other image is derived from the cell's last image."""

    def tag(self, cell: Cell) -> str:
        """Returns the name that the cell's image has in the engine."""
        return build_tag(self.plan.matrix.name, cell.axes)

    def make(self, cell: Cell, pins: Pins, log: Log) -> Image:
        """Builds the cell's image, and returns it.

        Only the installed files show which system libraries and which parts of the driver they
        need. If the image lacks any, those are locked, and it is built again on its own layers.
        """
        has_other_packages = cell.conda or self.plan.matrix.apt or cell.extras.packages.apt
        if cell.extras.dockerfile or not (_has_binary_extras(pins) or has_other_packages):
            return self._build_with_current_debs(cell, pins, log)
        try:
            image = self._build_with_current_debs(cell, pins, log)
        except BuildError:
            if not self._add_libraries_for_commands(cell, pins):
                raise
        else:
            libraries = self._libraries_in(image)
            has_new_debs = self._add_libraries(cell, pins, libraries)
            has_new_capabilities = self._add_capabilities(cell, pins, libraries)
            if not (has_new_debs or has_new_capabilities):
                return image
        self._forget(cell)
        return self._build_with_current_debs(cell, pins, log)

    def _add_libraries_for_commands(self, cell: Cell, pins: Pins) -> bool:
        """Adds the libraries for want of which a user's command may have failed the build.

        Returns False if there are none, or if the build also fails without those commands.
        """
        extras = cell.extras
        if not (extras.application.has_commands and _has_binary_extras(pins)):
            return False
        application = replace(extras.application, setup=(), run=())
        without_commands = replace(extras, application=application)
        try:
            libraries = self._libraries_in_trial(replace(cell, extras=without_commands), pins)
        except BuildError:
            return False
        return self._add_libraries(cell, pins, libraries)

    def _add_libraries(self, cell: Cell, pins: Pins, libraries: Libraries) -> bool:
        """Arranges for apt to install what `libraries` lack. Returns False if it adds nothing."""
        missing = missing_libraries(libraries)
        if not (missing and _has_binary_extras(pins)):
            return False
        base = cell.base or self.plan.base
        if self.locker.wheelhouse or not base.has_apt:
            why = "A build with --wheelhouse" if self.locker.wheelhouse else "A base with no apt"
            self._progress.notice(
                f"{describe(missing)}. {why} installs no system packages: use a base that has them."
            )
            return False
        engine = self._engine_for_apt()
        local_base, _ = self._renderer.bases.fetched(engine, base)
        return self._renderer.libraries.add(cell, pins, local_base, missing, engine)

    def _add_capabilities(self, cell: Cell, pins: Pins, libraries: Libraries) -> bool:
        """Arranges for the parts of the driver that `libraries` need. False if none is new."""
        base = cell.base or self.plan.base
        if VARIABLE in self.plan.matrix.env or (base.jetpack and not base.jetpack.generic):
            return False
        needed = needed_capabilities(libraries)
        return self._renderer.libraries.add_capabilities(cell, pins, base, needed)

    def _build_with_current_debs(self, cell: Cell, pins: Pins, log: Log) -> Image:
        """Builds the cell's image, and returns it.

        If the mirror no longer has a locked apt package, locks apt's packages again and retries.
        """
        try:
            return self._build(cell, pins, log)
        except BuildError as error:
            may_lock_again = not self.locker.lock.frozen and not cell.extras.dockerfile
            if not may_lock_again or not VERSION_IS_GONE.search(error.output):
                raise
        self._progress.notice(
            "The mirror no longer has a locked apt package, so the apt packages are locked again."
        )
        self.locker.lock.forget_debs()
        return self._build(cell, pins, log)

    def warm(self, certifier: Certifier, cell: Cell, image: Image, log: Log) -> Warmed:
        """Runs the image's workloads, and returns it with what they compiled as a layer."""
        return warm_image(certifier, image, self.tag(cell), cell.axes.image_archs, log)

    def _announce_needs(
        self, packages: Sequence[Package], space_needs: Mapping[Path | None, int], check_disk: bool
    ) -> None:
        """Says what will be downloaded and stored, and refuses a build that would not fit."""
        if packages:
            downloads = () if self.locker.wheelhouse else packages
            self._progress.notice(disk.describe(downloads, space_needs))
        if check_disk:
            for folder, needed in space_needs.items():
                disk.check_space(folder, needed)


def _has_binary_extras(pins: Pins) -> bool:
    """Returns True if the user has added a package that may hold compiled code."""
    for package in pins.stack.packages:
        is_pure = all(name.endswith("-none-any.whl") for name in package.file_names)
        if package.layer in ("extras", "built") and not is_pure:
            return True
    return False


def writes_layers(requested_builder: str, plan: Plan, pushes: bool, has_cache: bool) -> bool:
    """Returns True if the layer builder is to be used, and False for the Dockerfile builder.

    Raises if `layers` is requested but cannot build the plan. `auto` takes the layer builder for
    builds that push, following the figures in docs/project/benchmarks.md. It also takes it for
    models, which an engine would compress when they are published.
    """
    obstacle = _why_layers_cannot_build(plan, has_cache)
    if requested_builder == "layers" and obstacle:
        raise InputError(f"--builder layers {obstacle}.", "Pass --builder dockerfile.")
    if requested_builder == "auto":
        return (pushes or bool(plan.matrix.models)) and not obstacle
    return requested_builder == "layers"


def _why_layers_cannot_build(plan: Plan, has_cache: bool) -> str | None:
    """Returns the reason why the layer builder cannot build the plan, or None if it can."""
    if plan.matrix.dockerfile:
        return "cannot build a Dockerfile of your own"
    if has_cache:
        return "takes no --cache-from or --cache-to"
    for cell in plan.cells:
        base = cell.base or plan.base
        if base.platform != host_platform():
            return f"runs the image's Python on this host, and so builds only for {host_platform()}"
    return None
