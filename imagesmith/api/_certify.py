"""`certify` and `recertify`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from imagesmith._util.network import Network
from imagesmith.api._environment import certify_environment
from imagesmith.builder.warm_cache import cache_folder, warm_image
from imagesmith.certify.certifier import Certifier
from imagesmith.certify.environment import is_environment
from imagesmith.certify.recertify import certify_again, due
from imagesmith.certify.result import Result
from imagesmith.config import values
from imagesmith.config.flags import read_flag, read_gpus, read_image
from imagesmith.engine.connect import connect
from imagesmith.gpu.discovery import Host, find_gpus
from imagesmith.model import answers
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import archs_of, drivers_by_arch
from imagesmith.model.labels import Origin, read_workloads_label
from imagesmith.model.progress import Progress, Task
from imagesmith.oci.image import Image
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Words, command, engine_name
from imagesmith.options.groups import read
from imagesmith.options.testing import Testing
from imagesmith.resolve.system.base_image import find_image
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.interface import Options
from imagesmith.store.ledger import read_ledger
from imagesmith.store.projects import record_successor
from imagesmith.store.tags import certified_arch
from imagesmith.workflows.store import certificate_of
from imagesmith.workflows.testing import options_of, results_of, runner_for


@command
def certify(
    image: str,
    *,
    arch: Words = None,
    framework: Words = None,
    interpreter: str | None = None,
    extension: Words = None,
    warm: bool = False,
    strict: bool = False,
    waive: Words = None,
    checks: Files = None,
    timeout: int = Testing.timeout,
    force: bool = False,
    gpu_access: str = "auto",
    on: str | None = None,
    targets: File | None = None,
    entrypoint: str = "auto",
    deep: bool = False,
    workload: Words = None,
    exercise: str | None = None,
    env: Words = None,
    mount: Words = None,
    wheelhouse: File | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Outcome:
    """Runs the suite in any image, which is pulled if it is not here, or in an environment.

    `workload` is the words that stand after `--`, or one line of them.
    """
    testing, progress = read(Testing, locals()), progress or Progress()
    given = arguments.word("image", image)
    name = given if _names_a_folder(given) else read_image(given)
    gpus = read_gpus(arguments.words("arch", arch))
    archs = archs_of(gpus)
    only = read_flag("framework", values.framework, arguments.words("framework", framework))
    options = options_of(testing)
    options = replace(
        options,
        policy=replace(options.policy, frameworks=only),
        interpreter=arguments.word("interpreter", interpreter) if interpreter else None,
        extensions=arguments.words("extension", extension),
        drivers=drivers_by_arch(gpus),
    )
    host = Host() if on else find_gpus()
    if _names_a_folder(name):
        if warm:
            raise InputError("--warm makes a new image, and this is a folder.", "Leave it out.")
        results = certify_environment(name, archs, testing, options, host, progress)
        return answers.Outcome(results=results_of(results))
    network = Network.from_host(indexes=False)
    local = connect(engine_name(engine), network, progress)
    found = find_image(local, name, progress)
    _require_a_use(options, found)
    if found.origin:
        _require_its_frameworks(found.origin, only)
        built_for = found.origin.axes.image_archs
        archs = archs or tuple(each for each in built_for if each in host.archs) or built_for
    if on and (warm or not archs):
        problem = (
            "--warm needs a GPU in this host."
            if archs
            else f"{name} does not say which GPU it is for."
        )
        raise InputError(problem, "With --on, pass --arch, and leave out --warm.")
    if not archs and not host.gpus:
        raise host.no_gpu("Certify on a host with one, or add --arch to inspect the image.")

    with closing(runner_for(testing, archs, local, host, network)) as runner:
        certifier = Certifier(local, runner, options)
        if warm:
            found = _warmed(certifier, found, name, progress)
        if on:
            results = certifier.certify_side_by_side(found, name, archs, progress)
        else:
            results = _one_by_one(certifier, found, name, archs or host.archs, progress)
    return answers.Outcome(results=results_of(results))


@command
def recertify(
    *,
    dry_run: bool = False,
    checks: Files = None,
    timeout: int = Testing.timeout,
    gpu_access: str = "auto",
    env: Words = None,
    mount: Words = None,
    wheelhouse: File | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Recertified:
    """Runs the suite again in each stored image that is for one of this host's GPUs."""
    options = replace(options_of(read(Testing, locals())), reuse=False)
    host, ledger, progress = find_gpus(), read_ledger(), progress or Progress()
    if not host.gpus:
        raise host.no_gpu("Run it on the host whose GPU is to be tested.")
    network = Network.from_host(indexes=False)
    local = connect(engine_name(engine), network, progress)
    certifier = Certifier(local, ContainerRunner(local, host), options)
    here = local.image_ids()
    entries = [e for e in due(ledger, host.archs) if e.image_id in here or ledger.published(e)]
    results = []
    if not dry_run:
        for entry in entries:
            task = Task(progress, f"{entry.name} ({entry.config_digest[7:19]}) on sm_{entry.arch}")
            results.append(certify_again(certifier, entry, ledger, network, task))
            task.done(results[-1].verdict)
    return answers.Recertified(
        results=results_of(results), images=tuple(map(certificate_of, entries))
    )


def _names_a_folder(text: str) -> bool:
    """No image's name starts like a path. Another word is one only if it names an environment."""
    return text.startswith(("/", ".", "~")) or text.endswith("/") or is_environment(Path(text))


def _require_a_use(options: Options, image: Image) -> None:
    given = options.inputs.variables or options.inputs.mounts
    if given and not (options.workloads or read_workloads_label(image.labels)):
        message = "--env and --mount are for a workload, and there is none."
        raise InputError(message, "Give its command after `--`.")


def _require_its_frameworks(origin: Origin, only: Sequence[str]) -> None:
    for name in origin.axes.frameworks:
        if only and name not in only:
            message = f"--framework leaves out {name}, which the image declares."
            raise InputError(message, "Name it too.")


def _one_by_one(
    certifier: Certifier, image: Image, name: str, archs: Sequence[int], progress: Progress
) -> list[Result]:
    results = []
    for arch in archs:
        task = Task(progress, f"{name} on sm_{arch}")
        results.append(certifier.certify(image, name, arch, task))
        task.done(results[-1].verdict)
    return results


def _warmed(certifier: Certifier, image: Image, name: str, progress: Progress) -> Image:
    if not cache_folder(image):
        progress.notice(f"{name} has no cache left to fill.")
        return image
    tag = next((tag for tag in (name, f"{name}:latest") if tag in image.tags), None)
    if tag is None or certified_arch(tag):
        message = f"--warm moves the image's name to a new image, and {name} cannot be moved."
        raise InputError(message, "Give the tag that the image was built with.")
    progress.stage(name, "warming")
    warmed = warm_image(certifier, image, tag, partial(progress.detail, name))
    record_successor(image.id, warmed.id)
    progress.done(name, "not warmed" if warmed is image else "warmed")
    return warmed
