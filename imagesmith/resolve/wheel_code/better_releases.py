"""Finds the releases of a package that do not have a fault, and words the advice.

It serves wheels and conda packages alike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from imagesmith._util.text import some
from imagesmith.model.finding import Finding
from imagesmith.model.packages import JIT_WAIVER, PACKAGE_WAIVER, component
from imagesmith.resolve.wheel_code.bisection import Nearest, Outcome, nearest_fitting
from imagesmith.resolve.wheel_code.judge import CodeFault, ImageCode
from imagesmith.resolve.wheel_code.store import Wheel, WheelStore

_READ_THEM = "`imagesmith lock` downloads and reads such packages."


@dataclass(frozen=True)
class Better:
    """Where the search for another release of a package has ended."""

    newer: Wheel | None = None  # the nearest newer release that does better
    older: Wheel | None = None
    unread: Sequence[Wheel] = ()  # releases that may do better and lie nearer, the nearest first
    needs_jit: bool = False  # the releases run only through the driver's JIT

    @property
    def releases(self) -> list[Wheel]:
        """Lists the releases that are known to do better, the newest first."""
        return [release for release in (self.newer, self.older) if release]

    @property
    def doubt(self) -> Finding | None:
        """Returns a note if an unread release lies nearer than those that were found."""
        if not (self.releases and self.unread):
            return None
        versions = some(release.version for release in self.unread)
        return doubt(f"{self.unread[0].name} {versions} may fit too, and has not been read")


@dataclass(frozen=True)
class ReleaseSearch:
    """Searches for releases that mend one fault of an image."""

    store: WheelStore
    code: ImageCode  # of the image as it is
    fault: CodeFault
    code_with: Callable[[Wheel], ImageCode]  # of the image with another release in place

    def among(self, older: Sequence[Wheel], newer: Sequence[Wheel]) -> Better:
        """Searches for native releases. For a fatal fault, a release that needs JIT comes next.

        Both lists start with the release that is nearest to the current release.
        """
        native = self._search(older, newer, accepts_jit=False)
        if native.releases or native.unread or not self.fault.is_fatal:
            return native
        return self._search(older, newer, accepts_jit=True)

    def advice(self, better: Better, label: Callable[[Wheel], str]) -> str | None:
        """Names the nearest releases that work, each by its `label`. None if there are none."""
        name = self.fault.cause
        if better.releases:
            versions = " or ".join(map(label, better.releases))
            how = "through the JIT" if better.needs_jit else "natively"
            gpus = self.code.setting.gpus
            return f"Use {name} {versions}, the nearest release that runs {how} on {gpus}."
        if better.unread:
            return f"Whether another release of {name} fits is unconfirmed. {_READ_THEM}"
        return None

    def _search(self, older: Sequence[Wheel], newer: Sequence[Wheel], accepts_jit: bool) -> Better:
        """Searches both ways from the current release, and first on the likelier side."""

        def search_side(is_newer: bool, reads: bool) -> Nearest[Wheel]:
            judge = partial(self._outcome, accepts_jit, is_newer)
            read = (lambda wheel: self.store.read([wheel])) if reads else None
            return nearest_fitting(newer if is_newer else older, judge, read)

        is_too_old = self.fault.is_too_old
        likely = search_side(is_newer=is_too_old, reads=True)
        other = search_side(is_newer=not is_too_old, reads=likely.release is None)
        if is_too_old:
            return Better(likely.release, other.release, likely.unread, accepts_jit)
        return Better(other.release, likely.release, likely.unread, accepts_jit)

    def _outcome(self, accepts_jit: bool, is_newer: bool, wheel: Wheel) -> Outcome | None:
        """Judges the image with `wheel` in place of the current release. None if it is unread."""
        if self.store.known(wheel) is None:
            return None
        changed = self.code_with(wheel)
        faults = []
        for other in changed.faults:
            is_accepted = other.is_waived or (accepts_jit and not other.is_fatal)
            if other.cause == wheel.name and not is_accepted:
                faults.append(other)
        # A release that has no GPU code yet, or lacks functions that others call, is too old.
        is_unusable = not changed.uses_gpu(self.fault.package)
        if component(wheel.name):
            is_unusable |= changed.undefined_functions > self.code.undefined_functions
        if not (faults or is_unusable):
            return "fits"
        is_too_old = is_unusable or all(other.is_too_old for other in faults)
        return "further" if is_too_old == is_newer else "nearer"


def finding_of(fault: CodeFault, version: str, advice: str, has_source: bool = False) -> Finding:
    """Returns the finding for a fault. The remedy is `advice`, and then the ways around it."""
    message = f"{fault.file_name} in {fault.package} {version} {fault.why}."
    remedies = [advice] if advice else []
    if fault.code == "driver-too-old":
        remedies.append("A newer driver would run this one.")
    elif has_source:
        remedies.append("You can build it from source, under `extensions`.")
    if not fault.is_fatal:
        waiver = f"{JIT_WAIVER}{fault.name_in_scan}"
        remedies.append(
            f"To accept the JIT in each new container, add `waive: [{waiver}]` to the matrix, or "
            f"build with --waive {waiver}."
        )
    elif not component(fault.package):
        waiver = f"{PACKAGE_WAIVER}{fault.name_in_scan}"
        remedies.append(f"If you do not use it, add the waiver {waiver}.")
    remedy = " ".join(remedies)
    return Finding(fault.code, message, remedy, subject=f"sm_{fault.arch}", package=fault.package)


def unread_notes(store: WheelStore, wheels: Sequence[Wheel]) -> list[Finding]:
    """Returns a note that names those of the wheels that were not read, if there are any."""
    unread = [wheel for wheel in wheels if store.known(wheel) is None]
    if not unread:
        return []
    names = some(f"{wheel.name} {wheel.version}" for wheel in unread)
    note = doubt(f"any GPU code in {names} has not been read")
    return [replace(note, subject=" ".join(wheel.file.name for wheel in unread))]


def doubt(text: str) -> Finding:
    """Returns the note that something is unconfirmed, because packages were not downloaded."""
    return Finding("unknown", f"Unconfirmed: {text}.", _READ_THEM, severity="note")
