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
    """Returns the Python of the project's environment or of the base. Else conda-forge has one."""
    if cell.conda and cell.conda.python:
        return cell.conda.python
    python = base.pythons.get(cell.axes.python)
    if python is None or offline or python.has_headers:
        return python
    needs_headers = cell.needs_compiler or cell.compiles_cuda or cell.needs.compiles == "c"
    return None if needs_headers else python


def python_with_pip(base: BaseImage) -> BasePython | None:
    """Returns a Python of the base that can install uv. Without one, conda-forge supplies uv."""
    for python in base.pythons.values():
        if python.has_pip and numbers(python.version) >= (3, 8):
            return python
    return None


def is_cuda_library(package: str, file_names: Iterable[str]) -> bool:
    """Returns True for those of NVIDIA's wheels that are the same for every Python."""
    if package == "cuda-toolkit":
        return True
    return bool(component(package)) and all("py3-none-manylinux" in name for name in file_names)


def locked_cuda(packages: Iterable[Package | Resolved], near: str | None) -> str | None:
    """Returns the toolkit of the CUDA runtime among the packages, or None if there is no runtime.

    Of several runtimes, it takes the runtime with the same major version as `near`.
    """
    toolkits = [series(p.version) for p in packages if component(p.name) == "cuda-runtime"]
    for cuda in toolkits:
        if numbers(cuda)[:1] == numbers(near or "")[:1]:
            return cuda
    return toolkits[0] if toolkits else None


def locked_cudnn(packages: Iterable[Package | Resolved]) -> str | None:
    """Returns the version of the cuDNN wheel among the packages, or None if there is none."""
    for package in packages:
        if component(package.name) == "cudnn":
            return package.version
    return None


def base_has(package: Package, cell: Cell, base: BaseImage, with_headers: bool) -> bool:
    """Returns True if the base's own CUDA has this library, so that the wheel is not needed."""
    if base.cuda is None or base.cuda != cell.axes.cuda:
        return False
    suffix = re.search(r"-cu(\d+)$", package.name)
    if suffix and int(suffix[1]) != major(base.cuda):
        return False
    name = component(package.name)
    row = table("libraries").get(name or "")
    if not row or row["file"] not in base.libraries:
        return False
    if name == "cuda-runtime" and any(recipe.needs_cuda_headers for recipe, _ in cell.recipes):
        return base.has_cuda_headers
    if with_headers and (name == "cudnn" or not base.has_cuda_headers):
        return False  # the wheel has the headers too
    if row.get("own_version"):
        in_base = base.libraries[row["file"]]
        wanted = series(package.version)
        return "." in in_base and major(in_base) == major(wanted) and at_least(in_base, wanted)
    return True
