"""`build`."""

from imagesmith.model import answers
from imagesmith.model.choices import BUILDERS
from imagesmith.model.errors import InputError
from imagesmith.model.progress import Progress
from imagesmith.oci.reference import Reference
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.options.cells import Cells
from imagesmith.options.groups import read
from imagesmith.options.testing import Testing
from imagesmith.workflows.building import Building
from imagesmith.workflows.plan import excluded_of
from imagesmith.workflows.selection import Selection
from imagesmith.workflows.testing import options_of


@command
def build(
    matrix: File | None = None,
    *,
    arch: Words = None,
    fleet: File | None = None,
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
    waive = options_of(testing).policy.waive  # a wrong flag is refused before any work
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
    building = Building(
        selection,
        None if no_certify else testing,
        asked,
        repository,
        source,
        target,
        jobs,
        check_disk=not no_disk_check,
        waive=waive,
    )
    plan = selection.plan()
    selection.notice_old_drivers(plan)
    results = building.run(plan) if plan.cells else ()
    return answers.Outcome(results=results, excluded=excluded_of(plan))
