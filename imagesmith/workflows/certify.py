"""The steps of `certify` and `recertify`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from imagesmith._util.network import Network
from imagesmith.builder.warming import warm_image
from imagesmith.certify.certifier import Certifier
from imagesmith.certify.environment import is_environment
from imagesmith.certify.recertify import certify_again, due
from imagesmith.certify.result import Result
from imagesmith.config import values
from imagesmith.config.flags import read_flag, read_gpus, read_image
from imagesmith.engine.connect import connect
from imagesmith.gpu.discovery import Host, find_gpus
from imagesmith.model.answers import testing as answers
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import FleetGpu, archs_of, data_centre_archs, drivers_by_arch
from imagesmith.model.labels import Origin, read_workloads_label
from imagesmith.model.progress import Progress, Task
from imagesmith.oci.image import Image
from imagesmith.options.testing import Testing
from imagesmith.resolve.system.base_image import find_image
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.interface import Options
from imagesmith.store.ledger import read_ledger
from imagesmith.store.projects import record_successor
from imagesmith.store.tags import certified_arch
from imagesmith.workflows.environment import certify_environment
from imagesmith.workflows.store import certificate_of
from imagesmith.workflows.testing import options_of, results_of, runner_for


@dataclass(frozen=True, kw_only=True)
class CertifyRequest:
    """What to certify, and how. The values are still as the user typed."""

    image: str  # or the folder of an environment
    arch: Sequence[str]
    framework: Sequence[str]
    interpreter: str | None
    extension: Sequence[str]
    warm: bool
    testing: Testing


def certify(request: CertifyRequest, engine_name: str, progress: Progress) -> answers.Outcome:
    """Tests an image or a Python environment, and returns a result for each arch."""
    name = request.image
    if not _is_folder_name(name):
        name = read_image(name)
    gpus = read_gpus(request.arch)
    archs = archs_of(gpus)
    options = _run_options(request, gpus)
    host = Host() if request.testing.on else find_gpus()
    if _is_folder_name(name):
        if request.warm:
            raise InputError("--warm makes a new image, and this is a folder.", "Leave it out.")
        results = certify_environment(name, archs, request.testing, options, host, progress)
        return answers.Outcome(results=results_of(results))

    network = Network.from_host(indexes=False)
    engine = connect(engine_name, network, progress)
    image = find_image(engine, name, progress)
    _refuse_inputs_without_workload(options, image)
    if image.origin:
        _require_declared_frameworks(image.origin, options.policy.frameworks)
        archs = archs or _default_archs(image.origin, host)
    _require_somewhere_to_run(request, name, archs, host)
    with closing(runner_for(request.testing, archs, engine, host, network)) as runner:
        certifier = Certifier(engine, runner, options)
        if request.warm:
            image = _warm(certifier, image, name, archs or host.archs, progress)
        if request.testing.on:
            results = certifier.certify_side_by_side(image, name, archs, progress)
        else:
            results = _certify_in_turn(certifier, image, name, archs or host.archs, progress)
    return answers.Outcome(results=results_of(results))


def recertify(
    testing: Testing, dry_run: bool, engine_name: str, progress: Progress
) -> answers.Recertified:
    """Tests again each stored image that is for this host's GPUs, and can still be had."""
    options = replace(options_of(testing), reuse=False)
    host = find_gpus()
    ledger = read_ledger()
    if not host.gpus:
        raise host.no_gpu("Run it on the host whose GPU is to be tested.")
    network = Network.from_host(indexes=False)
    engine = connect(engine_name, network, progress)
    certifier = Certifier(engine, ContainerRunner(engine, host), options)
    local_ids = engine.image_ids()
    entries = []
    for entry in due(ledger, host.archs):
        if entry.image_id in local_ids or ledger.published(entry):
            entries.append(entry)
    results = []
    if not dry_run:
        for entry in entries:
            task = Task(progress, f"{entry.name} ({entry.config_digest[7:19]}) on sm_{entry.arch}")
            result = certify_again(certifier, entry, ledger, network, task)
            task.done(result.verdict)
            results.append(result)
    certificates = tuple(map(certificate_of, entries))
    return answers.Recertified(results=results_of(results), images=certificates)


