"""Makes an image that also holds the kernels which only a run on a GPU compiles."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from imagesmith._util import paths, scratch
from imagesmith.builder.dockerfile import stage_text
from imagesmith.builder.steps import SetLabels, Stage, Unpack
from imagesmith.certify.certifier import Certifier, make_request
from imagesmith.engine.interface import BuildJob
from imagesmith.frameworks.registry import recipes
from imagesmith.model.labels import WARMED_LABEL
from imagesmith.oci.image import Image
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.suite_files import Harvest, suite_hash
from imagesmith.store.tags import temporary_tag

_SLOWER = 5  # a check that compiles all of its kernels may take this many times its limit

AddFiles = Callable[[bytes, dict[str, str]], Image]  # takes a tar archive and labels


def cache_folder(image: Image) -> str | None:
    """Returns the compile cache of an image that imagesmith built, unless it is warm already."""
    if image.origin is None or image.labels.get(WARMED_LABEL):
        return None
    for name in image.origin.axes.frameworks:
        if name in recipes() and recipes()[name].cache_folder:
            return recipes()[name].cache_folder
    return None


def warm_image(
    certifier: Certifier,
    image: Image,
    tag: str,
    log: Callable[[str], None],
    add_files: AddFiles | None = None,
) -> Image:
    """Returns the warmed image under `tag`, or `image` if there is no cache or no GPU here.

    The run that fills the cache is no evidence: the new image has yet to be certified.
    """
    folder, engine, runner = cache_folder(image), certifier.engine, certifier.runner
    if not (image.origin and isinstance(runner, ContainerRunner)):
        return image
    gpu = next(filter(None, map(runner.host.gpu_for, image.origin.axes.image_archs)), None)
    if not (folder and gpu):
        return image
    kept = paths.cache_dir() / "warm" / f"{image.id[7:]}-{suite_hash()[7:19]}.tar.gz"
    layer = _as_layer(kept.read_bytes(), folder) if kept.exists() else None
    if layer is None:
        log("compiling kernels on the GPU, for the image's cache")
        patient = replace(certifier.options, timeout=certifier.options.timeout * _SLOWER)
        harvest = Harvest(folder)
        request = make_request(engine, image, tag, gpu.arch, patient)
        record = runner.exercise(request, gpu, harvest, log)
        layer = _as_layer(harvest.archive, folder) if record.complete and record.attempts else None
        if layer is None:  # certifying the image as it is will say what is wrong
            return image
        if all(attempt.status in ("passed", "inapplicable") for attempt in record.attempts):
            paths.write_atomically(kept, harvest.archive)
    labels = {WARMED_LABEL: f"sm_{gpu.arch}"}
    if add_files:
        return add_files(layer, labels)
    with scratch.scratch_dir() as work_dir:
        cold = temporary_tag(image.id)
        Path(work_dir, "cache.tar").write_bytes(layer)
        stage = Stage(None, cold, [Unpack("cache.tar"), SetLabels(labels)])
        Path(work_dir, "Dockerfile").write_text(stage_text(stage, offline=True))
        engine.tag(image.id, cold)
        job = BuildJob(Path(work_dir), tag, {}, offline=True, platform=image.platform)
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
