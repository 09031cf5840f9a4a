"""Writes and reads tar archives in the forms that container engines take and give."""

import hashlib
import io
import json
import tarfile
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from imagesmith._util.streams import ChunkReader
from imagesmith.model.errors import HostError

ReadSaved = Callable[[Iterator[bytes]], str]  # returns the config digest of a saved image


def write_image(rootfs: Path, tag: str, platform: str, out: Path) -> None:
    """Writes to `out` an archive for `docker load`, of an image whose one layer is `rootfs`."""
    with rootfs.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    system, _, architecture = platform.partition("/")
    created = datetime.now(UTC).isoformat()
    config = {
        "os": system,
        "architecture": architecture,
        "created": created,
        "config": {"Cmd": ["bash"]},
        "history": [{"created": created}],
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    with tarfile.open(out, "w") as archive:
        archive.add(rootfs, "layer.tar")
        for name, content in (("config.json", config), ("manifest.json", manifest)):
            data = json.dumps(content).encode()
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def as_archive(files: Mapping[str, bytes]) -> bytes:
    """Returns a tar archive of the files and their folders. Any user may read and run them."""
    folders: set[Path] = set()
    for name in files:
        folders.update(Path(name).parents[:-1])

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for folder in sorted(folders):
            archive.addfile(_executable_entry(str(folder), tarfile.DIRTYPE))
        for name, data in files.items():
            archive.addfile(_executable_entry(name, tarfile.REGTYPE, len(data)), io.BytesIO(data))
    return buffer.getvalue()


def _executable_entry(path: str, kind: bytes, size: int = 0) -> tarfile.TarInfo:
    """Returns a tar header with the mode 755. A leading slash is removed from `path`."""
    entry = tarfile.TarInfo(path.lstrip("/"))
    entry.type = kind
    entry.mode = 0o755
    entry.size = size
    return entry


def saved_config_digest(chunks: Iterator[bytes]) -> str:
    """Returns the config digest of the image in a `docker save` archive, which comes as chunks."""
    with tarfile.open(fileobj=ChunkReader(chunks), mode="r|") as archive:
        for member in archive:
            if member.name == "manifest.json" and (file := archive.extractfile(member)):
                return "sha256:" + Path(json.load(file)[0]["Config"]).stem
    raise HostError(
        "Docker saved an image without manifest.json.", "Upgrade Docker.", "engine-error"
    )
