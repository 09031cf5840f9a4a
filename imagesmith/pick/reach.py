"""Describes, as data, the hosts that a certificate holds on. Pure.

This module has no rule of its own. It asks the rules of fit at each driver where the answer can
change, so that the report's page can look a host up and needs no rule either.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from imagesmith.compat.forward import data_centre_models
from imagesmith.compat.jetpack import jetpacks
from imagesmith.compat.toolkits import first_driver
from imagesmith.model.contents import Contents
from imagesmith.model.versions import major, numbers
from imagesmith.pick.rules import (
    Need,
    against_driver,
    against_platform,
    is_by_forward_compatibility,
    oldest_proven_driver,
)
from imagesmith.store.entry import Entry

Driver = tuple[int, ...]  # the three numbers of a version


class DriverRange(NamedTuple):
    """The drivers from `oldest` up to, but not including, `before`."""

    oldest: Driver
    before: Driver | None  # None if every later driver is included


@dataclass(frozen=True)
class Reach:
    """The hosts on which a certificate holds in one way: on their driver, or on the image's."""

    arch: int
    platform: str
    by_forward_compatibility: bool
    drivers: tuple[DriverRange, ...]  # for a GPU whose name is not that of a data-centre model
    data_centre_drivers: tuple[DriverRange, ...]
    wrong_jetpacks: tuple[str, ...]  # the releases of JetPack that the image does not run on


class Reaches:
    """Works out the reach of many certificates. Those that ask the same of a host share one."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], tuple[Reach, ...]] = {}

    def of(self, entry: Entry) -> tuple[Reach, ...]:
        """Returns the hosts whose driver, processor and JetPack suit the entry's image."""
        demands = (
            entry.arch,
            entry.platform,
            oldest_proven_driver(entry),
            entry.compat_driver,
            entry.contents.l4t,
            entry.driver,
        )
        if demands not in self._known:
            self._known[demands] = _work_out(entry)
        return self._known[demands]


def _work_out(entry: Entry) -> tuple[Reach, ...]:
    """Returns the reach on the host's own driver, and that by forward compatibility if any."""
    data_centre_model = data_centre_models()[0]
    wrong_jetpacks = _wrong_jetpacks(entry)
    reaches = []
    for is_forward in (False, True):
        drivers = _driver_ranges(entry, "", is_forward)
        data_centre_drivers = _driver_ranges(entry, data_centre_model, is_forward)
        if drivers or data_centre_drivers:
            reach = Reach(
                entry.arch, entry.platform, is_forward, drivers, data_centre_drivers, wrong_jetpacks
            )
            reaches.append(reach)
    return tuple(reaches)


def _driver_ranges(entry: Entry, model: str, is_forward: bool) -> tuple[DriverRange, ...]:
    """Returns the drivers with which the image fits this model of GPU in the given way."""

    def fits(step: DriverRange) -> bool:
        """Returns True if the image fits in that way with the oldest driver of the step."""
        driver = ".".join(map(str, step.oldest))
        need = Need((entry.arch,), entry.platform, driver, models=(model,))
        if against_driver(entry, need):
            return False
        return is_by_forward_compatibility(entry, need) == is_forward

    ranges = []
    for is_fit, group in groupby(_driver_steps(entry), fits):
        steps = list(group)
        if is_fit:
            ranges.append(DriverRange(steps[0].oldest, steps[-1].before))
    return tuple(ranges)


def _driver_steps(entry: Entry) -> list[DriverRange]:
    """Divides all drivers into ranges, inside each of which the rules give one answer."""
    versions = ["0", oldest_proven_driver(entry) or "", first_driver(entry.arch) or ""]
    if entry.compat_driver:
        versions.append(str(major(entry.compat_driver.version)))
        for branch in entry.compat_driver.branches:
            versions += [str(branch), str(branch + 1)]
    starts = sorted({(*numbers(version), 0, 0, 0)[:3] for version in versions})
    ends = [*starts[1:], None]
    return [DriverRange(start, end) for start, end in zip(starts, ends, strict=True)]


def _wrong_jetpacks(entry: Entry) -> tuple[str, ...]:
    """Returns the versions of JetPack on which the image does not run."""
    versions = []
    for jetpack in jetpacks():
        need = Need((entry.arch,), entry.platform, contents=Contents(l4t=jetpack.l4t))
        if against_platform(entry, need):
            versions.append(jetpack.version)
    return tuple(versions)
