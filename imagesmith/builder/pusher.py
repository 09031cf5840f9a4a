"""Pushes built images under their cells' tags, which claim nothing."""

from collections.abc import Callable

from imagesmith.engine.interface import Engine
from imagesmith.engine.upload import upload
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.oci.registry import Registry, well_formed
from imagesmith.oci.stored_image import Layer, stored_image
from imagesmith.oci.uploads import Uploads
from imagesmith.resolve.cell import Cell
from imagesmith.store.tags import pushed_tag

_TASK = "push"


class Pusher:
    def __init__(
        self, registry: Registry, engine: Callable[[], Engine], progress: Progress
    ) -> None:
        """It raises at once if the registry cannot be written to."""
        registry.require_push()
        self._registry, self._engine, self._progress = registry, engine, progress
        self._uploads = Uploads(registry, self._report)
        self._has_begun = False

    def close(self) -> None:
        self._uploads.close()
        if self._has_begun:
            self._has_begun = False
            self._progress.done(_TASK, "finished")

    def begin(self, layer: Layer) -> None:
        """Starts to send a layer while the rest of its image is being built."""
        self._uploads.start(layer)

    def push(self, cell: Cell, image: Image, log: Callable[[str], None]) -> str:
        """Returns the reference by digest."""
        registry, tag = self._registry, pushed_tag(cell.axes)
        with well_formed(registry.reference):
            if stored := stored_image(image.id):
                self._uploads.push(stored, tag)
                manifest = stored.manifest
            else:
                engine = self._engine()
                manifest = upload(engine, registry, image, engine.config_digest(image), log, tag)
        return str(registry.reference.at(manifest.digest))

    def _report(self, text: str) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._progress.stage(_TASK, f"to {self._registry.reference.name}")
        self._progress.detail(_TASK, text)
