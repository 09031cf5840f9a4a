"""Refreshes the facts about much-used wheels that ship in imagesmith/resolve/wheel_code/data.

    python -m tools.read_wheels [--again] [PACKAGE...]

It downloads only the wheels that the data lacks, and deletes each once it is read. After a change
to the scan's readers, pass --again to read all of them anew. read_wheels.toml lists the packages.
"""

import argparse
import tomllib
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from imagesmith._util.network import Network
from imagesmith.model.progress import Progress
from imagesmith.resolve.listing import listed_files
from imagesmith.resolve.releases import published
from imagesmith.resolve.uv import Target
from imagesmith.resolve.wheel_code import shipped
from imagesmith.resolve.wheel_code.facts import Facts
from imagesmith.resolve.wheel_code.judge import ImageCode, ImageSetting
from imagesmith.resolve.wheel_code.store import Wheel, WheelStore

_PYTHONS = ("3.12", "3.11", "3.13", "3.10")  # the first that has a wheel stands for a release
_GLIBC = "2.39"
_ARCHS = (60, 70, 75, 80, 90, 100, 120)
_DRIVERS = ("535", "580")
_SIZE_TOLERANCE = 0.1


class _Printer(Progress):
    """Prints the name of each wheel as it is read."""

    def detail(self, task: str, text: str) -> None:
        print(text, flush=True)


class Reader:
    """Reads the x86-64 wheels of the default index."""

    def __init__(self) -> None:
        self._network = Network.from_host()
        self._store = WheelStore(self._network, _Printer(), may_download=True)

    def refresh(self, package: str, since: str, newest: int | None) -> None:
        """Writes a package's file, with its releases from `since` on.

        With `newest`, it takes that many of the newest releases, the oldest release, and enough
        releases between those to show exactly where a verdict changes.
        """
        wheels = [w for w in self._releases(package) if Version(w.version) >= Version(since)]
        for wheel in wheels[:newest]:
            self._facts(wheel)
        if newest and newest < len(wheels):
            self._find_changes(wheels[newest - 1 :])
        releases = []
        for wheel in wheels:
            facts = self._store.known(wheel)
            if facts is not None:
                releases.append((self._hashes_of_same_build(wheel), facts))
        shipped.write_package(package, releases)

    def is_for_cpu(self, package: str) -> bool:
        """Returns True if the newest wheel of a package makes no use of a GPU."""
        return not self._facts(self._releases(package)[0])

    def _releases(self, package: str) -> list[Wheel]:
        """Returns one wheel of each final release, the newest first."""
        by_version: dict[str, Wheel] = {}
        for python in _PYTHONS:
            for wheel in published(package, Target(python, _GLIBC), self._network).wheels:
                by_version.setdefault(wheel.version, wheel)
        return sorted(by_version.values(), key=lambda wheel: Version(wheel.version), reverse=True)

    def _facts(self, wheel: Wheel) -> Facts:
        """Returns a wheel's facts. If the wheel has to be downloaded, it is deleted afterwards."""
        self._store.read([wheel])
        self._store.discard_downloads(kept_hashes=())
        return self._store.known(wheel) or {}

    def _find_changes(self, wheels: Sequence[Wheel]) -> None:
        """Reads the first and the last wheel, and bisects the rest if their verdicts differ."""
        is_alike = self._verdicts(wheels[0]) == self._verdicts(wheels[-1])
        if len(wheels) > 2 and not is_alike:
            middle = len(wheels) // 2
            self._find_changes(wheels[: middle + 1])
            self._find_changes(wheels[middle:])

    def _verdicts(self, wheel: Wheel) -> list[tuple[str, int, bool]]:
        """Lists the drivers and archs on which a wheel is at fault, and whether that is fatal."""
        verdicts = []
        for driver in _DRIVERS:
            setting = ImageSetting(dict.fromkeys(_ARCHS, driver), "linux/amd64", _PYTHONS[0])
            for fault in ImageCode(setting, {wheel.name: self._facts(wheel)}).faults:
                verdicts.append((driver, fault.arch, fault.is_fatal))
        return verdicts

    def _hashes_of_same_build(self, wheel: Wheel) -> list[str]:
        """Lists the hashes of a wheel, and of the release's wheels for other Pythons.

        A wheel for the same platform, and of nearly the same size, is taken to have the same code.
        """
        platform = wheel.file.name.rpartition("-")[2]
        size = wheel.file.size or 0
        hashes = {wheel.file.sha256}
        for file in listed_files(wheel.name, self._network.index, False, self._network):
            if not (file.sha256 and file.size and file.name.endswith(f"-{platform}")):
                continue
            is_same_release = parse_wheel_filename(file.name)[1] == Version(wheel.version)
            if is_same_release and abs(file.size - size) <= size * _SIZE_TOLERANCE:
                hashes.add(file.sha256)
        return sorted(hashes)


def main() -> None:
    """Refreshes the packages that the command line names, or else all the data."""
    parser = argparse.ArgumentParser(description="Refresh the shipped facts about wheels.")
    parser.add_argument("packages", nargs="*", metavar="PACKAGE")
    parser.add_argument("--again", action="store_true", help="read the shipped wheels anew")
    options = parser.parse_args()
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    reader = Reader()
    for package in options.packages or listed["gpu"]:
        if options.again:
            shipped.path_of(package).unlink(missing_ok=True)
        row = listed["gpu"][package]
        reader.refresh(package, row["since"], row.get("newest"))
    if not options.packages:
        for_cpu = sorted(filter(reader.is_for_cpu, listed["cpu"]))
        shipped.CPU_ONLY.write_text("".join(f"{package}\n" for package in for_cpu))


if __name__ == "__main__":
    main()
