"""Finds out whether the user's own Dockerfile has copied a secret of its context into the image."""

import hashlib
import io
import json
import tarfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from imagesmith._util import disk_cache
from imagesmith._util.streams import ChunkReader
from imagesmith.config.secret_files import holds_secret
from imagesmith.engine.interface import Engine
from imagesmith.oci.image import Image
from imagesmith.oci.secret_layers import record_secrets


def secrets_among(files: Mapping[str, Path]) -> dict[str, Path]:
    """Returns the files of a context that hold a private key or a login."""
    secrets = {}
    for name, path in files.items():
        with suppress(PermissionError):  # then the engine's client cannot read it either
            if path.is_file() and not path.is_symlink() and holds_secret(path):
                secrets[name] = path
    return secrets


def record_copied_secrets(
    engine: Engine, image: Image, secrets: Mapping[str, Path], waived: Collection[str]
) -> None:
    """Records which of the context's secrets are in the image, so that it is never pushed.

    A file counts under any name and in any layer, even if a later layer deletes it.
    """
    contents = {name: path.read_bytes() for name, path in secrets.items() if name not in waived}
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()}
    key = hashlib.sha256(json.dumps([image.layers, digests]).encode()).hexdigest()
    if cached := disk_cache.load(f"copied-secrets/{key}"):
        names = json.loads(cached)
    else:
        names = _names_in_image(engine, image, contents) if contents else []
        disk_cache.store(f"copied-secrets/{key}", json.dumps(names).encode())
    record_secrets(image, names)


def _names_in_image(engine: Engine, image: Image, contents: Mapping[str, bytes]) -> list[str]:
    sizes = {len(data) for data in contents.values()}
    wanted, present = set(contents.values()), set()
    with closing(engine.save(image.id)) as chunks:
        for _, part in _regular_files(io.BufferedReader(ChunkReader(chunks), 1 << 20)):
            for size, file in _regular_files(part):
                if size in sizes and (data := file.read()) in wanted:
                    present.add(data)
    return [name for name, data in contents.items() if data in present]


def _regular_files(stream: IO[bytes]) -> Iterator[tuple[int, IO[bytes]]]:
    """Yields each file of a tar archive with its size. It yields nothing for other content."""
    try:
        archive = tarfile.open(fileobj=stream, mode="r|*", bufsize=1 << 16)  # noqa: SIM115
    except tarfile.ReadError:
        return  # a manifest, or a base's layer in a compression that builders do not write
    with archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.size, file
