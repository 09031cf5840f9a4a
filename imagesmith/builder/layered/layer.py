"""Joins cached pieces into a layer.

A layer is read only once. That pass gives its digests, its file tree and the scan's listing.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace

from imagesmith.builder.layered.files import Files, Node, needs_note, node_of, note_of
from imagesmith.builder.layered.limits import BeyondLayersError
from imagesmith.oci import pieces
from imagesmith.oci.compression import decompress
from imagesmith.oci.pieces import Piece
from imagesmith.oci.stored_image import Layer
from imagesmith.oci.tar_writer import END_OF_TAR
from imagesmith.scan import cache
from imagesmith.scan.archives import add_member, tar_members
from imagesmith.scan.listing import Listing
from imagesmith.scan.sources import Stream
from imagesmith.scan.window import DamagedError, Slice

_LARGEST_NOTED_FILE = 64 << 20


def layer_of(
    name: str, parts: Sequence[Piece], on_read: Callable[[int], None] = lambda count: None
) -> Layer:
    """Returns the layer that the pieces make when joined, and caches the list of its files.

    `on_read` is called with the size of each compressed chunk that is read.
    """
    if cached := cached_layer(name, parts):
        return cached
    key = _layer_key(parts)
    end_of_tar, _ = pieces.piece_for(pieces.key_of("end"), lambda tar: tar.write(END_OF_TAR))
    parts = [part for part in parts if part.size] + [end_of_tar]
    digest = hashlib.sha256()

    def read_and_hash(piece: Piece) -> Iterator[bytes]:
        for chunk in piece.chunks():
            digest.update(chunk)
            on_read(len(chunk))
            yield chunk

    def tar_chunks() -> Iterator[bytes]:
        for part in parts:
            with part.watching_for_damage():
                yield from decompress(read_and_hash(part))

    try:
        diff_id = list_layer(tar_chunks())
    except DamagedError as error:
        message = f"The layer for {name} cannot be used, as {error}."
        raise BeyondLayersError(message, "Leave out what is at fault.") from error
    size = sum(part.size for part in parts)
    layer = Layer(name, f"sha256:{digest.hexdigest()}", size, diff_id, tuple(parts))
    pieces.remember(key, asdict(layer))
    return layer


def cached_layer(name: str, parts: Sequence[Piece]) -> Layer | None:
    """Returns the layer that the pieces make, if `layer_of` has read them before."""
    fields = pieces.recall(_layer_key(parts))
    if not fields or not is_listed(fields["diff_id"]):
        return None
    layer = replace(Layer.from_json(fields), name=name)
    return layer if layer.is_whole() else None


def _layer_key(parts: Sequence[Piece]) -> str:
    """Returns the cache key of the layer that the pieces make."""
    return pieces.key_of("layer", [part.name for part in parts])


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
