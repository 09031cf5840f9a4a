"""Stores a certificate, and makes the image's local tags agree with its verdict."""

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
    """Holds a stored certificate, its file, and the certified tags that the image was given."""

    certificate: Certificate
    path: Path
    tags: tuple[str, ...] = ()


def save(
    engine: Engine, image: Image, certificate: Certificate, path: Path | None, started: datetime
) -> Saved:
    """Stores a certificate, and adds or removes the image's certified tags to match it.

    `path` is the certificate's file, if it is stored already. `started` is when its run was asked
    for. A pass raises HostError if the image has failed or was withdrawn since then.
    """
    arch, subject = int(certificate.arch), certificate.image
    with store_lock():
        if certificate.shows_a_fault:
            # The certificate is stored even if the engine is down.
            # The tags are removed even if the disk is full.
            with untagging(engine, image, [arch]):
                return Saved(certificate, path or store(certificate))
        if certificate.verdict != "certified":
            # Trouble with the host says nothing about the image, so its tags stay.
            return Saved(certificate, path or store(certificate))
        if has_failed_since(subject.config_digest, arch, started):
            message = "The image has failed or been withdrawn since this run was asked for."
            raise HostError(message, "Ask for a new run.", "superseded")
        path = path or store(certificate)  # first, so that no tag exists without its evidence
        is_latest_build = bool(subject.cell) and has_build_tag(image.tags, image.origin)
        tags = certified_tags(subject.name or "", arch, subject.config_digest, is_latest_build)
        for tag in tags:
            engine.tag(image.id, tag)
        return Saved(certificate, path, tuple(tags))


@contextmanager
def untagging(engine: Engine, image: Image, archs: Collection[int]) -> Iterator[None]:
    """Removes the image's certified tags for `archs` after the `with` block, even on an error.

    If the engine is down, the tags are removed when the engine is next reached.
    """
    with suppress(EngineError):
        image = engine.image(image.id) or image  # another run may have added tags meanwhile
    cleanups = {}
    for tag in image.tags:
        if certified_arch(tag) in archs:
            task = CleanupTask(engine.name, engine.store, "tag", tag, image.id)
            cleanups[tag] = register_cleanup(task)
    try:
        yield
    finally:
        for tag, mark_as_done in cleanups.items():
            engine.untag(tag)
            mark_as_done()
