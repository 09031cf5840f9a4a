"""The oldest driver that runs a binary. Pure."""

import re

from imagesmith.compat import toolkits
from imagesmith.compat.tables import table
from imagesmith.model.arch import split_target
from imagesmith.model.driver_floor import DriverFloor
from imagesmith.model.versions import numbers
from imagesmith.scan.inventory import File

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
