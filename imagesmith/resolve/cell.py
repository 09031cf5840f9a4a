"""A planned cell, with all that was chosen for it. An excluded one says why it cannot work."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from imagesmith.config.extras import Extras, GivenWheel
from imagesmith.config.matrix import Matrix
from imagesmith.frameworks.recipe import Build, Recipe
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.errors import ImagesmithError
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.needs import Needs


def axes_of(builds: tuple[Build, ...], python: str, like: Axes) -> Axes:
    """Returns the axes of a choice that was made for `like`."""
    releases = tuple((build.framework, build.version) for build in builds)
    cudnn = next((str(major(build.cudnn)) for build in builds if build.cudnn), None)
    return Axes(releases, builds[0].cuda, cudnn, python, like.arch, like.archs, like.variant)


@dataclass(frozen=True)
class Cell:
    axes: Axes
    builds: tuple[Build, ...]
    driver_floor: str | None
    extras: Extras = field(default_factory=Extras)
    warnings: tuple[Finding, ...] = ()
    base: BaseImage | None = None  # in place of the plan's: a Jetson's, or one with placeholders
    wheel: GivenWheel | None = None  # on a Jetson, the framework comes from this
    source_edits: tuple[str, ...] | None = None  # or from its source, with these changes
    needs: Needs = field(default_factory=Needs)
    choice: tuple[str, str] | None = None  # the key and the hash under which `needs` are locked
    arguments: Mapping[str, str] = field(default_factory=dict)  # for the user's own Dockerfile
    unresolved: ImagesmithError | None = None  # why its packages could not be looked up

    @property
    def id(self) -> str:
        return self.axes.id

    @property
    def stack(self) -> str:
        """Cells that have it in common install the same packages."""
        return self.axes.stack + self.needs.suffix

    @property
    def obstacles(self) -> list[Finding]:
        """The warnings by which it will probably not be certified."""
        return [each for each in self.warnings if each.code in ("arch-not-built", "ptx-jit")]

    @property
    def recipes(self) -> list[tuple[Recipe, Build]]:
        return [(recipes()[build.framework], build) for build in self.builds]

    @property
    def needs_compiler(self) -> bool:
        of_frameworks = any(recipe.needs_compiler(build) for recipe, build in self.recipes)
        return of_frameworks or self.needs.keeps_nvcc

    @property
    def compiles_cuda(self) -> bool:
        return bool(self.extras.extensions) or self.needs.compiles == "cuda"

    @property
    def needs_nvcc(self) -> bool:
        """In the finished image."""
        return any(recipe.needs_nvcc for recipe, _ in self.recipes) or self.needs.keeps_nvcc


@dataclass(frozen=True)
class Alternative:
    axes: Axes
    driver: str | None = None  # set when nothing works on the driver that was asked for

    def flags(self) -> str:
        axes = self.axes
        flags = f"--framework {axes.framework}=={axes.framework_version} --cuda {axes.cuda}"
        flags += f" --cudnn {axes.cudnn}" if axes.cudnn else ""
        flags += f" --python {axes.python} --arch {','.join(map(str, axes.image_archs))}"
        return flags + (f" --driver {self.driver}" if self.driver else "")


@dataclass(frozen=True)
class Excluded:
    axes: Axes
    reasons: tuple[Finding, ...]
    alternative: Alternative | None


@dataclass(frozen=True)
class Plan:
    matrix: Matrix
    base: BaseImage
    cells: tuple[Cell, ...]
    excluded: tuple[Excluded, ...]

    def only(self, globs: Sequence[str]) -> "Plan":
        if not globs:
            return self

        def chosen(axes: Axes) -> bool:
            pairs = itertools.product((axes.id, axes.image), globs)
            return any(itertools.starmap(fnmatchcase, pairs))

        return replace(
            self,
            cells=tuple(cell for cell in self.cells if chosen(cell.axes)),
            excluded=tuple(out for out in self.excluded if chosen(out.axes)),
        )
