"""Where a cell's Python, installer and CUDA libraries come from."""

import re
from collections.abc import Iterable

from imagesmith.compat.tables import table
from imagesmith.lock.lockfile import Package
from imagesmith.model.versions import at_least, major, numbers, series
from imagesmith.plan.base_image import BaseImage, BasePython
from imagesmith.plan.cell import Cell


def base_python(cell: Cell, base: BaseImage, offline: bool) -> BasePython | None:
    """The base's own Python, if it serves. Otherwise conda-forge supplies one."""
    python = base.pythons.get(cell.axes.python)
    if python and (
        offline or python.has_headers or not (cell.needs_compiler or cell.extras.extensions)
    ):
        return python
    return None


def python_with_pip(base: BaseImage) -> BasePython | None:
    """A Python of the base that can fetch uv. Otherwise conda-forge supplies both."""
    able = (p for p in base.pythons.values() if p.has_pip and numbers(p.version) >= (3, 8))
    return next(able, None)


def component(package: str) -> str | None:
    """'nvidia-cublas-cu12' gives 'cublas'."""
    found = re.fullmatch(r"nvidia-(.+?)(-cu\d+)?", package)
    return found[1] if found else None


def is_cuda_library(package: str, file_names: Iterable[str]) -> bool:
    """NVIDIA's wheels that are the same for every Python."""
    if package == "cuda-toolkit":
        return True
    return bool(component(package)) and all("py3-none-manylinux" in name for name in file_names)


def locked_cuda(packages: Iterable[Package]) -> str | None:
    """The toolkit that a set of wheels belongs to. Old torch wheels bundle theirs."""
    runtimes = (p.version for p in packages if component(p.name) == "cuda-runtime")
    return next(map(series, runtimes), None)


def base_has(package: Package, cell: Cell, base: BaseImage) -> bool:
    """Whether the base's own CUDA makes this wheel needless."""
    name = component(package.name)
    row = table("libraries").get(name or "")
    if base.cuda != cell.axes.cuda or not row or row["file"] not in base.libraries:
        return False
    if name == "cuda-runtime" and any(recipe.needs_cuda_headers for recipe, _ in cell.recipes):
        return base.has_cuda_headers
    if (cell.needs_nvcc or cell.extras.extensions) and (
        name == "cudnn" or not base.has_cuda_headers
    ):
        return False  # the wheel has the headers too
    if row.get("own_version"):
        own = base.libraries[row["file"]]
        wanted = series(package.version)
        return "." in own and major(own) == major(wanted) and at_least(own, wanted)
    return True
