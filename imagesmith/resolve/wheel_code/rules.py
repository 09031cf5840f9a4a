"""The rules of fit for the GPU code in wheels. The scan decides, and this finds better releases."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from packaging.version import Version

from imagesmith._util.text import some
from imagesmith.compat.tables import table
from imagesmith.model.finding import Finding
from imagesmith.model.packages import JIT_WAIVER, PACKAGE_WAIVER, component
from imagesmith.model.versions import major
from imagesmith.resolve.libraries import WITHOUT, Violation, wheel_of
from imagesmith.resolve.lockfile import LockedFile
from imagesmith.resolve.releases import Published, published
from imagesmith.resolve.session import Session
from imagesmith.resolve.uv import Resolved, Target
from imagesmith.resolve.wheel_code.bisection import Nearest, Outcome, nearest_fitting
from imagesmith.resolve.wheel_code.judge import CodeFault, ImageCode, ImageSetting
from imagesmith.resolve.wheel_code.shipped import cpu_only_packages
from imagesmith.resolve.wheel_code.store import Wheel
from imagesmith.resolve.wheel_tags import best_file

_LARGE_PURE_WHEEL = 30_000_000
# NVIDIA's wheels that decide which PTX a package makes, and which of its variants it loads.
_STEER_OTHER_PACKAGES = ("cuda-nvrtc", "cuda-runtime")
_READ_THEM = "`imagesmith lock` downloads and reads such wheels."


@dataclass(frozen=True)
class _Better:
    """Where the search for another release of a package has ended."""

    releases: Sequence[Wheel]  # the nearest newer and the nearest older release that do better
    unread: Sequence[Wheel]  # releases that may do better and lie nearer, the nearest first
    needs_jit: bool  # the releases run only through the driver's JIT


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
            return [_doubt("the image's wheels could not be listed, so their code is not known")]
        store = self.session.wheels
        unread = [wheel for wheel in self._wheels_to_read if store.known(wheel) is None]
        if not unread:
            return []
        names = some(f"{wheel.name} {wheel.version}" for wheel in unread)
        doubt = _doubt(f"any GPU code in {names} has not been read")
        return [replace(doubt, subject=" ".join(wheel.file.name for wheel in unread))]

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
        if fault.is_waived:
            return Violation(fault.package, self._finding(fault, ""), is_fatal=False)
        name = fault.cause
        better = self._better_releases(fault)
        current = Version(self.packages[name].version)
        limits = []
        for wheel in better.releases or better.unread[:1]:
            operator = "<=" if Version(wheel.version) < current else ">="
            limits.append(f"{name}{operator}{wheel.version}")
        if fault.is_fatal and component(name) and not limits:
            limits.append(
                f"{name}{WITHOUT}"
            )  # what asks for it may have a release for another CUDA
        doubt = None
        if better.releases and better.unread:
            versions = some(wheel.version for wheel in better.unread)
            doubt = _doubt(f"{name} {versions} may fit too, and has not been read")
        finding = self._finding(fault, self._advice(fault, better))
        return Violation(
            name,
            finding,
            fault.is_fatal,
            limits=tuple(limits),
            version=self.packages[name].version,
            doubt=doubt,
        )

    def _better_releases(self, fault: CodeFault) -> _Better:
        """Searches for native releases. For a fatal fault, a release that needs JIT comes next."""
        native = self._search(fault, accepts_jit=False)
        if native.releases or native.unread or not fault.is_fatal:
            return native
        return self._search(fault, accepts_jit=True)

    def _search(self, fault: CodeFault, accepts_jit: bool) -> _Better:
        """Searches both ways from the current release, and first on the likelier side."""
        current = Version(self.packages[fault.cause].version)
        wheels = self._published(fault.cause).wheels
        older = [wheel for wheel in reversed(wheels) if Version(wheel.version) < current]
        newer = [wheel for wheel in wheels if Version(wheel.version) > current]

        def search_side(is_newer: bool, reads: bool) -> Nearest[Wheel]:
            judge = partial(self._outcome, fault, accepts_jit, is_newer)
            read = (lambda wheel: self.session.wheels.read([wheel])) if reads else None
            return nearest_fitting(newer if is_newer else older, judge, read)

        likely = search_side(is_newer=fault.is_too_old, reads=True)
        other = search_side(is_newer=not fault.is_too_old, reads=likely.release is None)
        releases = [side.release for side in (likely, other) if side.release]
        releases.sort(key=lambda wheel: Version(wheel.version), reverse=True)
        return _Better(releases, likely.unread, accepts_jit)

    def _outcome(
        self, fault: CodeFault, accepts_jit: bool, is_newer: bool, wheel: Wheel
    ) -> Outcome | None:
        """Judges the image with `wheel` in place of the current release. None if it is unread."""
        if self.session.wheels.known(wheel) is None:
            return None
        changed = self._code_with(wheel)
        faults = []
        for other in changed.faults:
            is_accepted = other.is_waived or (accepts_jit and not other.is_fatal)
            if other.cause == wheel.name and not is_accepted:
                faults.append(other)
        # A release that has no GPU code yet, or lacks functions that others call, is too old.
        is_unusable = not changed.uses_gpu(fault.package)
        if component(wheel.name):
            is_unusable |= changed.undefined_functions > self._code.undefined_functions
        if not (faults or is_unusable):
            return "fits"
        is_too_old = is_unusable or all(other.is_too_old for other in faults)
        return "further" if is_too_old == is_newer else "nearer"

    def _published(self, name: str) -> Published:
        """Lists a package's releases. None may replace a file, or a build for one torch."""
        package = self.packages[name]
        if _has_fixed_source(package):
            return Published()
        if name not in self._listed:
            self._listed[name] = published(name, self.target, self.session.network)
        return self._listed[name]

    # Wording

    def _finding(self, fault: CodeFault, advice: str) -> Finding:
        """Returns the finding for a fault. The remedy is `advice`, and then the ways around it."""
        package = self.packages[fault.package]
        message = f"{fault.file_name} in {package.name} {package.version} {fault.why}."
        remedies = [advice] if advice else []
        if fault.code == "driver-too-old":
            remedies.append("A newer driver would run this one.")
        elif not fault.is_waived and self._published(fault.package).has_source:
            remedies.append("You can build it from source, under `extensions`.")
        if not fault.is_fatal:
            remedies.append(f"To accept the JIT, add the waiver {JIT_WAIVER}{package.name}.")
        elif not component(package.name):
            remedies.append(f"If you do not use it, add the waiver {PACKAGE_WAIVER}{package.name}.")
        remedy = " ".join(remedies)
        return Finding(
            fault.code, message, remedy, subject=f"sm_{fault.arch}", package=package.name
        )

    def _advice(self, fault: CodeFault, better: _Better) -> str:
        """Names the nearest releases that work, or says that there are none."""
        name = fault.cause
        gpus = " and ".join(f"sm_{arch}" for arch in self.setting.drivers)
        if better.releases:
            versions = " or ".join(wheel.version for wheel in better.releases)
            how = "through the JIT" if better.needs_jit else "natively"
            return f"Use {name} {versions}, the nearest release that runs {how} on {gpus}."
        if better.unread:
            return f"Whether another release of {name} fits is unconfirmed. {_READ_THEM}"
        if _has_fixed_source(self.packages[name]):
            return f"Use another build of {name}."
        python = self.setting.python
        return f"No release of {name} for Python {python} runs natively on {gpus}."


def _has_fixed_source(package: Resolved) -> bool:
    """Returns True if a package is one file, or a special build such as 0.26.0+cu126."""
    is_special_build = bool(package.torch_index) or "+" in package.version
    return is_special_build or package.origin not in (None, "index")


def _doubt(text: str) -> Finding:
    """Returns the note that something is unconfirmed, because wheels were not downloaded."""
    return Finding("unknown", f"Unconfirmed: {text}.", _READ_THEM, severity="note")
