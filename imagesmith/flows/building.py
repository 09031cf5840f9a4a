"""Takes a choice of cells all the way to their verdicts."""

import sys
from contextlib import closing, nullcontext
from dataclasses import replace

from imagesmith.build.base import default_base, require_platform
from imagesmith.build.maker import Maker
from imagesmith.build.pipeline import Pipeline
from imagesmith.build.registry_cache import RegistryCache
from imagesmith.certify.certifier import Certifier, Result
from imagesmith.errors import HostError
from imagesmith.flows.certifying import fleet_of, options_of
from imagesmith.flows.requests import Build
from imagesmith.flows.selection import Selection
from imagesmith.matrix.plan import Plan
from imagesmith.progress import Progress
from imagesmith.registry.reference import Reference


def build(asked: Build, progress: Progress) -> tuple[Plan, list[Result]]:
    if sys.platform != "linux":
        raise HostError(
            "imagesmith builds on Linux only.",
            "Use `imagesmith render` here, or build on such a host.",
        )
    # The checks go into the image, as the matrix's do, so that no later run is without them.
    options = replace(options_of(asked), checks=())
    flags = {"--cache-from": asked.cache_from, "--cache-to": asked.cache_to}
    source, target = (
        Reference.of_repository(f, text) if text else None for f, text in flags.items()
    )
    selection = Selection(asked, progress, "build", asked.checks, is_for_here=not asked.on)
    plan = selection.plan()
    if not plan.cells:
        return plan, []
    locker, engine, network = selection.locker(plan), selection.engine, selection.network
    certifier = Certifier(engine, selection.host, options)
    fleet = fleet_of(asked, [cell.axes.arch for cell in plan.cells], certifier, network, progress)
    if not (plan.matrix.base or all(cell.base for cell in plan.cells)):
        require_platform(engine, plan.base.platform)
        plan = replace(plan, base=default_base(engine, network, progress, plan.base.platform))
    maker = Maker(plan, locker, engine, RegistryCache(source, target, network, progress), progress)
    pipeline = Pipeline(maker, certifier, progress, fleet.certify if fleet else None)
    with closing(fleet) if fleet else nullcontext():
        return plan, pipeline.run(asked.jobs, check_disk=not asked.no_disk_check)
