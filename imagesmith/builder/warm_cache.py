"""Warms an image: adds the kernels that its framework compiles only when it runs on a GPU."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from imagesmith._util import paths, scratch
from imagesmith.builder.dockerfile import stage_text
from imagesmith.builder.steps import SetLabels, Stage, Unpack
from imagesmith.certify.certifier import Certifier, make_request
from imagesmith.engine.interface import BuildJob, Engine
from imagesmith.frameworks.registry import recipes
from imagesmith.gpu.discovery import Gpu
from imagesmith.model.labels import WARMED_LABEL
from imagesmith.oci.image import Image
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.suite_files import Harvest, suite_hash
from imagesmith.store.tags import temporary_tag

_TIMEOUT_FACTOR = 5  # a check that compiles all of its kernels may take this many times its limit

# Takes a tar archive and labels, and returns the image with both added.
AddFiles = Callable[[bytes, dict[str, str]], Image]


def cache_folder(image: Image) -> str | None:
    """Returns the folder in which the image's framework caches the kernels that it compiles.

    Returns None if there is no such folder, if imagesmith did not build the image, or if the image
    is warm already.
    """
    if image.origin is None or image.labels.get(WARMED_LABEL):
        return None
    for name in image.origin.axes.frameworks:
        recipe = recipes().get(name)
        if recipe and recipe.cache_folder:
            return recipe.cache_folder
    return None


def warm_image(
    certifier: Certifier,
    image: Image,
    tag: str,
    log: Callable[[str], None],
    add_files: AddFiles | None = None,
) -> Image:
    """Runs the checks on a GPU, and returns a new image under `tag` with the kernels they compiled.

    Returns `image` itself if it has no kernel cache, if this host has no GPU for it, or if the run
    gives no kernels. The run is no evidence: the new image has yet to be certified.
    The engine adds the kernels to the image, unless `add_files` is given.
    """
    folder = cache_folder(image)
    runner = certifier.runner
    if not image.origin or not isinstance(runner, ContainerRunner):
        return image
    gpu = _first_gpu_for(runner, image.origin.axes.image_archs)
    if not folder or not gpu:
        return image

    image_hash = image.id.removeprefix("sha256:")
    checks_hash = suite_hash().removeprefix("sha256:")[:12]
    saved_kernels = paths.cache_dir() / "warm" / f"{image_hash}-{checks_hash}.tar.gz"
    layer = None
    if saved_kernels.exists():
        layer = _as_layer(saved_kernels.read_bytes(), folder)
    if layer is None:
        log("compiling kernels on the GPU, for the image's cache")
        options = replace(certifier.options, timeout=certifier.options.timeout * _TIMEOUT_FACTOR)
        harvest = Harvest(folder)
        request = make_request(certifier.engine, image, tag, gpu.arch, options)
        record = runner.exercise(request, gpu, harvest, log)
        if record.complete and record.attempts:
            layer = _as_layer(harvest.archive, folder)
        if layer is None:  # certifying the image as it is will say what is wrong
            return image
        if all(attempt.status in ("passed", "inapplicable") for attempt in record.attempts):
            paths.write_atomically(saved_kernels, harvest.archive)

    labels = {WARMED_LABEL: f"sm_{gpu.arch}"}
    if add_files:
        return add_files(layer, labels)
    return _add_files_with_engine(certifier.engine, image, tag, layer, labels, log)


def _first_gpu_for(runner: ContainerRunner, archs: Sequence[int]) -> Gpu | None:
    """Returns a GPU of this host for the first of `archs` that has one, or None."""
    for arch in archs:
        if gpu := runner.host.gpu_for(arch):
            return gpu
    return None


def _add_files_with_engine(
    engine: Engine,
    image: Image,
    tag: str,
    archive: bytes,
    labels: dict[str, str],
    log: Callable[[str], None],
) -> Image:
    """Has the engine build an image under `tag`: `image` with a tar's files and labels added."""
    with scratch.scratch_dir() as folder:
        cold_tag = temporary_tag(image.id)
        Path(folder, "cache.tar").write_bytes(archive)
        stage = Stage(None, cold_tag, [Unpack("cache.tar"), SetLabels(labels)])
        Path(folder, "Dockerfile").write_text(stage_text(stage, offline=True))
        engine.tag(image.id, cold_tag)
        job = BuildJob(Path(folder), tag, {}, offline=True, platform=image.platform)
        return engine.built(job, log)


def _as_layer(archive: bytes, folder: str) -> bytes | None:
    """Returns a tar that puts the plain files of a .tar.gz below `folder`, writable by any user.

    Links, and paths that would leave the folder, are left out. Returns None if the archive cannot
    be read, or has no such file.
    """
    buffer = io.BytesIO()
    root = PurePosixPath(folder.lstrip("/"))
    added_folders: set[PurePosixPath] = set()
    try:
        with (
            tarfile.open(fileobj=io.BytesIO(gzip.decompress(archive)), mode="r:") as source,
            tarfile.open(fileobj=buffer, mode="w") as layer,
        ):
            for member in source:
                name = PurePosixPath(member.name)
                if not member.isfile() or name.is_absolute() or ".." in name.parts:
                    continue
                for parent in reversed(name.parents):
                    if parent not in added_folders:
                        layer.addfile(_writable_entry(root / parent, tarfile.DIRTYPE, 0))
                        added_folders.add(parent)
                entry = _writable_entry(root / name, tarfile.REGTYPE, member.size)
                layer.addfile(entry, source.extractfile(member))
    except (OSError, EOFError, zlib.error, tarfile.TarError):
        return None
    if not added_folders:
        return None
    return buffer.getvalue()


def _writable_entry(path: PurePosixPath, kind: bytes, size: int) -> tarfile.TarInfo:
    """Returns a tar entry for a file or folder that any user may change."""
    entry = tarfile.TarInfo(str(path))
    entry.type = kind
    entry.size = size
    entry.mode = 0o777 if kind == tarfile.DIRTYPE else 0o666
    return entry
