"""Where a cell's Python, installer and CUDA libraries come from."""

import re
from collections.abc import Iterable

from imagesmith.compat.tables import table
from imagesmith.model.packages import component
from imagesmith.model.versions import at_least, major, numbers, series
from imagesmith.plan.base_image import BaseImage, BasePython
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.lockfile import Package
from imagesmith.resolve.uv import Resolved


def base_python(cell: Cell, base: BaseImage, offline: bool) -> BasePython | None:
    """The base's own Python, if it serves. Otherwise conda-forge supplies one."""
    python = base.pythons.get(cell.axes.python)
    if python and (
        offline
        or python.has_headers
        or not (cell.needs_compiler or cell.compiles_cuda or cell.needs.compiles == "c")
    ):
        return python
    return None


def python_with_pip(base: BaseImage) -> BasePython | None:
    """A Python of the base that can fetch uv. Otherwise conda-forge supplies both."""
    able = (p for p in base.pythons.values() if p.has_pip and numbers(p.version) >= (3, 8))
    return next(able, None)


def is_cuda_library(package: str, file_names: Iterable[str]) -> bool:
    """NVIDIA's wheels that are the same for every Python."""
    if package == "cuda-toolkit":
        return True
    return bool(component(package)) and all("py3-none-manylinux" in name for name in file_names)


def locked_cuda(packages: Iterable[Package | Resolved], near: str | None) -> str | None:
    """Returns the toolkit of a set of wheels, or of two the one `near` that. Old torch has none."""
    runtimes = [series(p.version) for p in packages if component(p.name) == "cuda-runtime"]
    return min(runtimes, key=lambda cuda: numbers(cuda)[:1] != numbers(near or ""), default=None)


def base_has(package: Package, cell: Cell, base: BaseImage, with_headers: bool) -> bool:
    """Whether the base's own CUDA makes this wheel needless."""
    if not package.name.endswith(f"-cu{base.cuda and major(base.cuda)}") and re.search(
        r"-cu\d+$", package.name
    ):
        return False
    name = component(package.name)
    row = table("libraries").get(name or "")
    if base.cuda != cell.axes.cuda or not row or row["file"] not in base.libraries:
        return False
    if name == "cuda-runtime" and any(recipe.needs_cuda_headers for recipe, _ in cell.recipes):
        return base.has_cuda_headers
    if with_headers and (name == "cudnn" or not base.has_cuda_headers):
        return False  # the wheel has the headers too
    if row.get("own_version"):
        own = base.libraries[row["file"]]
        wanted = series(package.version)
        return "." in own and major(own) == major(wanted) and at_least(own, wanted)
    return True
