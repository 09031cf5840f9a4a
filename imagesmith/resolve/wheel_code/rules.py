"""The rules of fit for the GPU code in wheels. The scan decides, and this finds better releases."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from packaging.version import Version

from imagesmith.compat.tables import table
from imagesmith.model.finding import Finding
from imagesmith.model.packages import component
from imagesmith.model.versions import major
from imagesmith.resolve.libraries import WITHOUT, Violation, wheel_of
from imagesmith.resolve.lockfile import LockedFile
from imagesmith.resolve.releases import Published, published
from imagesmith.resolve.session import Session
from imagesmith.resolve.uv import Resolved, Target
from imagesmith.resolve.wheel_code.better_releases import (
    ReleaseSearch,
    doubt,
    finding_of,
    unread_notes,
)
from imagesmith.resolve.wheel_code.judge import CodeFault, ImageCode, ImageSetting
from imagesmith.resolve.wheel_code.shipped import cpu_only_packages
from imagesmith.resolve.wheel_code.store import Wheel
from imagesmith.resolve.wheel_tags import best_file

_LARGE_PURE_WHEEL = 30_000_000
# NVIDIA's wheels that decide which PTX a package makes, and which of its variants it loads.
_STEER_OTHER_PACKAGES = ("cuda-nvrtc", "cuda-runtime")


@dataclass(frozen=True)
class WheelRules:
    """Holds the GPU code of an image's wheels against the image's archs and drivers."""

    session: Session
    target: Target
    setting: ImageSetting
    packages: Mapping[str, Resolved]
    is_outage: bool = False  # an index has failed, so the image's packages are not known
    # The packages that come with a framework. The tables cover those, so none is downloaded.
    covered: frozenset[str] = frozenset()
    _violations: dict[CodeFault, Violation] = field(default_factory=dict)  # each takes a search
    _listed: dict[str, Published] = field(default_factory=dict)

    def violations(self) -> Iterator[Violation]:
        """Yields each fault of the image's code, with limits that lead to better releases."""
        for fault in self._code.faults:
            if fault not in self._violations:
                self._violations[fault] = self._violation_of(fault)
            yield self._violations[fault]

    def unconfirmed(self) -> list[Finding]:
        """Returns a note that names the wheels which may have GPU code, and were not read."""
        if self.is_outage:
            return [doubt("the image's wheels could not be listed, so their code is not known")]
        return unread_notes(self.session.wheels, self._wheels_to_read)

    def needs_of_jit(self) -> list[Finding]:
        """Lists the packages that need the driver's JIT, and have no waiver for that.

        What comes with a framework is left out. The tables warn of that.
        """
        findings = []
        for fault, violation in zip(self._code.faults, self.violations(), strict=True):
            if not (fault.is_fatal or fault.is_waived or fault.package in self.covered):
                findings.append(violation.finding)
        return findings

    def missing_wheels(self, in_base: Collection[str]) -> list[str]:
        """Names the wheels of CUDA's toolkit that the image's packages need and do not declare.

        `in_base` names the base's own libraries. A framework brings those of its own CUDA.
        """
        parts = {}
        for part, row in table("libraries").items():
            if not (row.get("own_version") or row["file"] in in_base):
                parts[row["file"]] = part
        of_image = major(self.setting.cuda) if self.setting.cuda else None
        wheels = []
        for library, cuda in self._code.missing_libraries:
            cuda = cuda or of_image
            if library in parts and cuda and not (self.setting.frameworks and cuda == of_image):
                wheels.append(wheel_of(parts[library], cuda))
        return [name for name in wheels if name not in self.packages]

    def gpu_packages(self, limited: Collection[str]) -> list[Resolved]:
        """Lists the packages that the verdict rests on. Of a framework's, only the `limited`."""
        packages = []
        for name, package in self.packages.items():
            is_judged = name in self._code.wheels and name not in self.covered
            if is_judged or (name in limited and name in self._wheels):
                packages.append(package)
        return packages

    @property
    def driver_floors(self) -> dict[int, str]:
        """Returns the oldest driver that runs the wheels, by arch."""
        return self._code.driver_floors

    # The image's own wheels

    @cached_property
    def _wheels(self) -> dict[str, Wheel]:
        """Returns the wheel that the image would install of each package that may have GPU code."""
        target = self.target
        wheels = {}
        for name, package in self.packages.items():
            if package.is_source or package.is_folder:
                continue
            addresses = {file.name: address for address, file in package.files.items()}
            files = list(package.files.values())
            file = best_file(files, target.python, target.glibc, target.platform)
            if self._may_have_code(package, file):
                wheels[name] = Wheel(name, package.version, file, addresses[file.name])
        return wheels

    def _may_have_code(self, package: Resolved, wheel: LockedFile) -> bool:
        """Returns False for a known CPU package, and for a small pure-Python dependency.

        A wheel that is tagged for any platform may still hold kernels. So it counts if the user
        names it, or if it is large.
        """
        if package.name in cpu_only_packages() and package.origin in (None, "index"):
            return False
        if package.name in self.setting.named or not wheel.name.endswith("-any.whl"):
            return True
        return (wheel.size or 0) >= _LARGE_PURE_WHEEL

    @property
    def _wheels_to_read(self) -> list[Wheel]:
        """Lists the wheels that the tables do not cover."""
        return [wheel for name, wheel in self._wheels.items() if name not in self.covered]

    @cached_property
    def _code(self) -> ImageCode:
        """Reads the image's wheels as far as that is allowed, and returns those for the GPU."""
        store = self.session.wheels
        store.read(self._wheels_to_read)
        if not any(map(store.known, self._wheels_to_read)):
            return ImageCode(self.setting, {})
        return store.code_of(self.setting, self._wheels.values())

    def _code_with(self, wheel: Wheel) -> ImageCode:
        """Returns the code of the image with another release of one package.

        Any package may use a library of NVIDIA's. Any other package is judged with little else.
        """
        wheels = [wheel]
        for name, other in self._wheels.items():
            matters = component(wheel.name) or component(name) in _STEER_OTHER_PACKAGES
            if matters and name != wheel.name:
                wheels.append(other)
        return self.session.wheels.code_of(self.setting, wheels)

    # Other releases

    def _violation_of(self, fault: CodeFault) -> Violation:
        """Returns the violation for one fault, with a doubt if better releases were not read."""
        version = self.packages[fault.package].version
        if fault.is_waived:
            return Violation(fault.package, finding_of(fault, version, ""), is_fatal=False)
        name = fault.cause
        current = Version(self.packages[name].version)
        wheels = self._published(name).wheels
        older = [wheel for wheel in reversed(wheels) if Version(wheel.version) < current]
        newer = [wheel for wheel in wheels if Version(wheel.version) > current]
        search = ReleaseSearch(self.session.wheels, self._code, fault, self._code_with)
        better = search.among(older, newer)

        limits = []
        for wheel in better.releases or better.unread[:1]:
            operator = "<=" if Version(wheel.version) < current else ">="
            limits.append(f"{name}{operator}{wheel.version}")
        if fault.is_fatal and component(name) and not limits:
            # What asks for the library may have a release for another CUDA.
            limits.append(f"{name}{WITHOUT}")
        advice = search.advice(better, lambda wheel: wheel.version) or self._no_release(name)
        finding = finding_of(fault, version, advice, self._published(fault.package).has_source)
        return Violation(
            name,
            finding,
            fault.is_fatal,
            limits=tuple(limits),
            version=self.packages[name].version,
            doubt=better.doubt,
        )

    def _published(self, name: str) -> Published:
        """Lists a package's releases. None may replace a file, or a build for one torch."""
        package = self.packages[name]
        if _has_fixed_source(package):
            return Published()
        if name not in self._listed:
            self._listed[name] = published(name, self.target, self.session.network)
        return self._listed[name]

    def _no_release(self, name: str) -> str:
        """Says that no other release of a package can be had that runs on the GPUs."""
        if _has_fixed_source(self.packages[name]):
            return f"Use another build of {name}."
        setting = self.setting
        return f"No release of {name} for Python {setting.python} runs natively on {setting.gpus}."


def _has_fixed_source(package: Resolved) -> bool:
    """Returns True if a package is one file, or a special build such as 0.26.0+cu126."""
    is_special_build = bool(package.torch_index) or "+" in package.version
    return is_special_build or package.origin not in (None, "index")
