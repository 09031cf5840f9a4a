"""Certifies an image that exists, here or on other hosts."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from imagesmith import naming
from imagesmith.build.base import find_image
from imagesmith.build.warming import cache_folder, warm
from imagesmith.certify.certifier import Certifier, Options, Result
from imagesmith.certify.verdicts import Policy
from imagesmith.engine.connect import connect
from imagesmith.engine.gpus import Host, find_gpus
from imagesmith.engine.interface import Image
from imagesmith.errors import InputError
from imagesmith.facts.archs import parse_arch
from imagesmith.facts.bugs import bug_ids
from imagesmith.flows.flags import read_flag, read_image
from imagesmith.flows.requests import Certify, Testing
from imagesmith.matrix import values
from imagesmith.network import Network
from imagesmith.own_checks import read_check_files
from imagesmith.progress import Progress
from imagesmith.text import suggest

if TYPE_CHECKING:
    from imagesmith.fleet.coordinator import Coordinator


def certify(asked: Certify, progress: Progress) -> list[Result]:
    name, archs = read_image(asked.image), read_flag("arch", parse_arch, asked.arch)
    options, only = options_of(asked), read_flag("framework", values.framework, asked.framework)
    options = replace(
        options,
        policy=replace(options.policy, frameworks=only),
        interpreter=asked.interpreter,
        extensions=tuple(asked.extension),
    )
    host, network = Host() if asked.on else find_gpus(), Network.from_host(indexes=False)
    certifier = Certifier(connect(asked.engine, network, progress), host, options)
    image = find_image(certifier.engine, name, progress)
    _, axes = naming.read_labels(image.labels) or (None, None)
    if not archs and axes:
        archs = tuple(arch for arch in axes.image_archs if arch in host.archs) or axes.image_archs
    if left_out := only and axes and [n for n, _ in axes.releases if n not in only]:
        raise InputError(
            f"--framework leaves out {left_out[0]}, which the image declares.", "Name it too."
        )
    if asked.on and (asked.warm or not archs):
        problem = "--warm needs a GPU in this host." if archs else f"{name} names no arch."
        raise InputError(problem, "Give --on an --arch, and no --warm.")
    if not archs and not host.gpus:
        raise host.no_gpu("Certify on a host with one, or add --arch to inspect the image.")
    if asked.warm:
        image = _warmed(certifier, image, name, progress)
    if fleet := fleet_of(asked, archs, certifier, network, progress):
        with closing(fleet):
            return fleet.certify_all(image, name, archs)
    results = []
    for arch in archs or host.archs:
        task = f"{name} on sm_{arch}"
        progress.stage(task, "certifying" if arch in host.archs else "inspecting")
        results.append(certifier.certify(image, name, arch, partial(progress.detail, task)))
        progress.done(task, results[-1].verdict)
    return results


def options_of(asked: Testing) -> Options:
    for bug in asked.waive:
        if bug not in bug_ids():
            raise InputError(f"--waive: there is no known bug '{bug}'.", suggest(bug, bug_ids()))
    return Options(
        Policy(asked.strict, tuple(asked.waive)),
        asked.gpu_access,
        asked.timeout,
        checks=read_check_files(asked.checks),
        entrypoint=asked.entrypoint,
        reuse=not asked.force,
    )


def fleet_of(
    asked: Testing, archs: Sequence[int], certifier: Certifier, network: Network, progress: Progress
) -> "Coordinator | None":
    if not asked.on:
        return None
    from imagesmith.fleet.coordinator import Coordinator, backend_for
    from imagesmith.fleet.targets import find_target

    target = find_target(asked.on, asked.targets, list(archs))
    backend = backend_for(target, certifier.engine)
    return Coordinator(asked.on, target, backend, certifier, network, progress)


def _warmed(certifier: Certifier, image: Image, name: str, progress: Progress) -> Image:
    if not cache_folder(image):
        progress.notice(f"{name} has no cache that is still to be warmed.")
        return image
    tag = next((tag for tag in (name, f"{name}:latest") if tag in image.tags), None)
    if tag is None or "-certified" in tag:
        message = f"--warm moves the image's name to a new image, and {name} cannot be moved."
        raise InputError(message, "Give the tag that the image was built with.")
    progress.stage(name, "warming")
    warmed = warm(certifier, image, tag, partial(progress.detail, name))
    progress.done(name, "not warmed" if warmed is image else "warmed")
    return warmed
