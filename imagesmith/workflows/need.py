"""Turns the options of `pick` or `run` into the requirements that an image has to meet."""

from collections.abc import Sequence
from dataclasses import replace

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.gpu_names import WITH_GRACE
from imagesmith.compat.jetpack import jetpacks
from imagesmith.config import values
from imagesmith.config.flags import read_flag, read_gpus, read_one
from imagesmith.gpu.discovery import Host, find_gpus
from imagesmith.model import node_labels
from imagesmith.model.contents import Contents
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import NodeGroup, archs_of, drivers_by_arch, oldest_driver
from imagesmith.model.platform import ARM64, Platform, host_platform, parse_platform
from imagesmith.model.versions import numbers, starts_with
from imagesmith.options.picking import Wish
from imagesmith.pick.rules import Need
from imagesmith.store.projects import ProjectImages


def read_need(wish: Wish) -> tuple[Need, Host]:
    """Returns what an image has to meet, and the host that it is for.

    If the wish names a GPU, that GPU is in another host. The returned host is then empty, and no
    fact of this host's GPUs is assumed.
    """
    gpus = read_gpus(wish.gpu, "gpu")
    if gpus:
        host = Host()
        archs = archs_of(gpus)
        models = tuple(gpu.model for gpu in gpus)
    else:
        host = _require_host_gpus()
        archs = host.archs
        models = tuple(gpu.name for gpu in host.gpus)
    driver = oldest_driver(gpu.driver for gpu in host.gpus if numbers(gpu.driver))
    if wish.driver:
        driver = read_one("driver", values.driver, wish.driver)
    platform = _wanted_platform(wish, archs_of(gpus))
    contents = _wanted_contents(wish, host)
    need = Need(
        archs,
        str(platform),
        driver,
        contents,
        _wanted_project(wish),
        is_here=not gpus,
        models=models,
        drivers=drivers_by_arch(gpus),
    )
    return need, host


def needs_of_nodes(wish: Wish, groups: Sequence[NodeGroup]) -> dict[NodeGroup, Need]:
    """Returns what an image has to meet on each group of a fleet's nodes.

    The wish's driver and platform hold for the nodes whose own the file does not give.
    """
    driver = read_one("driver", values.driver, wish.driver) if wish.driver else None
    platform = _wanted_platform(wish, ())
    contents = _wanted_contents(wish, Host())
    project = _wanted_project(wish)
    needs = {}
    for group in groups:
        gpu = group.gpu
        is_jetson = is_tegra(gpu.arch)
        own_platform = group.platform or platform
        if group.has_assumed_labels:  # every real node has this label
            group = group.with_label(node_labels.CPU, own_platform.name)
        needs[group] = Need(
            (gpu.arch,),
            str(own_platform),
            None if is_jetson else driver,
            contents if is_jetson else replace(contents, l4t=None),
            project,
            is_here=False,
            models=(gpu.model,),
            drivers=drivers_by_arch([gpu]),
        )
    return needs


def _wanted_project(wish: Wish) -> ProjectImages | None:
    """Returns the images of the project that --matrix names, or None without that flag."""
    if not wish.matrix:
        return None
    from imagesmith.workflows.projects import project_images  # slow to import

    return project_images(wish.matrix)


def _require_host_gpus() -> Host:
    """Returns this host with its GPUs. Raises an error if it has none, or cannot list them."""
    host = find_gpus()
    if host.trouble or not host.gpus:
        raise host.no_gpu("To pick for another host, describe it: `pick --gpu A100 --driver 535`.")
    return host


def _wanted_platform(wish: Wish, named_archs: Sequence[int]) -> Platform:
    """Returns the platform of --platform, else Arm for a Grace or Jetson GPU, else this host's."""
    if wish.platform:
        return read_one("platform", parse_platform, wish.platform)
    has_grace = WITH_GRACE.search(" ".join(wish.gpu).lower())
    if has_grace or any(map(is_tegra, named_archs)):
        return ARM64
    return host_platform()


def _wanted_contents(wish: Wish, host: Host) -> Contents:
    """Parses the frameworks, CUDA, Python and JetPack of the wish. An empty version means any."""
    l4t = host.l4t
    if wish.jetpack:
        l4t = _l4t_of_jetpack(read_one("jetpack", values.jetpack, wish.jetpack))
    releases = []
    for name, version in read_flag("framework", values.framework_and_release, wish.framework):
        releases.append((name, version or ""))
    cuda = python = ""
    if wish.cuda:
        cuda = read_one("cuda", values.cuda, wish.cuda)
    if wish.python:
        python = read_one("python", values.python, wish.python)
    return Contents(tuple(releases), cuda=cuda, python=python, l4t=l4t)


def _l4t_of_jetpack(version: str) -> str:
    """Returns the L4T release of this JetPack, or else of the first whose version starts so."""
    for jetpack in jetpacks():
        if jetpack.version == version:
            return jetpack.l4t
    for jetpack in jetpacks():
        if starts_with(f"{jetpack.version}.0", version):
            return jetpack.l4t
    raise InputError(f"--jetpack: there is no JetPack {version}.", "Give one such as 5.1.2 or 6.1.")
