"""`build`."""

import sys
from contextlib import closing
from dataclasses import replace

from imagesmith.api import answers, arguments
from imagesmith.api._plan import excluded_of
from imagesmith.api._requests import Cells, Testing, read
from imagesmith.api._selection import Selection
from imagesmith.api._testing import options_of, results_of, runner_for, with_matrix
from imagesmith.api.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.builder.base_image import require_platform
from imagesmith.builder.image_builder import ImageBuilder
from imagesmith.builder.pipeline import Pipeline
from imagesmith.builder.registry_cache import RegistryCache
from imagesmith.certify.certifier import Certifier
from imagesmith.model.errors import HostError
from imagesmith.model.progress import Progress
from imagesmith.oci.reference import Reference


@command
def build(
    matrix: File | None = None,
    *,
    arch: Words = None,
    framework: Words = None,
    cuda: Words = None,
    cudnn: Words = None,
    python: Words = None,
    driver: Word | None = None,
    only: Words = None,
    base: str | None = None,
    combine: Words = None,
    platform: str | None = None,
    jetpack: Words = None,
    wheel: Files = None,
    from_source: bool = False,
    project: File | None = None,
    extra: Words = None,
    group: Words = None,
    dockerfile: File | None = None,
    wheelhouse: File | None = None,
    lock: File | None = None,
    upgrade: bool = False,
    locked: bool = False,
    jobs: int = 2,
    no_disk_check: bool = False,
    cache_from: str | None = None,
    cache_to: str | None = None,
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
    env: Words = None,
    mount: Words = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Outcome:
    """Locks, builds, scans and certifies the cells. One cell's trouble is its `error` result."""
    cells, testing = read(Cells, locals()), read(Testing, locals())
    jobs, progress = arguments.positive("jobs", jobs), progress or Progress()
    if sys.platform != "linux":
        raise HostError(
            "imagesmith builds on Linux only.",
            "Use `imagesmith render` here, or build on such a host.",
        )
    # The checks go into the image, as the matrix's do, so that no later run is without them.
    options = replace(options_of(testing), checks=())
    source = Reference.of_repository("--cache-from", cache_from) if cache_from else None
    target = Reference.of_repository("--cache-to", cache_to) if cache_to else None
    selection = Selection(
        cells, engine_name(engine), progress, "build", testing.checks, is_for_here=not on
    )
    plan = selection.plan()
    if not plan.cells:
        return answers.Outcome(results=(), excluded=excluded_of(plan))

    local, network = selection.engine, selection.network
    archs = [cell.axes.arch for cell in plan.cells]
    with closing(runner_for(testing, archs, local, selection.host, network)) as runner:
        if not (
            plan.matrix.base or plan.matrix.dockerfile or all(cell.base for cell in plan.cells)
        ):
            require_platform(local, plan.base.platform)
            plan = replace(plan, base=selection.bases.default(local, plan.base.platform))
        cache = RegistryCache(source, target, network, progress)
        builder = ImageBuilder(selection.renderer(plan), local, cache, progress)
        certifier = Certifier(local, runner, with_matrix(options, plan))
        pipeline = Pipeline(builder, certifier, progress)
        results = pipeline.run(jobs, check_disk=not no_disk_check)
    return answers.Outcome(results=results_of(results), excluded=excluded_of(plan))
