"""Pushes built images under their cells' tags. Such a tag does not mean "certified"."""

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

_TASK = "push"  # its name in the progress report


class Pusher:
    """Pushes the images of one run to one repository."""

    def __init__(
        self, registry: Registry, connect: Callable[[], Engine], progress: Progress
    ) -> None:
        """Raises at once if the registry cannot be written to.

        `connect` is called only for an image that an engine has built.
        """
        registry.require_push()
        self._registry = registry
        self._connect = connect
        self._progress = progress
        self._uploads = Uploads(registry, self._show_progress)
        self._is_task_shown = False

    def close(self) -> None:
        """Stops the uploads, and ends the push's line in the progress report."""
        self._uploads.close()
        if self._is_task_shown:
            self._is_task_shown = False
            self._progress.done(_TASK, "finished")

    def begin(self, layer: Layer) -> None:
        """Starts to send a layer while the rest of its image is being built."""
        self._uploads.start(layer)

    def push(self, cell: Cell, image: Image, log: Callable[[str], None]) -> str:
        """Pushes the image under the cell's tag, and returns its reference by digest."""
        registry = self._registry
        tag = pushed_tag(cell.axes)
        with well_formed(registry.reference):
            if stored := stored_image(image.id):  # the layer builder made it
                self._uploads.push(stored, tag)
                manifest = stored.manifest
            else:
                engine = self._connect()
                manifest = upload(engine, registry, image, engine.config_digest(image), log, tag)
        return str(registry.reference.at(manifest.digest))

    def _show_progress(self, text: str) -> None:
        """Shows how far the uploads are. The first call adds the push to the progress report."""
        if not self._is_task_shown:
            self._is_task_shown = True
            self._progress.stage(_TASK, f"to {self._registry.reference.name}")
        self._progress.detail(_TASK, text)
