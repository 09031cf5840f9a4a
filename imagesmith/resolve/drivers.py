"""Tells a user who named no driver which drivers the planned images leave out."""

from collections.abc import Sequence

from imagesmith.compat import toolkits
from imagesmith.compat.archs import is_tegra
from imagesmith.model.versions import major, numbers, series
from imagesmith.resolve.cell import Cell


def drivers_left_out(cells: Sequence[Cell]) -> str | None:
    """Returns a notice about the driver that the newest planned CUDA needs.

    A cell does not count if its GPU has no older driver anyway.
    """
    planned = {(cell.axes.cuda, cell.axes.arch) for cell in cells if numbers(cell.axes.cuda)}
    newest_first = sorted(planned, key=lambda pair: (numbers(pair[0]), -pair[1]), reverse=True)
    for cuda, arch in newest_first:
        floor = toolkits.driver_floor(series(cuda), arch)
        if not floor or is_tegra(arch):
            continue
        first_driver = toolkits.first_driver(arch)
        if first_driver and major(first_driver) >= major(floor):
            continue
        return (
            f"CUDA {cuda} needs driver {major(floor)} or later, so a host with an older driver "
            "cannot run it. To build for such a host, pass --driver with its version."
        )
    return None
