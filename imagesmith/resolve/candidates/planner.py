"""Turns one combination of a matrix into a cell, or into the reasons why not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from packaging.requirements import Requirement

from imagesmith.compat import forward
from imagesmith.compat.archs import is_tegra
from imagesmith.compat.jetpack import JetPack
from imagesmith.compat.toolkits import JIT_SWITCH_SINCE, driver_floor_of, required_floor
from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Matrix
from imagesmith.frameworks.recipe import Wheel, toolkits_in
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import oldest_driver
from imagesmith.model.versions import at_least, numbers, starts_with
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.candidates import jetson
from imagesmith.resolve.candidates.choose import Choice, Chooser
from imagesmith.resolve.candidates.combine import choose_combined
from imagesmith.resolve.candidates.stated import Stated
from imagesmith.resolve.candidates.toolkit import choose_toolkit
from imagesmith.resolve.cell import Cell, Excluded, axes_of
from imagesmith.resolve.needs import Needs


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
        self.matrix, self.base, self.here, self.own = matrix, base, here, own
        self.stated = Stated(own.packages, base.platform.machine)
        self._wheels, self._own_for = wheels, cache(self._extras_for)
        self._drivers = matrix.drivers
        self._choosers: dict[object, Chooser] = {}

    def plan(self, wanted: Axes, jetpack: str) -> Cell | Excluded:
        """Goes by what the user's files state. Their packages may turn out to need more."""
        needs = self.stated.needs(wanted)
        if isinstance(needs, Finding):
            return Excluded(wanted, (needs,), None)
        if any(map(is_tegra, wanted.image_archs)):
            return self._for_jetson(replace(wanted, releases=needs.releases), jetpack)
        planned = self.with_needs(wanted, needs, self.asked_driver(wanted))
        if isinstance(planned, Cell) and (driver := self.host_driver(wanted)):
            return prefer(self.with_needs(wanted, needs, driver), planned)
        return planned

    def asked_driver(self, wanted: Axes) -> str | None:
        """Returns the oldest one that the matrix names for any of the image's GPUs."""
        return oldest_driver(map(self._drivers.get, wanted.image_archs))

    def host_driver(self, wanted: Axes) -> str | None:
        """Returns the one that steers the choice, where the matrix names none."""
        drivers = filter(None, map(self.here.drivers.get, wanted.image_archs))
        return None if self.asked_driver(wanted) else next(drivers, None)

    def driver_in_effect(self, wanted: Axes, driver: str | None) -> str | None:
        """Returns the version of the base's own libcuda, where that takes the host's place."""
        return forward.driver_in_effect(self.base.compat_driver, driver, wanted.image_archs)

    def with_needs(self, wanted: Axes, needs: Needs, driver: str | None) -> Cell | Excluded:
        in_effect = self.driver_in_effect(wanted, driver)
        planned = self._on_driver(wanted, needs, in_effect)
        if isinstance(planned, Cell) and driver and in_effect and in_effect != driver:
            note = forward.relied_on(in_effect, driver)
            return replace(planned, warnings=(*planned.warnings, note))
        return planned

    def _on_driver(self, wanted: Axes, needs: Needs, driver: str | None) -> Cell | Excluded:
        cuda = needs.cuda if starts_with(needs.cuda, wanted.cuda) else wanted.cuda
        asked = replace(
            wanted,
            releases=needs.releases,
            cuda=cuda or wanted.cuda,
            python=needs.python or wanted.python,
        )
        if not starts_with(cuda, needs.cuda):
            message = f"Your packages are built for CUDA {needs.cuda}, not for {wanted.cuda}."
            conflict = Finding(
                "library-mismatch", message, "Set cuda to auto, or use other builds."
            )
            return Excluded(asked, (conflict,), None)
        if not asked.releases:
            return self._without_framework(asked, needs, driver)
        chooser = self._chooser(asked, driver, self.base, needs)
        choice = choose_combined(chooser, asked)
        if not isinstance(choice, Choice):
            alternative = None if len(asked.releases) > 1 else chooser.alternative(asked)
            return Excluded(asked, tuple(choice), alternative)
        if needs.torch_build.startswith("cu"):
            builds = (
                replace(build, local=needs.torch_build) if build.framework == "torch" else build
                for build in choice.builds
            )
            choice = replace(choice, builds=tuple(builds))
        return self._under_base(asked, self._cell(asked, choice, self.base, needs))

    def _without_framework(self, wanted: Axes, needs: Needs, driver: str | None) -> Cell | Excluded:
        own, _ = self._own_for((), needs.names)
        if own.extensions:
            needs = replace(needs, uses_toolkit=True, compiles="cuda")
        offered = None if self._wheels is None else toolkits_in(self._wheels)
        cuda = choose_toolkit(wanted, needs, driver, self.base, offered)
        if not isinstance(cuda, str):
            return Excluded(wanted, tuple(cuda), None)
        python = self.pythons(wanted)[0]
        axes = replace(wanted, cuda=cuda, cudnn=None, python=python)
        floor = _driver_floor(axes, needs)
        return self._under_base(wanted, Cell(axes, (), floor, own, needs.warnings, needs=needs))

    def pythons(self, wanted: Axes) -> list[str]:
        """Lists those that an image could have, the preferred one first."""
        able = self.stated.pythons(tuple(self.base.pythons), wanted.python)
        newest = newest_python()
        offered = [
            python
            for python in able
            if (numbers(python) <= newest if self._wheels is None else python in self.base.pythons)
        ]
        return offered or able

    def _extras_for(
        self, frameworks: tuple[str, ...], names: tuple[str, ...] = ()
    ) -> tuple[Extras, list[Finding]]:
        own = replace(self.own, packages=self.own.packages.named(names))
        return own.for_image(frameworks, bool(self.matrix.frameworks))

    def _under_base(self, wanted: Axes, cell: Cell) -> Cell | Excluded:
        """A base may refuse to start on a driver that would run its CUDA."""
        cuda = self.base.required_cuda
        env = {"NVIDIA_REQUIRE_CUDA": f"cuda>={cuda}"} if cuda else {}
        floor = required_floor(env | self.matrix.env)
        if not floor or (cell.driver_floor and at_least(cell.driver_floor, floor.driver)):
            return cell
        driver = self.driver_in_effect(wanted, self.asked_driver(wanted))
        if driver and not at_least(driver, floor.driver):
            return Excluded(wanted, (floor.against(driver),), None)
        return replace(cell, driver_floor=floor.driver)

    def _chooser(self, wanted: Axes, driver: str | None, base: BaseImage, needs: Needs) -> Chooser:
        compiles = needs.compiles == "cuda" or bool(self._own_for(wanted.frameworks)[0].extensions)
        key = (wanted.image_archs, driver, base.name, base.jetpack, compiles)
        if key not in self._choosers:
            self._choosers[key] = Chooser(
                wanted.image_archs, driver, base, self._wheels, compiles, self.stated
            )
        return self._choosers[key]

    def _for_jetson(self, wanted: Axes, jetpack: str) -> Cell | Excluded:
        if self._wheels is not None:
            message = "A Jetson image takes its Python and libraries from apt."
            return Excluded(
                wanted, (Finding("no-such-build", message, "Drop --wheelhouse."),), None
            )
        if not wanted.releases:
            message = "A Jetson image is built around one framework, and none is named."
            return Excluded(wanted, (Finding("no-framework", message, "Add `frameworks`."),), None)
        attempts: list[tuple[JetPack, Excluded]] = []
        for pack in jetson.fitting_jetpacks(wanted, jetpack, self.here.jetpack):
            if isinstance(pack, Finding):
                return Excluded(wanted, (pack,), None)
            planned = self._on_jetpack(replace(wanted, variant=f"jp{pack.version}"), pack)
            if isinstance(planned, Cell):
                return planned
            attempts.append((pack, planned))
        # The most telling refusal is from a JetPack that has a wheel's Python, or that needs one.
        pythons = {python for wheel in self.own.wheels for python in wheel.pythons}
        return min(attempts, key=lambda a: (a[0].python not in pythons, a[0].generic))[1]

    def _on_jetpack(self, wanted: Axes, pack: JetPack) -> Cell | Excluded:
        matrix, wheels = self.matrix, self.own.wheels
        given = any(wheel.framework == wanted.framework for wheel in wheels)
        is_own = given or not pack.generic or (matrix.from_source and wanted.framework == "torch")
        base = jetson.jetson_base(pack, matrix.base, is_own)
        if is_own:
            choice = jetson.own_build(wanted, pack, wheels, matrix.from_source)
        else:
            fixed = replace(wanted, cuda=pack.cuda, python=pack.python)
            choice = choose_combined(self._chooser(wanted, None, base, Needs()), fixed)
        if not isinstance(choice, Choice):
            return Excluded(wanted, tuple(choice), None)
        return self._cell(
            wanted, replace(choice, warnings=(*choice.warnings, *_doubts(pack))), base, Needs()
        )

    def _cell(self, wanted: Axes, choice: Choice, base: BaseImage, needs: Needs) -> Cell:
        axes = axes_of(choice.builds, choice.python, wanted)
        own, skipped = self._own_for(axes.frameworks, needs.names)
        warnings = (*choice.warnings, *skipped, *_unused_cudnn(wanted, axes), *needs.warnings)
        if choice.wheel or choice.source_edits is not None:
            warnings += _for_the_cpu(own.pip)
        if base.jetpack:  # its driver is part of L4T, and has no floor of its own
            origin = (base, choice.wheel, choice.source_edits)
            axes = replace(axes, l4t=base.jetpack.l4t)
            return Cell(axes, choice.builds, None, own, warnings, *origin)
        floor = _driver_floor(axes, needs)
        return Cell(axes, choice.builds, floor, own, warnings, needs=needs)


