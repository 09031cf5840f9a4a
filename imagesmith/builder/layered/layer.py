"""Joins cached pieces into a layer.

A layer is read only once. That pass gives its digests, its file tree and the scan's listing.
"""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace

from imagesmith.builder.layered.files import Files, Node, needs_note, node_of, note_of
from imagesmith.builder.layered.limits import BeyondLayersError
from imagesmith.oci import pieces
from imagesmith.oci.pieces import Piece
from imagesmith.oci.stored_image import BAD_GZIP, Layer, inflated
from imagesmith.oci.tar_writer import END_OF_TAR
from imagesmith.scan import cache
from imagesmith.scan.archives import add_member, tar_members
from imagesmith.scan.listing import Listing
from imagesmith.scan.sources import Stream
from imagesmith.scan.window import DamagedError, Slice

_LARGEST_NOTED_FILE = 64 << 20
# Two layers are read at a time, since the scan holds up to 130 MB of a large library in memory.
_READERS = threading.Semaphore(2)


class BadPieceError(Exception):
    """The data that a piece was made from is wrong, such as a file's checksum in a wheel."""

    def __init__(self, piece: Piece, reason: str) -> None:
        super().__init__(reason)
        self.piece = piece


def layer_of(
    name: str, parts: Sequence[Piece], on_read: Callable[[int], None] = lambda count: None
) -> Layer:
    """Returns the layer that the pieces make when joined, and caches the list of its files.

    `on_read` is called with the size of each compressed chunk that is read.
    """
    end_of_tar, _ = pieces.piece_for(pieces.key_of("end"), lambda tar: tar.write(END_OF_TAR))
    parts = [part for part in parts if part.size] + [end_of_tar]
    key = pieces.key_of("layer", [part.name for part in parts])
    cached = pieces.recall(key)
    if cached and is_listed(cached["diff_id"]):
        return replace(Layer.from_json(cached), name=name)

    digest = hashlib.sha256()

    def read_and_hash(piece: Piece) -> Iterator[bytes]:
        for chunk in piece.chunks():
            digest.update(chunk)
            on_read(len(chunk))
            yield chunk

    def tar_chunks() -> Iterator[bytes]:
        for part in parts:
            yield from _decompress_and_check(part, read_and_hash(part))

    try:
        with _READERS:
            diff_id = list_layer(tar_chunks())
    except DamagedError as error:
        message = f"The layer for {name} cannot be used, as {error}."
        raise BeyondLayersError(message, "Leave out what is at fault.") from error
    size = sum(part.size for part in parts)
    layer = Layer(name, f"sha256:{digest.hexdigest()}", size, diff_id, tuple(parts))
    pieces.remember(key, asdict(layer))
    return layer


def _decompress_and_check(piece: Piece, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yields a piece's decompressed bytes. Deletes it and raises if a checksum or size is wrong."""
    total = 0
    try:
        for chunk in inflated(chunks):
            total += len(chunk)
            if total > piece.tar_size:
                break
            yield chunk
    except BAD_GZIP as error:
        raise_if_damaged_on_disk(piece)
        piece.path.unlink(missing_ok=True)
        raise BadPieceError(piece, str(error)) from error
    if total != piece.tar_size:
        piece.path.unlink(missing_ok=True)
        raise BadPieceError(piece, "a file is not of the size that is stated")


def raise_if_damaged_on_disk(piece: Piece) -> None:
    """Reads the whole piece, which raises if its file has changed since it was written."""
    for _ in piece.chunks():
        pass


def list_layer(tar_chunks: Iterator[bytes]) -> str:
    """Reads an uncompressed layer, caches its files and scan listing, and returns its diff id."""
    stream = Stream(tar_chunks, hashed=True)
    listing = Listing()
    nodes: dict[str, Node] = {}
    for member, data in tar_members(stream, needs_end=False):
        path = listing.admit(member.name)
        note = ""
        if path and member.isreg() and member.size < _LARGEST_NOTED_FILE and needs_note(path):
            content = data.read(member.size)
            note = note_of(path, content)
            data = Slice(Stream(iter([content])), member.size)  # the scan reads it too
        add_member(listing, member, data, lambda path, size: None)
        if path:
            nodes[path] = node_of(member, note)
    diff_id = stream.digest()
    cache.store(diff_id, listing)
    pieces.remember(pieces.key_of("files", diff_id), nodes)
    return diff_id


def is_listed(diff_id: str) -> bool:
    """Returns True if the cache has both the file list and the scan listing of a layer."""
    return cache.has(diff_id) and pieces.is_remembered(pieces.key_of("files", diff_id))


def nodes_of(layer: Layer) -> dict[str, Node]:
    """Returns the files, folders and links of a listed layer by their paths, from the cache."""
    rows = pieces.recall(pieces.key_of("files", layer.diff_id))
    if rows is None:
        raise OSError(f"The list of the files in {layer.name} could not be kept in the cache")
    return {path: Node(*row) for path, row in rows.items()}


def files_of(layers: Iterable[Layer]) -> Files:
    """Returns the file tree of an image that has these layers, lowest first."""
    files = Files()
    for layer in layers:
        files.apply(nodes_of(layer))
    return files
