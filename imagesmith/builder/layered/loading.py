"""Puts a stored image into an engine, and sends only the layers that the engine lacks."""

import threading
from collections.abc import Callable, Sequence

from imagesmith._util.meter import Meter
from imagesmith.builder.layered.base import Base
from imagesmith.engine import contexts
from imagesmith.engine.delivery import Delivery
from imagesmith.engine.interface import Engine
from imagesmith.oci import pieces
from imagesmith.oci.image import Image
from imagesmith.oci.stored_image import StoredImage

_MOST_REMEMBERED_IMAGES = 200

LoadHistory = dict[str, list[str]]  # the diff ids of each loaded image by its id, oldest first


class Loader:
    """Loads images one at a time, so that an image can reuse the layers of the one before."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()

    def load(
        self,
        engine: Engine,
        base: Base,
        image: StoredImage,
        tag: str,
        report: Callable[[str], None],
    ) -> Image:
        """Makes sure that the engine has the image under `tag`, and returns the engine's image."""
        media_type = image.layers[-1].media_type  # the containerd store keeps blobs as they came
        history_key = pieces.key_of("loaded", engine.name, engine.store, media_type)
        id_key = f"stored-{image.manifest.digest.removeprefix('sha256:')}"
        diff_ids = image.image.layers
        with self._mutex:
            history: LoadHistory = pieces.recall(history_key) or {}
            reusable = _count_reusable_layers(engine, history, diff_ids)
            known_id = contexts.recall(id_key)
            loaded = engine.image(known_id) if known_id else None
            if not loaded or loaded.layers != diff_ids:
                held = max(len(base.image.layers), reusable)
                meter = Meter(f"loading into {engine.name}", report)
                loaded = engine.load(Delivery(image, tag, held, reusable > 0, meter))
                contexts.remember(id_key, loaded.id)
                image.save(loaded.id)  # in the containerd store, the id is the manifest's digest
                history[loaded.id] = list(diff_ids)
                newest = list(history.items())[-_MOST_REMEMBERED_IMAGES:]
                pieces.remember(history_key, dict(newest))
        if tag not in loaded.tags:
            engine.tag(loaded.id, tag)
            loaded = loaded.with_tags(tag)
        return loaded


def _count_reusable_layers(engine: Engine, history: LoadHistory, diff_ids: Sequence[str]) -> int:
    """Returns how many of an image's lowest layers the engine has from an earlier load.

    An earlier image that turns out to be gone from the engine is removed from `history`.
    """
    shared_counts = {}
    for image_id, earlier_diff_ids in history.items():
        shared_counts[image_id] = _common_prefix_length(earlier_diff_ids, diff_ids)
    for image_id, count in sorted(shared_counts.items(), key=lambda item: -item[1]):
        if count == 0 or engine.image(image_id):
            return count
        del history[image_id]
    return 0


def _common_prefix_length(first: Sequence[str], second: Sequence[str]) -> int:
    """Returns how many items at the start of the two sequences are equal."""
    count = 0
    for first_item, second_item in zip(first, second, strict=False):
        if first_item != second_item:
            break
        count += 1
    return count
