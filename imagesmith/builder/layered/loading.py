"""Puts a stored image into an engine, which is sent only the layers that it lacks."""

import operator
import threading
from collections.abc import Callable, Sequence
from itertools import takewhile

from imagesmith._util.meter import Meter
from imagesmith.builder.layered.base import Base
from imagesmith.engine import contexts
from imagesmith.engine.delivery import Delivery
from imagesmith.engine.interface import Engine
from imagesmith.oci import pieces
from imagesmith.oci.image import Image
from imagesmith.oci.stored_image import StoredImage

_REMEMBERED = 200


class Loader:
    def __init__(self) -> None:
        self._mutex = threading.Lock()  # images share layers, and the second finds them there

    def load(
        self,
        engine: Engine,
        base: Base,
        image: StoredImage,
        tag: str,
        report: Callable[[str], None],
    ) -> Image:
        key, layers = pieces.key_of("loaded", engine.name, engine.store), image.image.layers
        with self._mutex:
            loaded: dict[str, list[str]] = pieces.recall(key) or {}  # the layers of each image
            ours = _held(engine, loaded, layers)
            known = contexts.recall(f"stored-{image.config_digest[7:]}")
            found = engine.image(known) if known else None
            if not (found and found.layers == layers):
                below = len(base.image.layers)
                meter = Meter(f"loading into {engine.name}", report)
                found = engine.load(Delivery(image, tag, max(below, ours), bool(ours), meter))
                contexts.remember(f"stored-{image.config_digest[7:]}", found.id)
                image.save(found.id)  # the containerd store names it by its manifest
                loaded[found.id] = list(layers)
                pieces.remember(key, dict(list(loaded.items())[-_REMEMBERED:]))
        if tag not in found.tags:
            engine.tag(found.id, tag)
            found = found.with_tags(tag)
        return found


def _held(engine: Engine, loaded: dict[str, list[str]], layers: Sequence[str]) -> int:
    """Counts the lowest layers that an image has which was loaded earlier, and is still there."""
    shared = {each: _in_common(own, layers) for each, own in loaded.items()}
    for image_id in sorted(shared, key=lambda each: -shared[each]):
        if not shared[image_id] or engine.image(image_id):
            return shared[image_id]
        del loaded[image_id]
    return 0


def _in_common(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(operator.eq, first, second))))
