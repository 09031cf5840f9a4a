"""Works out which drivers the planned images need, and which they leave out."""

from collections.abc import Mapping, Sequence

from imagesmith.compat import toolkits
from imagesmith.compat.archs import is_tegra
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major, numbers, series
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.needs import Needs


def planned_driver_floor(axes: Axes, needs: Needs) -> str | None:
    """Returns the oldest driver for the image's CUDA, and for the code that its libraries bring."""
    cuda = axes.cuda
    if needs.newest_cuda and (needs.newest_cuda,) > numbers(cuda)[:1]:
        cuda = f"{needs.newest_cuda}.0"
    floors = [dict(needs.driver_floors or ()).get(axes.arch)]
    if cuda:
        floors.append(toolkits.driver_floor_of(axes.frameworks, cuda, axes.arch))
    return max(filter(None, floors), key=numbers, default=None)


def warnings_on_arch(
    warnings: Sequence[Finding], axes: Axes, drivers: Mapping[int, str]
) -> list[Finding]:
    """Returns the warnings of an image that concern one of its archs.

    An image for several GPUs is planned for the oldest of their `drivers`. That this driver cannot
    compile PTX is no concern of a GPU that has a newer one.
    """
    if drivers.keys().isdisjoint(axes.archs):
        return list(warnings)
    own_driver = drivers.get(axes.arch)
    if own_driver and toolkits.predates_ptx(own_driver, axes.cuda):
        return list(warnings)
    return [warning for warning in warnings if warning.code != "minor-version-compatibility"]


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