def _is_folder_name(text: str) -> bool:
    """Returns True if the text looks like a path, or is the folder of a Python environment.

    No image's name starts like a path.
    """
    return text.startswith(("/", ".", "~")) or text.endswith("/") or is_environment(Path(text))


def _run_options(request: CertifyRequest, gpus: Sequence[FleetGpu]) -> Options:
    """Returns the shared options of a run, with those added that only `certify` has."""
    frameworks = read_flag("framework", values.framework, request.framework)
    options = options_of(request.testing)
    return replace(
        options,
        policy=replace(options.policy, frameworks=frameworks),
        interpreter=request.interpreter,
        extensions=tuple(request.extension),
        drivers=drivers_by_arch(gpus),
        data_centre=data_centre_archs(gpus),
    )


def _refuse_inputs_without_workload(options: Options, image: Image) -> None:
    """Refuses --env and --mount if neither the command line nor the image has a workload."""
    has_inputs = options.inputs.variables or options.inputs.mounts
    if has_inputs and not (options.workloads or read_workloads_label(image.labels)):
        message = "--env and --mount are for a workload, and there is none."
        raise InputError(message, "Give its command after `--`.")


def _require_declared_frameworks(origin: Origin, tested_frameworks: Sequence[str]) -> None:
    """Refuses a --framework list that leaves out a framework which the image was built with."""
    for name in origin.axes.frameworks:
        if tested_frameworks and name not in tested_frameworks:
            message = f"--framework leaves out {name}, which the image declares."
            raise InputError(message, "Name it too.")


def _default_archs(origin: Origin, host: Host) -> tuple[int, ...]:
    """Returns the archs that the image was built for and the host has, or else all it is for."""
    built_for = origin.axes.image_archs
    return tuple(arch for arch in built_for if arch in host.archs) or built_for


def _require_somewhere_to_run(
    request: CertifyRequest, name: str, archs: Sequence[int], host: Host
) -> None:
    """Raises an error if no arch is known to test for, or if --warm comes with --on."""
    if request.testing.on:
        remedy = "With --on, pass --arch, and leave out --warm."
        if not archs:
            raise InputError(f"{name} does not say which GPU it is for.", remedy)
        if request.warm:
            raise InputError("--warm needs a GPU in this host.", remedy)
    if not archs and not host.gpus:
        raise host.no_gpu("Certify on a host with one, or add --arch to inspect the image.")


def _certify_in_turn(
    certifier: Certifier, image: Image, name: str, archs: Sequence[int], progress: Progress
) -> list[Result]:
    """Certifies the image on one arch after another, and returns the results."""
    results = []
    for arch in archs:
        task = Task(progress, f"{name} on sm_{arch}")
        result = certifier.certify(image, name, arch, task)
        task.done(result.verdict)
        results.append(result)
    return results


def _warm(
    certifier: Certifier, image: Image, name: str, archs: Sequence[int], progress: Progress
) -> Image:
    """Makes a new image with what the workloads compile, and moves the name to it.

    Returns the new image, or the same image if it could not be warmed.
    """
    tag = name if name in image.tags else f"{name}:latest"
    if tag not in image.tags or certified_arch(tag):
        message = f"--warm moves the image's name to a new image, and {name} cannot be moved."
        raise InputError(message, "Give the tag that the image was built with.")
    progress.stage(name, "warming")
    warmed = warm_image(certifier, image, tag, archs, partial(progress.detail, name))
    record_successor(image.id, warmed.image.id)
    progress.done(name, "not warmed" if warmed.image is image else "warmed")
    for finding in warmed.findings:
        progress.notice(f"{finding.message} {finding.remedy}")
    return warmed.image
