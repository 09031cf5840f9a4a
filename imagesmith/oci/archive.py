"""Archives in the form that `docker save` writes and `docker load` reads."""

import hashlib
import io
import json
import tarfile
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from imagesmith._util.streams import ChunkReader
from imagesmith.model.errors import HostError

ReadSaved = Callable[[Iterator[bytes]], str]  # gives the config digest of a saved image


def write_image(rootfs: Path, tag: str, platform: str, out: Path) -> None:
    """An image whose one layer is the tar archive `rootfs`."""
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
            data, entry = json.dumps(content).encode(), tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def as_archive(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    folders = {folder for name in files for folder in Path(name).parents[:-1]}
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in [*map(str, sorted(folders)), *files]:
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.mode = 0o755
            entry.type = tarfile.REGTYPE if name in files else tarfile.DIRTYPE
            entry.size = len(files.get(name, b""))
            archive.addfile(entry, io.BytesIO(files.get(name, b"")))
    return buffer.getvalue()


def saved_config_digest(chunks: Iterator[bytes]) -> str:
    with tarfile.open(fileobj=ChunkReader(chunks), mode="r|") as archive:
        for member in archive:
            if member.name == "manifest.json" and (file := archive.extractfile(member)):
                return "sha256:" + Path(json.load(file)[0]["Config"]).stem
    raise HostError(
        "Docker saved an image without manifest.json.", "Upgrade Docker.", "engine-error"
    )
