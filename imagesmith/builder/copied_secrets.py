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
from imagesmith.config.secret_files import holds_secret, secrets_in_archive
from imagesmith.engine.interface import Engine
from imagesmith.oci.image import Image

_SMALL_FILE = 1 << 16
_NO_COINCIDENCE = 20  # a shorter secret could be a part of any file


def secrets_among(files: Mapping[str, Path]) -> dict[str, Path]:
    """Returns the files of a context that hold a private key or a login."""
    secrets = {}
    for name, path in files.items():
        with suppress(PermissionError):  # then the engine's client cannot read it either
            if path.is_file() and not path.is_symlink() and holds_secret(path):
                secrets[name] = path
    return secrets


def copied_secrets(
    engine: Engine, image: Image, secrets: Mapping[str, Path], waived: Collection[str]
) -> list[str]:
    """Returns the names of those of the context's secrets that are in the image.

    A file counts under any name and in any layer, even if a later layer deletes it.
    """
    contents: dict[str, list[bytes]] = {}
    for name in secrets.keys() - set(waived):
        contents[name] = [secrets[name].read_bytes(), *secrets_in_archive(secrets[name])]
    key = hashlib.sha256(ascii([image.layers, sorted(contents.items())]).encode()).hexdigest()
    if cached := disk_cache.load(f"copied-secrets/{key}"):
        return list(json.loads(cached))
    names = _names_in_image(engine, image, contents) if contents else []
    disk_cache.store(f"copied-secrets/{key}", json.dumps(names).encode())
    return names


def _names_in_image(engine: Engine, image: Image, contents: Mapping[str, list[bytes]]) -> list[str]:
    """Reads every layer, and returns the name of each secret whose content one of them has."""
    secrets = {data for listed in contents.values() for data in listed}
    sizes = set(map(len, secrets))
    present: set[bytes] = set()
    with closing(engine.save(image.id)) as chunks:
        for _, part in _regular_files(io.BufferedReader(ChunkReader(chunks), 1 << 20)):
            for size, file in _regular_files(part):
                if size in sizes or size <= _SMALL_FILE:
                    present.update(_secrets_within(file.read(), secrets))
    return [name for name, listed in contents.items() if present.intersection(listed)]


def _secrets_within(data: bytes, secrets: Collection[bytes]) -> Iterator[bytes]:
    """Yields the secrets that a file equals, or that a command has added to other text in it."""
    for secret in secrets:
        if data == secret or (len(secret) >= _NO_COINCIDENCE and secret.strip() in data):
            yield secret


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
