"""Warms an image: adds the GPU code that its programs compile as they run."""

import hashlib
import tarfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from imagesmith._util import paths, scratch
from imagesmith.builder.dockerfile import stage_text
from imagesmith.builder.steps import SetLabels, Stage, Unpack
from imagesmith.builder.warm_layer import warm_layer
from imagesmith.certify.certifier import Certifier, make_request
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.interface import Engine
from imagesmith.frameworks.registry import recipes
from imagesmith.gpu.discovery import Gpu
from imagesmith.model.finding import Finding
from imagesmith.model.labels import WARM_FOLDER_LABEL, WARM_FOR_LABEL, WARMED_LABEL
from imagesmith.model.record import Record
from imagesmith.oci.image import Image
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.interface import Request
from imagesmith.runners.suite_files import Harvest, suite_hash
from imagesmith.store.tags import temporary_tag
from imagesmith.suite.warm_hook import FOLDER_PREFIX

_TIMEOUT_FACTOR = 5  # a run that compiles all of its kernels may take this many times its limit

# Takes an image, a tar archive and labels, and returns the image with both added.
AddFiles = Callable[[Image, bytes, dict[str, str]], Image]


@dataclass(frozen=True)
class Warmed:
    """An image after an attempt to warm it, with what the user should know of that attempt."""

    image: Image
    findings: tuple[Finding, ...] = ()


class _NotWarmedError(Exception):
    """Carries the reason why an image stays cold, and the remedy."""


def is_warmed_by_checks(image: Image) -> bool:
    """Returns True if the image's framework compiles every operator, and so is always warmed."""
    frameworks = image.origin.axes.frameworks if image.origin else ()
    return any(name in recipes() and recipes()[name].is_warmed_by_checks for name in frameworks)


def warm_image(
    certifier: Certifier,
    image: Image,
    tag: str,
    archs: Sequence[int],
    log: Callable[[str], None],
    add_files: AddFiles | None = None,
) -> Warmed:
    """Runs the image's workloads, and returns a new image under `tag` with what they compiled.

    They run once on each model of GPU that this host has for `archs`. The runs are no evidence:
    the new image has yet to be certified. The engine adds the layer, unless `add_files` is given.
    """
    runner = certifier.runner
    gpus = _one_gpu_of_each_model(runner, archs) if isinstance(runner, ContainerRunner) else []
    if not isinstance(runner, ContainerRunner) or not gpus:
        return left_cold(image)

    timeout = certifier.options.timeout * _TIMEOUT_FACTOR
    policy = replace(certifier.options.policy, read_only=False)  # a cache may lie in the image
    options = replace(certifier.options, timeout=timeout, policy=policy)
    findings = []
    for gpu in gpus:
        request = make_request(certifier.engine, image, tag, gpu.arch, options)
        request, left_out = _without_outside_inputs(request)
        findings += left_out
        root = image.labels.get(WARM_FOLDER_LABEL) or FOLDER_PREFIX + _short_hash(image.id)
        try:
            layer = _layer_for(runner, request, gpu, root, log)
        except _NotWarmedError as error:
            findings.append(_not_warmed(*error.args))
            continue
        if layer is None:
            log(f"nothing was compiled on {gpu.name}")
            continue
        labels = _labels_for(image, gpu, root)
        if add_files:
            image = add_files(image, layer, labels)
        else:
            image = _add_files_with_engine(certifier.engine, image, tag, layer, labels, log)
    return Warmed(image, tuple(dict.fromkeys(findings)))


def left_cold(image: Image) -> Warmed:
    """Returns the image as it is, with the warning that no GPU of this host runs it."""
    remedy = "Run `imagesmith certify IMAGE --warm` on a host with that GPU."
    return Warmed(image, (_not_warmed("it is not tested on a GPU of this host", remedy),))


