"""The oldest driver that runs a binary. Pure."""

import re
from posixpath import dirname

from imagesmith.compat import forward, toolkits
from imagesmith.compat.tables import table
from imagesmith.model.arch import split_target
from imagesmith.model.driver_floor import CompatDriver, DriverFloor
from imagesmith.model.versions import numbers
from imagesmith.scan.inventory import File, Inventory

# These libraries have CUDA's major version as their own.
_RUNTIME = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc)(?:-\w+)?\.so\.(\d+)(\.\d+)?")


def is_concatenated(file: File) -> bool:
    return any(entry.grouped for module, _ in file.binary.code for entry in module.entries)


def floor_of_file(file: File, arch: int) -> DriverFloor | None:
    """The toolkit shows in the libraries that a file needs, or in its code."""
    binary = file.binary
    names = " ".join([binary.soname or "", *(binary.needs or ())])
    cudas = [major + (minor or ".0") for major, minor in _RUNTIME.findall(names)]
    entries = {e for module, _ in binary.code for e in module.entries if e.kind == "sass"}
    if binary.code:
        cudas.append(binary.cuda or "9.2")
    isas = (e.version for module, _ in binary.code for e in module.entries if e.kind == "ptx")
    if entries and (isa := max(isas, key=numbers, default=None)):  # one toolkit made both
        cudas += filter(None, [toolkits.toolkit_of_ptx(isa)])
    if any(e.version == "1.8" and split_target(e.target)[0] < 100 for e in entries):
        cudas.append("13.0")
    if not cudas:
        return None
    cuda = max(cudas, key=numbers)
    driver = toolkits.driver_floor(cuda, arch)
    why = f"{file.label} is built with CUDA {numbers(cuda)[0]}"
    if is_concatenated(file):
        driver, why = table("scan")["concat_driver"], f"{file.label} is built with nvcc --concat"
    return DriverFloor(driver=driver, why=why, cuda=cuda) if driver else None


def compat_driver_of(inventory: Inventory) -> CompatDriver | None:
    """NVIDIA's container toolkit looks in one folder, and takes none of several."""
    tree = inventory.tree
    folder = tree.resolve(forward.COMPAT_FOLDER) if tree.kind == "image" else None
    inside = [path for path in inventory.nodes if dirname(path) == folder[0]] if folder else []
    versions = list(filter(None, map(forward.version_in, inside)))
    return CompatDriver(versions[0], forward.branches_of(tree.env)) if len(versions) == 1 else None
