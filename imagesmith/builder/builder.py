"""What the two builders have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from imagesmith.builder.apt_lock import VERSION_IS_GONE
from imagesmith.builder.renderer import Renderer
from imagesmith.builder.warm_cache import warm_image
from imagesmith.certify.certifier import Certifier
from imagesmith.engine.build_process import BuildError
from imagesmith.lock.locker import Pins
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.plan.cell import Cell
from imagesmith.store.tags import build_tag

Log = Callable[[str], None]


class Builder(ABC):
    def __init__(self, renderer: Renderer, progress: Progress) -> None:
        self.plan, self.locker = renderer.plan, renderer.locker
        self._renderer, self._progress = renderer, progress

    @abstractmethod
    def expect(self, cells: Sequence[tuple[Cell, Pins]], check_disk: bool) -> None:
        """Is told of all the cells before the first is made."""

    @abstractmethod
    def abort(self) -> None:
        """Ends the work in flight."""

    @abstractmethod
    def _make(self, cell: Cell, pins: Pins, log: Log) -> Image: ...

    def tag(self, cell: Cell) -> str:
        return build_tag(self.plan.matrix.name, cell.axes)

    def warm(self, certifier: Certifier, cell: Cell, image: Image, log: Log) -> Image:
        return warm_image(certifier, image, self.tag(cell), log)

    def make(self, cell: Cell, pins: Pins, log: Log) -> Image:
        try:
            return self._make(cell, pins, log)
        except BuildError as error:
            is_ours = not (self.locker.lock.frozen or cell.extras.dockerfile)
            if not (is_ours and VERSION_IS_GONE.search(error.output)):
                raise
        self._progress.notice(
            "The mirror has dropped a locked apt package, so apt's are locked afresh."
        )
        self.locker.lock.forget_debs()
        return self._make(cell, pins, log)
