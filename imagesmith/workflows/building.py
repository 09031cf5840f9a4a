"""Puts a builder, a certifier and a pusher together, and takes a plan through them."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from imagesmith.builder.builder import Builder
from imagesmith.builder.choice import writes_layers
from imagesmith.builder.dockerfile_builder import DockerfileBuilder
from imagesmith.builder.pipeline import Pipeline
from imagesmith.builder.pusher import Pusher
from imagesmith.builder.registry_cache import RegistryCache
from imagesmith.certify.certifier import Certifier
from imagesmith.model import answers
from imagesmith.model.errors import HostError
from imagesmith.model.packages import waived_files
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry
from imagesmith.options.testing import Testing
from imagesmith.resolve.cell import Plan
from imagesmith.resolve.system.base_image import require_platform
from imagesmith.workflows.selection import Selection
from imagesmith.workflows.testing import options_of, results_of, runner_for, with_matrix


@dataclass(frozen=True)
class Building:
    selection: Selection
    testing: Testing | None  # None to only build
    builder: str = "auto"
    push: Reference | None = None
    cache_from: Reference | None = None
    cache_to: Reference | None = None
    jobs: int = 2
    check_disk: bool = True
    waive: Sequence[str] = ()  # beside the matrix's; they also count if nothing is certified

    def __post_init__(self) -> None:
        if sys.platform != "linux":
            raise HostError(
                "imagesmith builds on Linux only.",
                "Use `imagesmith render` here, or build on such a host.",
            )

    def run(self, plan: Plan) -> tuple[answers.Result, ...]:
        selection, progress = self.selection, self.selection.progress
        has_cache = bool(self.cache_from or self.cache_to)
        uses_layers = writes_layers(self.builder, plan, bool(self.push), has_cache=has_cache)
        with ExitStack() as stack:
            pusher = None
            if self.push:
                registry = Registry(self.push, selection.network, pushes=True)
                stack.callback(registry.close)
                pusher = stack.enter_context(
                    closing(Pusher(registry, lambda: selection.engine, progress))
                )
            certifier = self._certifier(self.testing, plan, stack) if self.testing else None
            renderer = selection.renderer(self._with_default_base(plan))
            chosen: Builder
            if uses_layers:
                from imagesmith.builder.layered.builder import LayerBuilder  # slow to import

                on_layer, loads = pusher.begin if pusher else None, selection.purpose != "push"
                chosen = LayerBuilder(renderer, lambda: selection.engine, loads, on_layer, progress)
                stack.callback(chosen.close)
            else:
                cache = RegistryCache(self.cache_from, self.cache_to, selection.network, progress)
                test_keys = waived_files([*self.waive, *plan.matrix.waive])
                chosen = DockerfileBuilder(renderer, selection.engine, cache, test_keys, progress)
            project = None if selection.trial else selection.file.project(plan.matrix.name)
            pipeline = Pipeline(chosen, certifier, pusher, progress, project)
            results = pipeline.run(self.jobs, self.check_disk)
        return results_of(results)

    def _certifier(self, testing: Testing, plan: Plan, stack: ExitStack) -> Certifier:
        selection, archs = self.selection, [cell.axes.arch for cell in plan.cells]
        runner = runner_for(testing, archs, selection.engine, selection.host, selection.network)
        stack.callback(runner.close)
        # The checks go into the image, as the matrix's do, so that no later run is without them.
        options = replace(options_of(testing), checks=())
        return Certifier(selection.engine, runner, with_matrix(options, plan))

    def _with_default_base(self, plan: Plan) -> Plan:
        if plan.matrix.base or plan.matrix.dockerfile or all(cell.base for cell in plan.cells):
            return plan
        engine, platform = self.selection.engine, plan.base.platform
        require_platform(engine, platform)
        return replace(plan, base=self.selection.bases.default(engine, platform))
