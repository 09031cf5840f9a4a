"""The steps of `build`: puts a builder, a certifier and a pusher together, and runs a plan."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from imagesmith.builder.builder import Builder, writes_layers
from imagesmith.builder.dockerfile_builder import DockerfileBuilder
from imagesmith.builder.pipeline import Pipeline
from imagesmith.builder.project_source import with_source
from imagesmith.builder.pusher import Pusher
from imagesmith.builder.registry_cache import RegistryCache
from imagesmith.builder.renderer import Renderer
from imagesmith.certify.certifier import Certifier
from imagesmith.config.flags import read_flag
from imagesmith.config.tag_templates import split_destination, tag_template
from imagesmith.engine.connect import require_known_engine
from imagesmith.model.answers import testing as answers
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.packages import waived_files
from imagesmith.model.progress import Progress
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry
from imagesmith.options.building import BuildSettings
from imagesmith.options.cells import Cells
from imagesmith.options.testing import Testing
from imagesmith.resolve.cell import Plan
from imagesmith.resolve.system.base_image import require_platform
from imagesmith.workflows.plan import excluded_of
from imagesmith.workflows.selection import Selection
from imagesmith.workflows.testing import options_of, results_of, runner_for, with_matrix

if TYPE_CHECKING:
    from imagesmith.builder.tagger import Tagger


def build(
    cells: Cells, testing: Testing, settings: BuildSettings, engine_name: str, progress: Progress
) -> answers.Outcome:
    """Plans the chosen images, and then locks, builds, certifies and pushes each."""
    waivers = options_of(testing).policy.waive  # a wrong flag is refused before any work
    require_known_engine(engine_name)
    cache_from = _parse_repository("--cache-from", settings.cache_from)
    cache_to = _parse_repository("--cache-to", settings.cache_to)
    push, tags = None, list(settings.tag)
    if settings.push is not None:
        push, tags_in_push = split_destination("--push", settings.push)
        tags += tags_in_push
    flagged_tags = read_flag("tag", tag_template, tags)
    if settings.no_certify and testing.on:
        raise InputError("--on certifies, and --no-certify rules that out.", "Leave one out.")
    if settings.no_certify and settings.warm:
        raise InputError(
            "--warm runs the image, and --no-certify rules that out.", "Leave one out."
        )
    only_pushes = bool(push) and settings.no_certify
    may_lack_engine = only_pushes and settings.builder != "dockerfile"
    selection = Selection(
        cells,
        engine_name,
        progress,
        "push" if may_lack_engine else "build",
        testing.checks,
        waivers=waivers,
        is_for_here=not (testing.on or only_pushes),
    )
    building = Building(
        selection,
        None if settings.no_certify else testing,
        builder=settings.builder,
        compression=settings.compression,
        push=push,
        cache_from=cache_from,
        cache_to=cache_to,
        jobs=settings.jobs,
        check_disk=not settings.no_disk_check,
        flagged_tags=flagged_tags,
        warm=settings.warm,
    )
    plan = selection.plan()
    selection.notice_old_drivers(plan)
    results = building.run(plan) if plan.cells else ()
    return answers.Outcome(results=results, excluded=excluded_of(plan))


def _parse_repository(flag: str, text: str | None) -> Reference | None:
    """Parses a flag's value as a repository in a registry. Returns None if there is no value."""
    if text is None:
        return None
    return Reference.of_repository(flag, text)


