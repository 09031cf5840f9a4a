"""Finds the oldest driver that runs a binary. Pure."""

import re
from collections.abc import Iterator
from posixpath import dirname

from imagesmith.compat import forward, toolkits
from imagesmith.compat.tables import table
from imagesmith.model.arch import split_target
from imagesmith.model.driver_floor import CompatDriver, DriverFloor
from imagesmith.model.versions import numbers
from imagesmith.scan.binary import Binary
from imagesmith.scan.inventory import File, Inventory

# These libraries have CUDA's major version as their own.
_RUNTIME = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc)(?:-\w+)?\.so\.(\d+)(\.\d+)?")


def is_concatenated(file: File) -> bool:
    """Returns True if a file was built with `nvcc --concat`, which only new drivers can read."""
    return any(entry.grouped for entry in file.binary.entries)


def floor_of_file(file: File, arch: int) -> DriverFloor | None:
    """Returns the oldest driver that runs a file on an arch, or None if nothing shows that."""
    cuda = max(_toolkits_shown_by(file.binary), key=numbers, default=None)
    if cuda is None:
        return None
    if is_concatenated(file):
        why = f"{file.label} is built with nvcc --concat"
        return DriverFloor(driver=table("scan")["concat_driver"], why=why, cuda=cuda)
    driver = toolkits.driver_floor(cuda, arch)
    if not driver:
        return None
    why = f"{file.label} is built with CUDA {numbers(cuda)[0]}"
    return DriverFloor(driver=driver, why=why, cuda=cuda)


def _toolkits_shown_by(binary: Binary) -> Iterator[str]:
    """Yields each CUDA version that a binary needs at least, by its libraries and by its code."""
    names = " ".join([binary.soname or "", *(binary.needs or ())])
    for major, minor in _RUNTIME.findall(names):
        yield major + (minor or ".0")
    if not binary.code:
        return
    yield binary.cuda or "9.2"

    cubins = [entry for entry in binary.entries if entry.kind == "sass"]
    ptx_versions = [entry.version for entry in binary.entries if entry.kind == "ptx"]
    if cubins and ptx_versions:  # one toolkit made both, so the PTX dates the cubins too
        toolkit = toolkits.toolkit_of_ptx(max(ptx_versions, key=numbers))
        if toolkit:
            yield toolkit
    # Before CUDA 13, only cubins for sm_100 and later have this format.
    if any(cubin.version == "1.8" and split_target(cubin.target)[0] < 100 for cubin in cubins):
        yield "13.0"


def compat_driver_of(inventory: Inventory) -> CompatDriver | None:
    """Returns the image's own libcuda that NVIDIA's container toolkit may load, if there is one.

    The toolkit looks in one folder. If that folder has several versions, it takes none.
    """
    tree = inventory.tree
    if tree.kind != "image":
        return None
    resolved = tree.resolve(forward.COMPAT_FOLDER)
    if resolved is None:
        return None
    folder, _ = resolved
    versions = []
    for path in inventory.nodes:
        if dirname(path) == folder and (version := forward.version_in(path)):
            versions.append(version)
    if len(versions) != 1:
        return None
    return CompatDriver(versions[0], forward.branches_of(tree.env))
