"""Stores a certificate, and makes the image's tags say what it says."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from imagesmith.engine.cleanup import CleanupTask, register_cleanup
from imagesmith.engine.interface import Engine, EngineError
from imagesmith.model.errors import HostError
from imagesmith.oci.image import Image
from imagesmith.store.certificate import Certificate, store
from imagesmith.store.ledger import has_failed_since, store_lock
from imagesmith.store.tags import certified_arch, certified_tags, has_build_tag


@dataclass(frozen=True)
class Saved:
    certificate: Certificate
    path: Path
    tags: tuple[str, ...] = ()


def save(
    engine: Engine, image: Image, certificate: Certificate, path: Path | None, asked: datetime
) -> Saved:
    """Stores it, unless it has a `path` already. `asked` is when its run began."""
    arch, subject = int(certificate.arch), certificate.image
    with store_lock():
        if certificate.shows_a_fault:
            # A dead engine does not lose the certificate, and a full disk does not keep the tags.
            with untagging(engine, image, [arch]):
                return Saved(certificate, path or store(certificate))
        if certificate.verdict != "certified":  # trouble with the host ends no certification
            return Saved(certificate, path or store(certificate))
        if has_failed_since(subject.config_digest, arch, asked):
            message = "The image has failed or been withdrawn since this run was asked for."
            raise HostError(message, "Ask for a new run.", "superseded")
        path = path or store(certificate)  # before any tag, so that none stands without evidence
        is_current = bool(subject.cell) and has_build_tag(image.tags, image.origin)
        tags = certified_tags(subject.name or "", arch, subject.config_digest, is_current)
        for tag in tags:
            engine.tag(image.id, tag)
        return Saved(certificate, path, tuple(tags))


@contextmanager
def untagging(engine: Engine, image: Image, archs: Collection[int]) -> Iterator[None]:
    """Removes the certified tags for these archs after the block, however it ends.

    If the engine is down, they go when it is next reached.
    """
    with suppress(EngineError):
        image = engine.image(image.id) or image  # another run may have tagged it since
    tasks = {
        tag: register_cleanup(CleanupTask(engine.name, engine.store, "tag", tag, image.id))
        for tag in image.tags
        if certified_arch(tag) in archs
    }
    try:
        yield
    finally:
        for tag, done in tasks.items():
            engine.untag(tag)
            done()
