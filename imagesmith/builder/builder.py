"""What the two builders have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from imagesmith.builder import disk
from imagesmith.builder.apt_lock import VERSION_IS_GONE
from imagesmith.builder.renderer import Renderer
from imagesmith.builder.warm_cache import warm_image
from imagesmith.certify.certifier import Certifier
from imagesmith.engine.build_process import BuildError
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import Package
from imagesmith.store.tags import build_tag

Log = Callable[[str], None]


class Builder(ABC):
    def __init__(self, renderer: Renderer, progress: Progress) -> None:
        self.plan, self.locker = renderer.plan, renderer.locker
        self._renderer, self._progress = renderer, progress

    @abstractmethod
    def prepare(self, cells: Sequence[tuple[Cell, Pins]], check_disk: bool) -> None:
        """Is told of all the cells before the first is made."""

    @abstractmethod
    def abort(self) -> None:
        """Ends the work in flight."""

    @abstractmethod
    def _build(self, cell: Cell, pins: Pins, log: Log) -> Image: ...

    def _announce_needs(
        self, packages: Sequence[Package], needs: Mapping[Path | None, int], check_disk: bool
    ) -> None:
        """Says what will be downloaded and stored, and refuses a build that would not fit."""
        if packages:
            downloads = () if self.locker.wheelhouse else packages
            self._progress.notice(disk.describe(downloads, needs))
        for folder, needed in needs.items() if check_disk else ():
            disk.check_space(folder, needed)

    def tag(self, cell: Cell) -> str:
        return build_tag(self.plan.matrix.name, cell.axes)

    def warm(self, certifier: Certifier, cell: Cell, image: Image, log: Log) -> Image:
        return warm_image(certifier, image, self.tag(cell), log)

    def make(self, cell: Cell, pins: Pins, log: Log) -> Image:
        try:
            return self._build(cell, pins, log)
        except BuildError as error:
            is_ours = not (self.locker.lock.frozen or cell.extras.dockerfile)
            if not (is_ours and VERSION_IS_GONE.search(error.output)):
                raise
        self._progress.notice(
            "The mirror no longer has a locked apt package, so the apt packages are locked again."
        )
        self.locker.lock.forget_debs()
        return self._build(cell, pins, log)
