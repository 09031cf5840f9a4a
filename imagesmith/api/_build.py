"""`build`."""

import sys
from contextlib import ExitStack, closing
from dataclasses import replace

from imagesmith.api import answers, arguments
from imagesmith.api._plan import excluded_of
from imagesmith.api._requests import Cells, Testing, read
from imagesmith.api._selection import Selection
from imagesmith.api._testing import options_of, results_of, runner_for, with_matrix
from imagesmith.api.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.builder.base_image import require_platform
from imagesmith.builder.builder import Builder
from imagesmith.builder.choice import writes_layers
from imagesmith.builder.dockerfile_builder import DockerfileBuilder
from imagesmith.builder.pipeline import Pipeline
from imagesmith.builder.pusher import Pusher
from imagesmith.builder.registry_cache import RegistryCache
from imagesmith.certify.certifier import Certifier
from imagesmith.model.choices import BUILDERS
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.progress import Progress
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry
from imagesmith.plan.expand import Plan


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
    builder: str = "auto",
    push: str | None = None,
    no_certify: bool = False,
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
    """Locks, builds, certifies and pushes the cells. One cell's trouble is its `error` result."""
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
    repository = Reference.of_repository("--push", push) if push is not None else None
    asked = arguments.one_of("builder", builder, BUILDERS)
    if no_certify and on:
        raise InputError("--on certifies, and --no-certify rules that out.", "Leave one out.")
    # Such a host may do without an engine.
    only_pushes = bool(repository and no_certify and asked != "dockerfile")
    selection = Selection(
        cells,
        engine_name(engine),
        progress,
        "push" if only_pushes else "build",
        testing.checks,
        is_for_here=not (on or (no_certify and repository)),
    )
    plan = selection.plan()
    if not plan.cells:
        return answers.Outcome(results=(), excluded=excluded_of(plan))

    network = selection.network
    uses_layers = writes_layers(asked, plan, bool(repository), has_cache=bool(source or target))
    with ExitStack() as stack:
        certifier = pusher = None
        if repository:
            registry = stack.enter_context(closing(Registry(repository, network, pushes=True)))
            pusher = Pusher(registry, lambda: selection.engine, progress)
            stack.callback(pusher.close)
        if not no_certify:
            archs = [cell.axes.arch for cell in plan.cells]
            runner = runner_for(testing, archs, selection.engine, selection.host, network)
            stack.callback(runner.close)
            certifier = Certifier(selection.engine, runner, with_matrix(options, plan))
        renderer = selection.renderer(_with_default_base(plan, selection))
        chosen: Builder
        if uses_layers:
            from imagesmith.builder.layered.builder import LayerBuilder  # slow to import

            on_layer = pusher.begin if pusher else None
            chosen = LayerBuilder(
                renderer, lambda: selection.engine, not only_pushes, on_layer, progress
            )
            stack.callback(chosen.close)
        else:
            cache = RegistryCache(source, target, network, progress)
            chosen = DockerfileBuilder(renderer, selection.engine, cache, progress)
        results = Pipeline(chosen, certifier, pusher, progress).run(jobs, not no_disk_check)
    return answers.Outcome(results=results_of(results), excluded=excluded_of(plan))


def _with_default_base(plan: Plan, selection: Selection) -> Plan:
    if plan.matrix.base or plan.matrix.dockerfile or all(cell.base for cell in plan.cells):
        return plan
    require_platform(selection.engine, plan.base.platform)
    return replace(plan, base=selection.bases.default(selection.engine, plan.base.platform))
