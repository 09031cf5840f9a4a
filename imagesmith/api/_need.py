"""From what `pick` or `run` is asked to what an image has to fit."""

import re
from dataclasses import replace

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.jetpack import jetpacks
from imagesmith.config import values
from imagesmith.config.flags import read_flag, read_gpus, read_one
from imagesmith.gpu.discovery import Host, find_gpus
from imagesmith.model.contents import Contents
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import archs_of, drivers_by_arch, oldest_driver
from imagesmith.model.platform import ARM64, host_platform, parse_platform
from imagesmith.model.versions import numbers, starts_with
from imagesmith.options.picking import Wish
from imagesmith.pick.rules import Need


def read_need(wish: Wish) -> tuple[Need, Host]:
    """A described GPU is in another host, so nothing else of this one's is assumed for it."""
    gpus = read_gpus(wish.gpu, "gpu")
    archs = archs_of(gpus)
    host = Host() if archs else find_gpus()
    if not archs and (host.trouble or not host.gpus):
        raise host.no_gpu("To pick for another host, describe it: `pick --gpu A100 --driver 535`.")
    drivers = [gpu.driver for gpu in host.gpus if numbers(gpu.driver)]
    driver, l4t = oldest_driver(drivers), host.l4t
    has_grace = re.search(r"\bg[hb]\d|spark", " ".join(wish.gpu), re.IGNORECASE)
    platform = ARM64 if has_grace or any(map(is_tegra, archs)) else host_platform()
    if wish.driver:
        driver = read_one("driver", values.driver, wish.driver)
    if wish.platform:
        platform = read_one("platform", parse_platform, wish.platform)
    if wish.jetpack:
        l4t = _l4t_of(read_one("jetpack", values.jetpack, wish.jetpack))
    releases = read_flag("framework", values.framework_and_release, wish.framework)
    contents = Contents(
        tuple((name, version or "") for name, version in releases),
        cuda=read_one("cuda", values.cuda, wish.cuda) if wish.cuda else "",
        python=read_one("python", values.python, wish.python) if wish.python else "",
        l4t=l4t,
    )
    project = None
    if wish.matrix:
        from imagesmith.workflows.projects import project_images  # slow to import

        project = project_images(wish.matrix)
    models = tuple(gpu.model for gpu in gpus) or tuple(gpu.name for gpu in host.gpus)
    need = Need(archs or host.archs, str(platform), driver, contents, project, not archs, models)
    return replace(need, drivers=drivers_by_arch(gpus)), host


def _l4t_of(version: str) -> str:
    for pack in sorted(jetpacks(), key=lambda pack: pack.version != version):  # an exact one first
        if starts_with(f"{pack.version}.0", version):
            return pack.l4t
    raise InputError(f"--jetpack: there is no JetPack {version}.", "Give one such as 5.1.2 or 6.1.")
