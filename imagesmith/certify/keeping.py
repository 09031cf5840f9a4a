"""Stores a certificate, and makes the image's tags say what it says."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from imagesmith import naming
from imagesmith.certify.certificate import Certificate, store
from imagesmith.certify.drawing_up import own_cell
from imagesmith.certify.ledger import alone_with_the_record, has_bad_word_since
from imagesmith.engine.chores import Chore, note
from imagesmith.engine.interface import Engine, EngineError, Image
from imagesmith.errors import HostError


def keep(
    engine: Engine, image: Image, certificate: Certificate, path: Path | None, asked: datetime
) -> tuple[Path, list[str]]:
    """Its path, unless it has one already, and its tags. `asked` is when its run began."""
    arch, subject = int(certificate.arch), certificate.image
    with alone_with_the_record():
        if certificate.shows_a_fault:
            # A dead engine does not lose the certificate, and a full disk does not keep the tags.
            with untagging(engine, image, lambda tag: naming.is_certified_tag(tag, arch)):
                return path or store(certificate), []
        if certificate.verdict != "certified":  # trouble with the host ends no certification
            return path or store(certificate), []
        if has_bad_word_since(subject.config_digest, arch, asked):
            message = "The image has failed or been withdrawn since this run was asked for."
            raise HostError(message, "Ask for a new run.", "superseded")
        path = path or store(certificate)  # before any tag, so that none stands without evidence
        cell = own_cell(image, arch)
        is_current = bool(cell and naming.build_tag(subject.matrix or "", cell) in image.tags)
        tags = naming.certified_tags(subject.name or "", arch, subject.config_digest, is_current)
        for tag in tags:
            engine.tag(image.id, tag)
        return path, tags


@contextmanager
def untagging(engine: Engine, image: Image, is_false: Callable[[str], bool]) -> Iterator[None]:
    """Those tags go after the block, however it ends, or else when the engine is next reached."""
    with suppress(EngineError):
        image = engine.image(image.id) or image  # another run may have tagged it since
    chores = {
        tag: note(Chore(engine.name, engine.store, "tag", tag, image.id))
        for tag in filter(is_false, image.tags)
    }
    try:
        yield
    finally:
        for tag, done in chores.items():
            engine.untag(tag)
            done()
