"""Keeps compressed parts of layers in the cache. A layer's blob is its pieces, joined."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from isal import isal_zlib

from imagesmith._util import disk_cache, paths, scratch
from imagesmith._util.code_hash import code_hash
from imagesmith.model.errors import HostError
from imagesmith.oci.compression import BAD_DATA, CHUNK, decompress, zstd
from imagesmith.oci.manifest import ZSTD_LAYER
from imagesmith.oci.tar_writer import TarWriter

FOLDER = "blobs"


@dataclass(frozen=True)
class Piece:
    """A file in the cache that holds a compressed part of a layer's tar archive."""

    name: str  # ends with the checksum of its bytes
    size: int
    tar_size: int  # once it is decompressed

    @property
    def path(self) -> Path:
        return paths.cache_dir() / FOLDER / "pieces" / self.name

    def exists(self) -> bool:
        """Returns True if the piece's file is in the cache, and has the right size."""
        return self.path.is_file() and self.path.stat().st_size == self.size

    def chunks(self) -> Iterator[bytes]:
        """Yields the compressed bytes. If the checksum is wrong, deletes the file and raises."""
        checksum = 0
        with self.path.open("rb", buffering=0) as file:
            while chunk := file.read(CHUNK):
                checksum = isal_zlib.crc32(chunk, checksum)
                if file.tell() == self.size and not self.name.endswith(f"{checksum:08x}"):
                    raise self.damaged()
                yield chunk

    def tar_chunks(self, media_type: str = ZSTD_LAYER) -> Iterator[bytes]:
        """Yields the decompressed bytes. If the file is damaged, deletes it and raises."""
        with self.watching_for_damage():
            yield from decompress(self.chunks(), media_type)

    @contextmanager
    def watching_for_damage(self) -> Iterator[None]:
        """Deletes the file, and reports it as damaged, if the block cannot decompress it."""
        try:
            yield
        except BAD_DATA as error:
            raise self.damaged() from error

    def digest(self) -> str:
        """Returns the digest of a layer that has only this piece. The result is cached."""
        key = key_of("digest", self.name)
        digest: str | None = recall(key)
        if not digest:
            with self.path.open("rb") as file:
                digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
            remember(key, digest)
        return digest

    def damaged(self) -> HostError:
        """Deletes the piece's file, and returns the error that reports it as damaged."""
        self.path.unlink(missing_ok=True)
        return HostError(
            f"{self.path} was damaged, and has been removed.",
            "Build the image again.",
            "cache-damaged",
        )


def key_of(*inputs: object) -> str:
    """Returns a cache key that is a hash of the inputs, and of the code that writes pieces."""
    return hashlib.sha256(ascii([_hash_of_writers(), *inputs]).encode()).hexdigest()[:40]


@cache
def _hash_of_writers() -> str:
    """Returns a hash of the layer builder, since other code could write other bytes."""
    return code_hash(["imagesmith.builder.layered.builder"])


def recall(key: str) -> Any:
    """Returns the value that `remember` stored under `key`, or None."""
    stored = disk_cache.load(f"{FOLDER}/records/{key}")
    return json.loads(stored) if stored else None


def is_remembered(key: str) -> bool:
    """Returns True if the cache has a value under `key`."""
    return disk_cache.load(f"{FOLDER}/records/{key}") is not None


def remember(key: str, value: object) -> None:
    """Stores a value in the cache under `key`, as JSON."""
    disk_cache.store(f"{FOLDER}/records/{key}", json.dumps(value).encode())


def stored_piece(key: str) -> tuple[Piece, Any] | None:
    """Returns the cached piece for `key` and the facts stored with it, or None if it is gone."""
    record = recall(key)
    if record and (piece := Piece(**record["piece"])).exists():
        return piece, record["facts"]
    return None


def piece_for(
    key: str, write: Callable[[TarWriter], Any], compressor: Callable[[], Any] = zstd
) -> tuple[Piece, Any]:
    """Returns the piece for `key` and its facts, and calls `write` only if it is not cached.

    The facts are what `write` returns. They are stored with the piece, as JSON.
    """
    if stored := stored_piece(key):
        return stored
    with FileLock(paths.cache_dir() / FOLDER / "locks" / key):
        if stored := stored_piece(key):  # another process wrote it meanwhile
            return stored
        piece, facts = new_piece(key, write, compressor)
        remember(key, {"piece": vars(piece), "facts": facts})
    return piece, json.loads(json.dumps(facts))


def new_piece(
    key: str, write: Callable[[TarWriter], Any], compressor: Callable[[], Any] = zstd
) -> tuple[Piece, Any]:
    """Writes a piece to the cache with `write`, and returns it with the result of `write`.

    The file gets its final name only once it is complete.
    """
    checksum = 0
    with scratch.scratch_dir() as folder, Path(folder, key).open("wb", CHUNK) as file:

        def write_to_file(data: bytes) -> None:
            nonlocal checksum
            checksum = isal_zlib.crc32(data, checksum)
            file.write(data)

        writer = TarWriter(write_to_file, compressor())
        facts = write(writer)
        writer.finish()
        file.flush()
        piece = Piece(f"{key}-{checksum:08x}", file.tell(), writer.tar_size)
        piece.path.parent.mkdir(parents=True, exist_ok=True)
        Path(file.name).replace(piece.path)
    return piece, facts
