"""Pushes built images, under tags that do not mean "certified"."""

from collections.abc import Callable

from imagesmith.engine.interface import Engine
from imagesmith.engine.upload import upload, upload_tag
from imagesmith.model.progress import Progress
from imagesmith.oci import config_digests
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
        self,
        registry: Registry,
        connect: Callable[[], Engine],
        progress: Progress,
        has_own_tags: bool,
    ) -> None:
        """Raises at once if the registry cannot be written to.

        `connect` is called only for an image that an engine has built. An image that `has_own_tags`
        is pushed under its upload tag, which no later image takes, and not under its cell's tag.
        """
        registry.require_push()
        self.registry = registry
        self._has_own_tags = has_own_tags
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
        """Pushes the image, and returns its reference by digest."""
        registry = self.registry
        with well_formed(registry.reference):
            if stored := stored_image(image.id):  # the layer builder made it
                self._uploads.push(stored, self._tag_of(cell, stored.config_digest))
                manifest = stored.manifest
                config_digests.remember(manifest.digest, image.platform, stored.config_digest)
            else:
                engine = self._connect()
                digest = engine.config_digest(image)
                manifest = upload(engine, registry, image, digest, log, self._tag_of(cell, digest))
        return str(registry.reference.at(manifest.digest))

    def _tag_of(self, cell: Cell, config_digest: str) -> str:
        """Returns the tag under which an image is pushed."""
        if self._has_own_tags:
            return upload_tag(config_digest[7:19])
        return pushed_tag(cell.axes)

    def _show_progress(self, text: str) -> None:
        """Shows how far the uploads are. The first call adds the push to the progress report."""
        if not self._is_task_shown:
            self._is_task_shown = True
            self._progress.stage(_TASK, f"to {self.registry.reference.name}")
        self._progress.detail(_TASK, text)
