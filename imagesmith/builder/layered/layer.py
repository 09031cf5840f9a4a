"""Joins pieces into a layer. One pass gives its digests, its files and the scan's listing."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace

from imagesmith.builder.layered.files import Files, Node, is_worth_a_note, node_of, note_of
from imagesmith.model.errors import HostError
from imagesmith.oci import pieces
from imagesmith.oci.pieces import Piece
from imagesmith.oci.stored_image import BAD_GZIP, Layer, inflated
from imagesmith.oci.tar_writer import END_OF_TAR
from imagesmith.scan import cache
from imagesmith.scan.archives import add_member, tar_members
from imagesmith.scan.listing import Listing
from imagesmith.scan.sources import Stream
from imagesmith.scan.window import DamagedError, Slice

_LARGEST_NOTED = 64 << 20
_PASSES = threading.Semaphore(2)  # the scan holds up to 130 MB of a large library


class BadPieceError(Exception):
    """What went into it was wrong, such as a file's checksum in a wheel."""

    def __init__(self, piece: Piece, reason: str) -> None:
        super().__init__(reason)
        self.piece = piece


def layer_of(
    name: str, parts: Sequence[Piece], passed: Callable[[int], None] = lambda count: None
) -> Layer:
    """`passed` is told of the compressed bytes as they are read."""
    end, _ = pieces.piece_for(pieces.key_of("end"), lambda tar: tar.write(END_OF_TAR))
    parts = [*(part for part in parts if part.size), end]
    key = pieces.key_of("layer", [part.name for part in parts])
    if (known := pieces.recall(key)) and is_listed(known["diff_id"]):
        return replace(Layer.from_json(known), name=name)
    digest = hashlib.sha256()

    def hashed(piece: Piece) -> Iterator[bytes]:
        for chunk in piece.chunks():
            digest.update(chunk)
            passed(len(chunk))
            yield chunk

    try:
        with _PASSES:
            diff_id = list_layer(chunk for part in parts for chunk in _checked(part, hashed(part)))
    except DamagedError as error:
        message = f"The layer for {name} cannot be used, as {error}."
        raise HostError(message, "Leave out what is at fault.", "build-failed") from error
    size = sum(part.size for part in parts)
    layer = Layer(name, f"sha256:{digest.hexdigest()}", size, diff_id, tuple(parts))
    pieces.remember(key, asdict(layer))
    return layer


def _checked(piece: Piece, chunks: Iterator[bytes]) -> Iterator[bytes]:
    total = 0
    try:
        for chunk in inflated(chunks):
            if (total := total + len(chunk)) > piece.tar_size:
                break
            yield chunk
    except BAD_GZIP as error:
        for _ in piece.chunks():  # this raises if the fault is the disk's
            pass
        piece.path.unlink(missing_ok=True)
        raise BadPieceError(piece, str(error)) from error
    if total != piece.tar_size:
        piece.path.unlink(missing_ok=True)
        raise BadPieceError(piece, "a file is not of the size that is stated")


def list_layer(tar_chunks: Iterator[bytes]) -> str:
    """Caches what an uncompressed layer holds, and returns its digest."""
    stream, listing = Stream(tar_chunks, hashed=True), Listing()
    nodes: dict[str, Node] = {}
    for member, data in tar_members(stream, needs_end=False):
        path, note = listing.admit(member.name), ""
        if path and member.isreg() and member.size < _LARGEST_NOTED and is_worth_a_note(path):
            content = data.read(member.size)
            note = note_of(path, content)
            data = Slice(Stream(iter([content])), member.size)
        add_member(listing, member, data, lambda path, size: None)
        if path:
            nodes[path] = node_of(member, note)
    diff_id = stream.digest()
    cache.store(diff_id, listing)
    pieces.remember(pieces.key_of("files", diff_id), nodes)
    return diff_id


def is_listed(diff_id: str) -> bool:
    return cache.has(diff_id) and pieces.is_remembered(pieces.key_of("files", diff_id))


def nodes_of(layer: Layer) -> dict[str, Node]:
    rows = pieces.recall(pieces.key_of("files", layer.diff_id))
    if rows is None:
        raise OSError(f"The list of the files in {layer.name} could not be kept in the cache")
    return {path: Node(*row) for path, row in rows.items()}


def files_of(layers: Iterable[Layer]) -> Files:
    files = Files()
    for layer in layers:
        files.apply(nodes_of(layer))
    return files