def _one_gpu_of_each_model(runner: ContainerRunner, archs: Sequence[int]) -> list[Gpu]:
    """Returns this host's GPUs of these archs, one of each name. Some caches go by that name."""
    gpus: dict[str, Gpu] = {}
    for arch in archs:
        for gpu in runner.host.gpus_for(arch):
            gpus.setdefault(gpu.name, gpu)
    return list(gpus.values())


def _without_outside_inputs(request: Request) -> tuple[Request, list[Finding]]:
    """Leaves out the workloads that get a variable or a mount, and returns a warning for each.

    What a program compiles may hold whatever it has read, and none of that may reach a layer.
    """
    kept, warnings = [], []
    for ready in request.workloads:
        if ready.workload.variables or ready.workload.mounts:
            name = ready.workload.name
            message = f"The workload {name} does not warm the image: it gets a variable or a mount."
            remedy = "Give it what it needs from the image itself, as with `env` and `models`."
            warnings.append(Finding("not-warmed", message, remedy, subject=name))
        else:
            kept.append(ready)
    return replace(request, workloads=tuple(kept)), warnings


def _layer_for(
    runner: ContainerRunner, request: Request, gpu: Gpu, root: str, log: Callable[[str], None]
) -> bytes | None:
    """Returns a tar with what the request compiles on the GPU, or None if it compiles nothing.

    The result is cached, so that building the same image again gives the same warm image.
    """
    harvest = Harvest(root, runs_checks=is_warmed_by_checks(request.image))
    if not request.workloads and not harvest.runs_checks:
        remedy = "Name a command under `workloads`, or after `--`, that uses the GPU as you will."
        raise _NotWarmedError("it has no workload that can warm it", remedy)
    options = request.options
    programs = (request.asked_workloads, request.user_checks)
    conditions = (gpu.name, options.interpreter, options.entrypoint, options.policy)
    key = (request.image.id, suite_hash(), programs, conditions)
    saved_layer = paths.cache_dir() / "warm" / f"{_short_hash(repr(key))}.tar"
    if saved_layer.exists():
        return saved_layer.read_bytes() or None

    log(f"compiling kernels on {gpu.name}, for the image's caches")
    record = runner.exercise(request, gpu, harvest, log)
    _require_good_run(record, request)
    layer = b""
    if record.compiled:
        try:
            layer = warm_layer(harvest, request.image.env)
        except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
            raise _NotWarmedError(f"its caches could not be read: {error}", "Try again.") from error
    if all(attempt.status in ("passed", "inapplicable") for attempt in record.attempts):
        paths.write_atomically(saved_layer, layer)
    return layer or None


def _require_good_run(record: Record, request: Request) -> None:
    """Raises _NotWarmedError unless the run is whole, and each of its workloads has ended well."""
    if not record.has_python:
        raise _NotWarmedError("it has no Python, whose caches could be kept", "Leave out warming.")
    remedy = "Mend what the verdict reports. Code that needs the driver's JIT cannot be warmed."
    if not record.complete or len(record.workloads) < len(request.workloads):
        why = record.trouble.message.rstrip(".") if record.trouble else "no workload was started"
        raise _NotWarmedError(f"the run that was to warm it broke off: {why}", remedy)
    for run in record.workloads:
        has_served = run.exercise is not None and run.exercise.exit_code == 0
        if run.exit_code != 0 and not has_served:
            raise _NotWarmedError(f"the workload {run.name} failed", remedy)


def _not_warmed(why: str, remedy: str) -> Finding:
    """Returns the warning that an image stays cold."""
    return Finding("not-warmed", f"The image was not warmed: {why}.", remedy)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _labels_for(image: Image, gpu: Gpu, root: str) -> dict[str, str]:
    """Returns the labels that add the GPU's arch and model to those that the image is warm for."""
    labels = {WARM_FOLDER_LABEL: root}
    for label, value in ((WARMED_LABEL, f"sm_{gpu.arch}"), (WARM_FOR_LABEL, gpu.name)):
        values = {*image.labels.get(label, "").split(", "), value} - {""}
        labels[label] = ", ".join(sorted(values))
    return labels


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
