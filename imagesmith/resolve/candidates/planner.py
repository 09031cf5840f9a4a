"""Makes a cell from one combination of a matrix and the needs of its packages.

The planner asks no index. It goes by the tables, and by the needs that it is given.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from imagesmith.compat import forward
from imagesmith.compat.archs import is_tegra
from imagesmith.compat.jetpack import JetPack
from imagesmith.compat.toolkits import is_new_major, required_floor
from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import name_in
from imagesmith.frameworks.recipe import Wheel
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import oldest_driver
from imagesmith.model.packages import jit_waived_packages
from imagesmith.model.versions import AUTO, at_least, numbers, starts_with
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.candidates import jetson
from imagesmith.resolve.candidates.alternative import AlternativeFinder
from imagesmith.resolve.candidates.choose import Candidate, Chooser, Conditions
from imagesmith.resolve.candidates.combine import choose_combined
from imagesmith.resolve.candidates.no_build import CudaSource
from imagesmith.resolve.candidates.offer import Offer
from imagesmith.resolve.candidates.stated import Stated, newest_python
from imagesmith.resolve.candidates.toolkit import choose_toolkit
from imagesmith.resolve.cell import Alternative, Cell, Excluded, axes_of
from imagesmith.resolve.drivers import planned_driver_floor, warnings_on_arch
from imagesmith.resolve.needs import Needs


@dataclass(frozen=True)
class HostVersions:
    """What this host runs. It steers a choice, but excludes nothing."""

    drivers: Mapping[int, str] = field(default_factory=dict)  # by arch
    jetpack: JetPack | None = None


class Planner:
    """Makes the cells of a matrix that are built on one base."""

    def __init__(
        self,
        matrix: Matrix,
        base: BaseImage,
        wheels: Sequence[Wheel] | None,
        host: HostVersions,
        extras: Extras,
    ) -> None:
        self.matrix = matrix
        self.base = base
        self.extras = extras
        self.offer = Offer(base, wheels)
        self.stated = Stated(extras.packages, base.platform.machine, bool(matrix.frameworks))
        self.host = host
        self._drivers = matrix.drivers
        self._extras_for = cache(self._select_extras)
        self._alternatives = cache(AlternativeFinder)
        self._choosers: dict[object, Chooser] = {}

    def from_files(self, wanted: Axes, jetpack: str) -> Cell | Excluded:
        """Returns the cell by what the user's files state. Their packages may need more."""
        needs = self.stated.needs(wanted)
        if isinstance(needs, Finding):
            return Excluded(wanted, (needs,))
        if is_tegra(wanted.arch):
            return self._for_jetson(replace(wanted, releases=needs.releases), jetpack)
        anywhere = self.with_needs(wanted, needs, self.named_driver(wanted))
        if isinstance(anywhere, Excluded):
            return anywhere
        host_driver = self.host_driver(wanted)
        if host_driver is None:
            return anywhere
        return prefer_host(self.with_needs(wanted, needs, host_driver), anywhere)

    def with_needs(self, wanted: Axes, needs: Needs, driver: str | None) -> Cell | Excluded:
        """Returns the best cell that meets the packages' needs and runs under the driver."""
        in_effect = self.driver_in_effect(wanted, driver)
        planned = self._on_driver(wanted, needs, in_effect)
        if isinstance(planned, Cell) and driver and in_effect and in_effect != driver:
            note = forward.relied_on(in_effect, driver)
            return replace(planned, warnings=(*planned.warnings, note))
        return planned

    def without_pins_of(self, package: str) -> "Planner":
        """Returns a planner for which the user's files allow any release of one package."""

        def others(lines: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(line for line in lines if name_in(line) != package)

        files = self.extras.packages
        files = replace(
            files,
            requirements=others(files.requirements),
            constraints=others(files.constraints),
            overrides=others(files.overrides),
            locked=others(files.locked),
        )
        extras = replace(self.extras, packages=files)
        return Planner(self.matrix, self.base, self.offer.wheels, self.host, extras)

    def named_driver(self, wanted: Axes) -> str | None:
        """Returns the oldest driver that the matrix names for any of the image's GPUs."""
        return oldest_driver(map(self._drivers.get, wanted.image_archs))

    def host_driver(self, wanted: Axes) -> str | None:
        """Returns this host's driver, if the host has one of the GPUs and no driver is named."""
        if self.named_driver(wanted):
            return None
        for arch in wanted.image_archs:
            if self.host.drivers.get(arch):
                return self.host.drivers[arch]
        return None

    def driver_in_effect(self, wanted: Axes, driver: str | None) -> str | None:
        """Returns `driver`, or the version of the base's own libcuda where that takes its place."""
        compat = self.base.compat_driver
        return forward.driver_in_effect(compat, driver, wanted.image_archs, self.matrix.data_centre)

    def pythons(self, wanted: Axes) -> list[str]:
        """Lists the Pythons that an image could have, the preferred Python first."""
        allowed = self.stated.pythons(tuple(self.base.pythons), wanted.python)
        if self.offer.wheels is None:
            available = [python for python in allowed if numbers(python) <= newest_python()]
        else:
            available = [python for python in allowed if python in self.base.pythons]
        return available or allowed

    def _on_driver(self, wanted: Axes, needs: Needs, driver: str | None) -> Cell | Excluded:
        """Merges the needs into the wanted axes, and chooses builds or a toolkit for those."""
        request = replace(
            wanted,
            releases=needs.releases,
            cuda=_requested_cuda(wanted.cuda, needs.cuda),
            python=needs.python or wanted.python,
        )
        if not starts_with(request.cuda, needs.cuda):
            return Excluded(request, (self._cuda_conflict(wanted, needs, driver),))
        if not request.releases:
            return self._without_framework(request, needs, driver)
        chooser = self._chooser(request, driver, self.base, needs)
        candidate = choose_combined(chooser, request)
        if not isinstance(candidate, Candidate):
            return Excluded(request, tuple(candidate), self._alternative(chooser, request, needs))
        if needs.torch_build.startswith("cu"):
            candidate = _with_torch_build(candidate, needs.torch_build)
        return self._with_base_floor(request, self._cell(request, candidate, needs))

    def _cuda_conflict(self, wanted: Axes, needs: Needs, driver: str | None) -> Finding:
        """Returns the finding that the packages and the matrix name different toolkits.

        The remedy offers `auto` only if the packages' own toolkit would work.
        """
        message = f"Your packages are built for CUDA {needs.cuda}, not for {wanted.cuda}."
        remedy = f"Use builds of them for CUDA {wanted.cuda}."
        if isinstance(self._on_driver(replace(wanted, cuda=AUTO), needs, driver), Cell):
            remedy = "Set cuda to auto, or use other builds."
        return Finding("library-mismatch", message, remedy)

    def _alternative(self, chooser: Chooser, request: Axes, needs: Needs) -> Alternative | None:
        """Returns the nearest cell that works, unless the user's files would refuse its flags."""
        if len(request.releases) > 1:
            return None
        alternative = self._alternatives(chooser).find(request)
        if alternative and starts_with(alternative.axes.cuda, needs.cuda):
            return alternative
        return None

    def _without_framework(self, wanted: Axes, needs: Needs, driver: str | None) -> Cell | Excluded:
        """Returns a cell with only a Python, and a toolkit if the packages need one."""
        extras, _ = self._extras_for((), needs.names)
        if extras.extensions:
            needs = replace(needs, uses_toolkit=True, compiles="cuda")
        cuda = choose_toolkit(wanted, needs, driver, self.offer)
        if not isinstance(cuda, str):
            return Excluded(wanted, tuple(cuda))
        axes = replace(wanted, cuda=cuda, cudnn=None, python=self.pythons(wanted)[0])
        warnings = self._not_waived(needs.warnings)
        cell = Cell(axes, (), planned_driver_floor(axes, needs), extras, warnings, needs=needs)
        return self._with_base_floor(wanted, cell)

    def _select_extras(
        self, frameworks: tuple[str, ...], names: tuple[str, ...] = ()
    ) -> tuple[Extras, list[Finding]]:
        """Returns the user's additions to an image with these frameworks, and what was left out.

        `names` are the names of the packages that the files give by address alone.
        """
        extras = replace(self.extras, packages=self.extras.packages.named(names))
        return extras.for_image(frameworks, bool(self.matrix.frameworks))

    def _with_base_floor(self, wanted: Axes, cell: Cell) -> Cell | Excluded:
        """Raises the cell's driver floor to what NVIDIA_REQUIRE_CUDA demands, or excludes it.

        A base may refuse to start on a driver that would run its CUDA.
        """
        env = dict(self.matrix.env)
        if self.base.required_cuda:
            env.setdefault("NVIDIA_REQUIRE_CUDA", f"cuda>={self.base.required_cuda}")
        floor = required_floor(env)
        if not floor or (cell.driver_floor and at_least(cell.driver_floor, floor.driver)):
            return cell
        driver = self.driver_in_effect(wanted, self.named_driver(wanted))
        if driver and not at_least(driver, floor.driver):
            return Excluded(wanted, (floor.against(driver),))
        return replace(cell, driver_floor=floor.driver)

    def _chooser(self, wanted: Axes, driver: str | None, base: BaseImage, needs: Needs) -> Chooser:
        """Returns the chooser for an image's conditions. Cells share it, as it caches much."""
        extras, _ = self._extras_for(wanted.frameworks)
        compiles_cuda = needs.compiles == "cuda" or bool(extras.extensions)
        cuda_source: CudaSource = "matrix"
        if base.jetpack:
            cuda_source = "jetpack"
        elif wanted.cuda == needs.cuda:
            cuda_source = "files"
        archs, facts = wanted.image_archs, needs.wheel_facts or ()
        key = (archs, driver, base.name, base.jetpack, compiles_cuda, cuda_source, facts)
        if key not in self._choosers:
            offer = Offer(base, self.offer.wheels, facts)
            self._choosers[key] = Chooser(
                Conditions(archs, driver, offer, self.stated, compiles_cuda, cuda_source)
            )
        return self._choosers[key]

    def _for_jetson(self, wanted: Axes, jetpack: str) -> Cell | Excluded:
        """Returns the cell on the first JetPack that works, or the most telling refusal."""
        if self.offer.wheels is not None:
            message = "A Jetson image takes its Python and libraries from apt."
            return Excluded(wanted, (Finding("no-such-build", message, "Drop --wheelhouse."),))
        if not wanted.releases:
            message = "A Jetson image is built around one framework, and none is named."
            return Excluded(wanted, (Finding("no-framework", message, "Add `frameworks`."),))
        packs = jetson.fitting_jetpacks(wanted, jetpack, self.host.jetpack)
        if isinstance(packs, Finding):
            return Excluded(wanted, (packs,))
        refusals = {}
        for pack in packs:
            planned = self._on_jetpack(replace(wanted, variant=f"jp{pack.version}"), pack)
            if isinstance(planned, Cell):
                return planned
            refusals[pack] = planned
        # The most telling refusal is from a JetPack that has a wheel's Python, or needs a wheel.
        pythons: set[str] = set()
        for wheel in self.extras.wheels:
            pythons.update(wheel.pythons)
        return refusals[min(packs, key=lambda pack: (pack.python not in pythons, pack.generic))]

    def _on_jetpack(self, wanted: Axes, pack: JetPack) -> Cell | Excluded:
        """Returns the cell on one JetPack: from the user's wheel, from source, or from an index."""
        matrix, wheels = self.matrix, self.extras.wheels
        has_wheel = any(wheel.framework == wanted.framework for wheel in wheels)
        is_from_source = matrix.from_source and wanted.framework == "torch"
        uses_jetpack_cuda = has_wheel or is_from_source or not pack.generic
        base = jetson.jetson_base(pack, matrix.base, uses_jetpack_cuda)
        if uses_jetpack_cuda:
            candidate = jetson.choose_wheel_or_source(wanted, pack, wheels, matrix.from_source)
        else:
            fixed = replace(wanted, cuda=pack.cuda, python=pack.python)
            candidate = choose_combined(self._chooser(wanted, None, base, Needs()), fixed)
        if not isinstance(candidate, Candidate):
            return Excluded(wanted, tuple(candidate))
        warnings = (*candidate.warnings, *jetson.jetpack_warnings(pack))
        cell = self._cell(wanted, replace(candidate, warnings=warnings), Needs())
        if uses_jetpack_cuda:
            warnings = (*cell.warnings, *jetson.companion_warnings(cell.extras.pip))
            cell = replace(cell, warnings=warnings)
        # A Jetson's driver is part of L4T, and has no floor of its own.
        return replace(cell, axes=replace(cell.axes, l4t=pack.l4t), driver_floor=None, base=base)

    def _not_waived(self, warnings: Sequence[Finding]) -> tuple[Finding, ...]:
        """Returns the warnings, without those about JIT that the matrix allows."""
        waived = jit_waived_packages(self.matrix.waive)
        kept = []
        for warning in warnings:
            if warning.code != "ptx-jit" or warning.package not in waived:
                kept.append(warning)
        return tuple(kept)

    def _cell(self, wanted: Axes, candidate: Candidate, needs: Needs) -> Cell:
        """Turns a candidate into a cell, with the user's additions and all warnings."""
        axes = axes_of(candidate.builds, candidate.python, wanted)
        extras, skipped = self._extras_for(axes.frameworks, needs.names)
        warnings = warnings_on_arch(candidate.warnings, axes, self.matrix.drivers)
        warnings += skipped + _unused_cudnn(wanted, axes)
        warnings += needs.warnings
        return Cell(
            axes,
            candidate.builds,
            planned_driver_floor(axes, needs),
            extras,
            self._not_waived(warnings),
            wheel=candidate.wheel,
            source_edits=candidate.source_edits,
            needs=needs,
        )


def prefer_host(for_host: Cell | Excluded, anywhere: Cell) -> Cell:
    """Returns the cell for this host's driver. If there is none, `anywhere` gets a warning."""
    if isinstance(for_host, Cell):
        return for_host
    too_old = [finding for finding in for_host.reasons if finding.code == "driver-too-old"]
    return replace(anywhere, warnings=(*too_old, *anywhere.warnings))


def _requested_cuda(in_matrix: str, needed: str) -> str:
    """Returns the more exact of two CUDA versions, or the matrix's if they conflict.

    A major version that the tables lack stands for its first toolkit, such as 14.0.
    """
    cuda = needed if needed and starts_with(needed, in_matrix) else in_matrix
    if len(numbers(cuda)) == 1 and is_new_major(cuda):
        return f"{cuda}.0"
    return cuda


def _with_torch_build(candidate: Candidate, local: str) -> Candidate:
    """Returns the candidate with the local version of torch that the user's files name."""
    builds = list(candidate.builds)
    for index, build in enumerate(builds):
        if build.framework == "torch":
            builds[index] = replace(build, local=local)
    return replace(candidate, builds=tuple(builds))


def _unused_cudnn(wanted: Axes, chosen: Axes) -> list[Finding]:
    """Returns a warning if the matrix names a cuDNN, and the framework uses none."""
    if chosen.cudnn or not numbers(wanted.cudnn or ""):
        return []
    message = f"{chosen.framework} does not use cuDNN, so its images have none."
    remedy = "Add NVIDIA's cuDNN wheel to `pip` if you need it."
    return [Finding("package-skipped", message, remedy)]
