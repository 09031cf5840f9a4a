"""Tells a user who named no driver which drivers the planned images leave out."""

from collections.abc import Sequence

from imagesmith.compat import toolkits
from imagesmith.compat.archs import is_tegra
from imagesmith.model.versions import major, numbers, series
from imagesmith.resolve.cell import Cell


def drivers_left_out(cells: Sequence[Cell]) -> str | None:
    """Returns a notice about the newest CUDA. None if its GPU has no older driver anyway."""
    planned = {(c.axes.cuda, c.axes.arch) for c in cells if numbers(c.axes.cuda)}
    for cuda, arch in sorted(planned, key=lambda each: (numbers(each[0]), -each[1]), reverse=True):
        floor, first = toolkits.driver_floor(series(cuda), arch), toolkits.first_driver(arch)
        if not floor or is_tegra(arch) or (first and major(first) >= major(floor)):
            continue
        return (
            f"CUDA {cuda} needs driver {major(floor)} or later, so a host with an older driver "
            "cannot run it. To build for such a host, pass --driver with its version."
        )
    return None