@dataclass(frozen=True)
class Building:
    """The settings with which the cells of a plan are built, certified and pushed."""

    selection: Selection
    testing: Testing | None  # None to only build
    builder: str = "auto"
    compression: str = "auto"
    push: Reference | None = None
    cache_from: Reference | None = None
    cache_to: Reference | None = None
    jobs: int = 2
    check_disk: bool = True
    flagged_tags: Sequence[str] = ()  # in place of the matrix's
    warm: bool = False  # whatever the matrix says

    def __post_init__(self) -> None:
        """Refuses to build on any system but Linux."""
        if sys.platform != "linux":
            raise HostError(
                "imagesmith builds on Linux only.",
                "Use `imagesmith render` here, or build on such a host.",
            )

    def run(self, plan: Plan) -> tuple[answers.Result, ...]:
        """Builds, certifies and pushes each cell of the plan, and returns a result for each."""
        selection = self.selection
        plan = with_source(self._with_flags(plan), selection.progress)
        has_cache = bool(self.cache_from or self.cache_to)
        uses_layers = writes_layers(self.builder, plan, bool(self.push), has_cache=has_cache)
        with ExitStack() as cleanup:
            pusher = self._open_pusher(plan, cleanup)
            tagger = self._make_tagger(plan, pusher)
            certifier = self._open_certifier(plan, cleanup)
            renderer = selection.renderer(self._with_default_base(plan))
            if uses_layers:
                builder = self._open_layer_builder(renderer, plan, pusher, cleanup)
            else:
                builder = self._make_dockerfile_builder(renderer, plan)
            project = None if selection.trial else selection.file.project(plan.matrix.name)
            pipeline = Pipeline(builder, certifier, pusher, selection.progress, project)
            results = pipeline.run(self.jobs, self.check_disk)
            if tagger:
                results = tagger.apply(results)
        return results_of(results)

    def _with_flags(self, plan: Plan) -> Plan:
        """Returns the plan with the flags' tags and warming. A trial image gets neither."""
        tags = tuple(self.flagged_tags or plan.matrix.tags)
        warm = self.warm or plan.matrix.warm
        if self.selection.trial:
            tags, warm = (), False
        return replace(plan, matrix=plan.matrix.model_copy(update={"tags": tags, "warm": warm}))

    def _make_tagger(self, plan: Plan, pusher: Pusher | None) -> "Tagger | None":
        """Returns what sets the team's own tags, once it has checked them, or None for no tags."""
        if not plan.matrix.tags:
            return None
        from imagesmith.builder.tagger import Tagger  # slow to import

        selection = self.selection
        registry = pusher.registry if pusher else None
        tagger = Tagger(plan, registry, lambda: selection.engine, selection.progress)
        tagger.check(are_from_flags=bool(self.flagged_tags))
        return tagger

    def _open_pusher(self, plan: Plan, cleanup: ExitStack) -> Pusher | None:
        """Returns the pusher for --push, or None without that flag. `cleanup` will close it."""
        if not self.push:
            return None
        selection = self.selection
        registry = Registry(self.push, selection.network, pushes=True)
        cleanup.callback(registry.close)
        pusher = Pusher(
            registry, lambda: selection.engine, selection.progress, bool(plan.matrix.tags)
        )
        return cleanup.enter_context(closing(pusher))

    def _open_certifier(self, plan: Plan, cleanup: ExitStack) -> Certifier | None:
        """Returns the certifier, or None if nothing is tested. `cleanup` will close its runner."""
        if not self.testing:
            return None
        selection = self.selection
        archs = [cell.axes.arch for cell in plan.cells]
        runner = runner_for(
            self.testing, archs, selection.engine, selection.host, selection.network
        )
        cleanup.callback(runner.close)
        # The checks go into the image, as the matrix's do, so that no later run is without them.
        options = replace(options_of(self.testing), checks=())
        return Certifier(selection.engine, runner, with_matrix(options, plan))

    def _open_layer_builder(
        self, renderer: Renderer, plan: Plan, pusher: Pusher | None, cleanup: ExitStack
    ) -> Builder:
        """Returns the builder that writes layers straight from wheels. `cleanup` will close it."""
        from imagesmith.builder.layered.builder import LayerBuilder  # slow to import

        selection = self.selection
        on_layer = pusher.begin if pusher else None
        loads_into_engine = selection.purpose != "push"
        fallback = None
        if self.builder == "auto":
            fallback = partial(self._make_dockerfile_builder, renderer, plan)
        builder = LayerBuilder(
            renderer,
            lambda: selection.engine,
            loads_into_engine,
            on_layer,
            selection.progress,
            self.compression,
            self.push.host if self.push else None,
            fallback,
        )
        cleanup.callback(builder.close)
        return builder

    def _make_dockerfile_builder(self, renderer: Renderer, plan: Plan) -> Builder:
        """Returns the builder that has the engine run a Dockerfile."""
        selection = self.selection
        cache = RegistryCache(self.cache_from, self.cache_to, selection.network, selection.progress)
        test_keys = waived_files(plan.matrix.waive)
        return DockerfileBuilder(renderer, selection.engine, cache, test_keys, selection.progress)

    def _with_default_base(self, plan: Plan) -> Plan:
        """Returns the plan with the default base image fetched, if any cell is built on that."""
        if plan.matrix.base or plan.matrix.dockerfile or all(cell.base for cell in plan.cells):
            return plan
        engine, platform = self.selection.engine, plan.base.platform
        require_platform(engine, platform)
        return replace(plan, base=self.selection.bases.default(engine, platform))
