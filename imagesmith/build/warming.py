"""Makes an image that also holds the kernels which only a run on a GPU compiles."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from imagesmith import naming, paths, runs
from imagesmith.certify.certifier import Certifier
from imagesmith.certify.session import Harvest, suite_hash
from imagesmith.engine.interface import BuildJob, Image
from imagesmith.frameworks import RECIPES

WARMED_LABEL = "imagesmith.warmed"
_SLOWER = 5  # a check that compiles all of its kernels may take this many times its limit


def cache_folder(image: Image) -> str | None:
    """Of an image of ours that has not been warmed yet."""
    _, axes = naming.read_labels(image.labels) or (None, None)
    if axes is None or image.labels.get(WARMED_LABEL):
        return None
    folders = (RECIPES[name].cache_folder for name, _ in axes.releases if name in RECIPES)
    return next(filter(None, folders), None)


def warm(certifier: Certifier, image: Image, tag: str, log: Callable[[str], None]) -> Image:
    """The warmed image, under `tag`. `image` itself, if there is nothing to warm or no GPU for it.

    The run that fills the cache is no evidence: the new image has yet to be certified.
    """
    folder, engine = cache_folder(image), certifier.engine
    _, axes = naming.read_labels(image.labels) or (None, None)
    gpus = map(certifier.host.gpu_for, axes.image_archs if axes else ())
    gpu = next(filter(None, gpus), None)
    if not (folder and gpu):
        return image
    kept = paths.cache_dir() / "warm" / f"{image.id[7:]}-{suite_hash()[7:19]}.tar.gz"
    layer = _as_layer(kept.read_bytes(), folder) if kept.exists() else None
    if layer is None:
        log("compiling kernels on the GPU, for the image's cache")
        patient = replace(certifier.options, timeout=certifier.options.timeout * _SLOWER)
        harvest = Harvest(folder)
        record = replace(certifier, options=patient).exercise(image, gpu, harvest, log)
        layer = _as_layer(harvest.archive, folder) if record.complete and record.attempts else None
        if layer is None:  # certifying the image as it is will say what is wrong
            return image
        if all(attempt.status in ("passed", "inapplicable") for attempt in record.attempts):
            paths.write_atomically(kept, harvest.archive)
    with runs.scratch_dir() as scratch:
        cold = f"{naming.REPOSITORY}:cold-{image.id[7:19]}"  # BuildKit takes no id after FROM
        Path(scratch, "cache.tar").write_bytes(layer)
        Path(scratch, "Dockerfile").write_text(
            f"FROM {cold}\nADD cache.tar /\nLABEL {WARMED_LABEL}=sm_{gpu.arch}\n"
        )
        engine.tag(image.id, cold)
        job = BuildJob(Path(scratch), tag, {}, offline=True, platform=image.platform)
        return engine.built(job, log)


def _as_layer(archive: bytes, folder: str) -> bytes | None:
    """Plain files below `folder` alone, which any user may change. None if it cannot be read."""
    buffer, root = io.BytesIO(), PurePosixPath(folder.lstrip("/"))
    folders: set[PurePosixPath] = set()
    try:
        with (
            tarfile.open(fileobj=io.BytesIO(gzip.decompress(archive)), mode="r:") as source,
            tarfile.open(fileobj=buffer, mode="w") as layer,
        ):
            for member in source:
                name = PurePosixPath(member.name)
                if not member.isfile() or name.is_absolute() or ".." in name.parts:
                    continue
                for parent in (root / p for p in reversed(name.parents) if p not in folders):
                    layer.addfile(_entry(parent, tarfile.DIRTYPE, 0))
                folders.update(name.parents)
                layer.addfile(
                    _entry(root / name, tarfile.REGTYPE, member.size), source.extractfile(member)
                )
    except (OSError, EOFError, zlib.error, tarfile.TarError):
        return None
    return buffer.getvalue() if folders else None


def _entry(path: PurePosixPath, kind: bytes, size: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(str(path))
    entry.type, entry.size = kind, size
    entry.mode = 0o777 if kind == tarfile.DIRTYPE else 0o666
    return entry