def _driver_floor(axes: Axes, needs: Needs) -> str | None:
    is_newer = needs.newest_cuda and (needs.newest_cuda,) > numbers(axes.cuda)[:1]
    cuda = f"{needs.newest_cuda}.0" if is_newer else axes.cuda
    return driver_floor_of(axes.frameworks, cuda, axes.arch) if cuda else None


def prefer(for_host: Cell | Excluded, anywhere: Cell) -> Cell:
    """Takes what this host's driver runs. If it runs nothing, that is only a warning."""
    if isinstance(for_host, Cell):
        return for_host
    too_old = [finding for finding in for_host.reasons if finding.code == "driver-too-old"]
    return replace(anywhere, warnings=(*too_old, *anywhere.warnings))


@cache
def newest_python() -> tuple[int, ...]:
    """Returns the newest that any framework's latest release has wheels for."""
    builds = (b for each in recipes().values() for b in each.builds(next(iter(each.releases))))
    return max(numbers(python) for build in builds for python in build.pythons)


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
        found.append(
            Finding("unknown", message, "Build it; the checks will show whether it works.")
        )
    return found


def _unused_cudnn(wanted: Axes, chosen: Axes) -> list[Finding]:
    if chosen.cudnn or not numbers(wanted.cudnn or ""):
        return []
    message = f"{chosen.framework} does not use cuDNN, so its images have none."
    return [
        Finding("package-skipped", message, "Add NVIDIA's cuDNN wheel to `pip` if you need it.")
    ]
