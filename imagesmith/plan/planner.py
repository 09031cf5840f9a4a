"""Turns one combination of a matrix into a cell, or into the reasons why not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from packaging.requirements import Requirement

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.jetpack import JetPack
from imagesmith.compat.toolkits import JIT_SWITCH_SINCE, driver_floor_of, required_floor
from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Matrix
from imagesmith.frameworks.recipe import Wheel
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import at_least, numbers
from imagesmith.plan import jetson
from imagesmith.plan.base_image import BaseImage
from imagesmith.plan.cell import Cell, Excluded, axes_of
from imagesmith.plan.choose import Choice, Chooser
from imagesmith.plan.combine import choose_combined


@dataclass(frozen=True)
class HostVersions:
    """What this host runs. It steers a choice, but excludes nothing."""

    drivers: Mapping[int, str] = field(default_factory=dict)  # by arch
    jetpack: JetPack | None = None


class Planner:
    def __init__(
        self,
        matrix: Matrix,
        base: BaseImage,
        wheels: Sequence[Wheel] | None,
        here: HostVersions,
        own: Extras,
    ) -> None:
        self._matrix, self._base, self._wheels, self._here = matrix, base, wheels, here
        self._own, self._own_for = own, cache(own.for_image)
        self._choosers: dict[object, Chooser] = {}

    def plan(self, wanted: Axes, jetpack: str) -> Cell | Excluded:
        if any(map(is_tegra, wanted.image_archs)):
            return self._for_jetson(wanted, jetpack)
        platform = self._base.platform
        wanted = wanted if platform == AMD64 else replace(wanted, variant=platform.name)
        chooser = self._chooser(wanted, self._matrix.driver, self._base)
        choice = choose_combined(chooser, wanted)
        if not isinstance(choice, Choice):
            alternative = None if len(wanted.releases) > 1 else chooser.alternative(wanted)
            return Excluded(wanted, tuple(choice), alternative)
        drivers = filter(None, map(self._here.drivers.get, wanted.image_archs))
        if not self._matrix.driver and (driver := next(drivers, None)):
            for_host = choose_combined(self._chooser(wanted, driver, self._base), wanted)
            choice = _prefer(for_host, choice)
        cell = self._cell(wanted, choice, self._base)
        return self._under_base(wanted, cell)

    def _under_base(self, wanted: Axes, cell: Cell) -> Cell | Excluded:
        """A base may refuse to start on a driver that would run its CUDA."""
        cuda = self._base.required_cuda
        env = {"NVIDIA_REQUIRE_CUDA": f"cuda>={cuda}"} if cuda else {}
        floor = required_floor(env | self._matrix.env)
        if not floor or (cell.driver_floor and at_least(cell.driver_floor, floor.driver)):
            return cell
        driver = self._matrix.driver
        if driver and not at_least(driver, floor.driver):
            return Excluded(wanted, (floor.against(driver),), None)
        return replace(cell, driver_floor=floor.driver)

    def _chooser(self, wanted: Axes, driver: str | None, base: BaseImage) -> Chooser:
        compiles = bool(self._own_for(wanted.frameworks)[0].extensions)
        key = (wanted.image_archs, driver, base.name, base.jetpack, compiles)
        if key not in self._choosers:
            self._choosers[key] = Chooser(wanted.image_archs, driver, base, self._wheels, compiles)
        return self._choosers[key]

    def _for_jetson(self, wanted: Axes, jetpack: str) -> Cell | Excluded:
        if self._wheels is not None:
            message = "A Jetson image takes its Python and libraries from apt."
            return Excluded(
                wanted, (Finding("no-such-build", message, "Drop --wheelhouse."),), None
            )
        attempts: list[tuple[JetPack, Excluded]] = []
        for pack in jetson.fitting_jetpacks(wanted, jetpack, self._here.jetpack):
            if isinstance(pack, Finding):
                return Excluded(wanted, (pack,), None)
            planned = self._on_jetpack(replace(wanted, variant=f"jp{pack.version}"), pack)
            if isinstance(planned, Cell):
                return planned
            attempts.append((pack, planned))
        # The most telling refusal is from a JetPack that has a wheel's Python, or that needs one.
        pythons = {python for wheel in self._own.wheels for python in wheel.pythons}
        return min(attempts, key=lambda a: (a[0].python not in pythons, a[0].generic))[1]

    def _on_jetpack(self, wanted: Axes, pack: JetPack) -> Cell | Excluded:
        matrix, wheels = self._matrix, self._own.wheels
        given = any(wheel.framework == wanted.framework for wheel in wheels)
        is_own = given or not pack.generic or (matrix.from_source and wanted.framework == "torch")
        base = jetson.jetson_base(pack, matrix.base, is_own)
        if is_own:
            choice = jetson.own_build(wanted, pack, wheels, matrix.from_source)
        else:
            fixed = replace(wanted, cuda=pack.cuda, python=pack.python)
            choice = choose_combined(self._chooser(wanted, None, base), fixed)
        if not isinstance(choice, Choice):
            return Excluded(wanted, tuple(choice), None)
        return self._cell(
            wanted, replace(choice, warnings=(*choice.warnings, *_doubts(pack))), base
        )

    def _cell(self, wanted: Axes, choice: Choice, base: BaseImage) -> Cell:
        axes = axes_of(choice.builds, choice.python, wanted)
        own, skipped = self._own_for(axes.frameworks)
        warnings = (*choice.warnings, *skipped, *_unused_cudnn(wanted, axes))
        if choice.wheel or choice.source_edits is not None:
            warnings += _for_the_cpu(own.pip)
        if base.jetpack:  # its driver is part of L4T, and has no floor of its own
            origin = (base, choice.wheel, choice.source_edits)
            axes = replace(axes, l4t=base.jetpack.l4t)
            return Cell(axes, choice.builds, None, own, warnings, *origin)
        floor = driver_floor_of(axes.frameworks, axes.cuda, axes.arch)
        return Cell(axes, choice.builds, floor, own, warnings)


def _prefer(for_host: Choice | list[Finding], anywhere: Choice) -> Choice:
    if isinstance(for_host, Choice):
        return for_host
    too_old = [finding for finding in for_host if finding.code == "driver-too-old"]
    return replace(anywhere, warnings=(*too_old, *anywhere.warnings))


def _for_the_cpu(pip: Sequence[str]) -> tuple[Finding, ...]:
    companions = {name for recipe in recipes().values() for name in recipe.companions}
    return tuple(
        Finding(
            "cpu-only-build",
            f"The index's {text} is not built for a Jetson's GPU, or for this torch.",
            "List a folder with its source under `extensions` instead.",
        )
        for text in pip
        if Requirement(text).name.lower() in companions
    )


def _doubts(pack: JetPack) -> list[Finding]:
    found = []
    if not at_least(pack.cuda, JIT_SWITCH_SINCE):
        message = f"The driver of {pack} predates the switch that turns PTX JIT off."
        remedy = "Expect `error` at best: the checks show faults there, but cannot certify."
        found.append(Finding("jit-not-disabled", message, remedy))
    if pack.doubt:
        message = f"Unconfirmed: {pack.doubt}."
        found.append(Finding("unknown", message, "Build it; the checks will decide."))
    return found


def _unused_cudnn(wanted: Axes, chosen: Axes) -> list[Finding]:
    if chosen.cudnn or not numbers(wanted.cudnn or ""):
        return []
    message = f"{chosen.framework} does not use cuDNN, so its images have none."
    return [
        Finding("package-skipped", message, "Add NVIDIA's cuDNN wheel to `pip` if you need it.")
    ]
