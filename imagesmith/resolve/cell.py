"""What resolving gives: cells with their versions and pins, and the reasons for excluded cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from imagesmith.config.conda_request import CondaRequest
from imagesmith.config.extras import Extras, GivenWheel
from imagesmith.config.matrix import Matrix
from imagesmith.frameworks.recipe import Build, Recipe
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.errors import ImagesmithError
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major, numbers
from imagesmith.plan.base_image import BaseImage, BasePython
from imagesmith.resolve.needs import Chosen, Needs

if TYPE_CHECKING:  # slow to import, and a plain plan needs no lock
    from imagesmith.resolve.conda.channels import Channels
    from imagesmith.resolve.lockfile import Choice, ProjectEnvironment, Refusal, Stack


def axes_of(builds: tuple[Build, ...], python: str, wanted: Axes) -> Axes:
    """Returns the axes of an image with these builds and this Python, for the archs of `wanted`."""
    releases = tuple((build.framework, build.version) for build in builds)
    cudnns = [str(major(build.cudnn)) for build in builds if build.cudnn]
    cudnn = cudnns[0] if cudnns else None
    return Axes(releases, builds[0].cuda, cudnn, python, wanted.arch, wanted.archs, wanted.variant)


@dataclass(frozen=True)
class PinnedStack:
    """The exact Python packages of an image, and the key under which the lock holds them."""

    key: str
    stack: "Stack"


@dataclass(frozen=True)
class Environment:
    """The conda environment of a project's image."""

    key: str  # in the lock
    locked: "ProjectEnvironment"
    request: CondaRequest
    channels: "Channels"
    stack: str  # the name of the Python packages that come after it
    python: BasePython | None
    choice: "tuple[str, Choice] | None"  # with its key; says that it suits the image's GPUs
    chosen: tuple[Chosen, ...]  # the packages that its files name


@dataclass(frozen=True)
class Cell:
    """One image on one arch, with everything that was chosen for the image."""

    axes: Axes
    builds: tuple[Build, ...]
    driver_floor: str | None
    extras: Extras = field(default_factory=Extras)
    warnings: tuple[Finding, ...] = ()
    base: BaseImage | None = None  # replaces the plan's: a Jetson's, or one with placeholders
    wheel: GivenWheel | None = None  # on a Jetson, the framework comes from this wheel
    source_edits: tuple[str, ...] | None = None  # or from its source, with these changes
    needs: Needs = field(default_factory=Needs)
    choice: tuple[str, str] | None = None  # the key and the hash under which `needs` are locked
    arguments: Mapping[str, str] = field(default_factory=dict)  # for the user's own Dockerfile
    pinned: PinnedStack | None = None  # None for the user's own Dockerfile, and in a plain plan
    conda: Environment | None = None
    unresolved: ImagesmithError | None = None  # why the packages could not be pinned

    @property
    def id(self) -> str:
        """Returns the cell's name, such as torch2.11.0-cuda13.0-cudnn9-py3.12-sm80."""
        return self.axes.id

    @property
    def stack(self) -> str:
        """Returns the name of the cell's set of packages. Cells with the same name share it."""
        if self.conda:  # its frameworks and its CUDA are among the axes by now
            return self.conda.stack
        installed = self.extras.packages.installed
        return self.axes.stack + self.needs.suffix + (f"~{installed.key}" if installed else "")

    @property
    def obstacles(self) -> list[Finding]:
        """Lists the warnings by which the image will probably not be certified."""
        return [
            warning for warning in self.warnings if warning.code in ("arch-not-built", "ptx-jit")
        ]

    @property
    def recipes(self) -> list[tuple[Recipe, Build]]:
        """Lists each framework's recipe together with its build."""
        return [(recipes()[build.framework], build) for build in self.builds]

    @property
    def needs_compiler(self) -> bool:
        """Returns True if the finished image needs a C++ compiler."""
        for_frameworks = any(recipe.needs_compiler(build) for recipe, build in self.recipes)
        return for_frameworks or self.needs.keeps_nvcc

    @property
    def compiles_cuda(self) -> bool:
        """Returns True if the build compiles CUDA source."""
        return bool(self.extras.extensions) or self.needs.compiles == "cuda"

    @property
    def needs_nvcc(self) -> bool:
        """Returns True if the finished image needs nvcc."""
        return any(recipe.needs_nvcc for recipe, _ in self.recipes) or self.needs.keeps_nvcc

    @property
    def pinned_versions(self) -> dict[str, str]:
        """Returns the version of each pinned package, by name. It is empty if there are no pins."""
        if self.pinned is None:
            return {}
        return {package.name: package.version for package in self.pinned.stack.packages}

    @property
    def chosen(self) -> tuple[Chosen, ...]:
        """Lists the packages that the user named, in the versions that are pinned."""
        versions = self.pinned_versions
        from_conda = self.conda.chosen if self.conda else ()
        return from_conda + tuple(
            _at_version(chosen, versions.get(chosen.name, chosen.version))
            for chosen in self.needs.chosen
        )


def _at_version(chosen: Chosen, version: str) -> Chosen:
    """Returns the entry with the pinned version, and with a reason if that version is older."""
    if version.partition("+")[0] == chosen.version.partition("+")[0]:
        return chosen  # the same release, though its build may have a label such as +cu126
    if version == chosen.newest or numbers(version) > numbers(chosen.version):
        return Chosen(chosen.name, version)
    why = chosen.why or "The framework needs an earlier one, or the lock has this one."
    return Chosen(chosen.name, version, chosen.newest or chosen.version, why)


@dataclass(frozen=True)
class Alternative:
    """The nearest combination that works, for an excluded cell."""

    axes: Axes
    driver: str | None = None  # set when nothing works on the requested driver

    def flags(self) -> str:
        """Returns the command-line flags that select this combination."""
        axes = self.axes
        flags = [f"--framework {axes.framework}=={axes.framework_version}", f"--cuda {axes.cuda}"]
        if axes.cudnn:
            flags.append(f"--cudnn {axes.cudnn}")
        flags.append(f"--python {axes.python}")
        flags.append(f"--arch {','.join(map(str, axes.image_archs))}")
        if self.driver:
            flags.append(f"--driver {self.driver}")
        return " ".join(flags)


@dataclass(frozen=True)
class Excluded:
    """A combination of the matrix that gets no image, with the reasons."""

    axes: Axes
    reasons: tuple[Finding, ...]
    alternative: Alternative | None = None


@dataclass(frozen=True)
class Plan:
    """A resolved matrix. `plan` shows it, `lock` stores it, and `build` uses it."""

    matrix: Matrix
    base: BaseImage
    cells: tuple[Cell, ...]
    excluded: tuple[Excluded, ...]
    # What the index said of combinations that got no image, by key. The lock keeps these too, so
    # that the next run need not ask again.
    dead_ends: Mapping[str, "Choice | Refusal"] = field(default_factory=dict)

    def only(self, globs: Sequence[str]) -> "Plan":
        """Returns the plan with only the cells whose id or image name matches one of the globs."""
        if not globs:
            return self

        def matches(axes: Axes) -> bool:
            return any(fnmatchcase(axes.id, g) or fnmatchcase(axes.image, g) for g in globs)

        return replace(
            self,
            cells=tuple(cell for cell in self.cells if matches(cell.axes)),
            excluded=tuple(cell for cell in self.excluded if matches(cell.axes)),
        )
