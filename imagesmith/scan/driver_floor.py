"""Finds the oldest driver that runs a binary. Pure."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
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


def linked_cuda_majors(files: Iterable[File]) -> set[int]:
    """Returns the major versions of CUDA that the files link to."""
    majors = set()
    for file in files:
        for major, _ in _RUNTIME.findall(" ".join(file.binary.needs or ())):
            majors.add(int(major))
    return majors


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


def has_dropped_arch(file: File, arch: int) -> bool:
    """Returns True if a file is built with a toolkit that no longer supports the arch."""
    cuda = max(_toolkits_shown_by(file.binary), key=numbers, default=None)
    finding = cuda and toolkits.against_arch(cuda, arch)
    return bool(finding and finding.code == "arch-dropped")


def floor_of_ptx(file: File) -> DriverFloor | None:
    """Returns the oldest driver that can compile the PTX in a file, or None if that is unknown."""
    versions = [entry.version for entry in file.binary.entries if entry.kind == "ptx"]
    if not versions:
        return None
    cuda = toolkits.toolkit_of_ptx(max(versions, key=numbers))
    driver = toolkits.paired_driver(cuda or "")
    if not driver:
        return None
    return DriverFloor(driver=driver, why=f"{file.label} has PTX from CUDA {cuda}", cuda=cuda)


def floor_of_nvrtc(inventory: Inventory, file: File) -> DriverFloor | None:
    """Returns the oldest driver for a file that has NVRTC make PTX, and never machine code.

    The driver has to compile that PTX, so it must be as new as NVRTC. Returns None for any other
    file, and if the version of NVRTC is not known.
    """
    imports = file.binary.cuda_imports
    if "nvrtcGetPTX" not in imports or "nvrtcGetCUBIN" in imports or file.framework:
        return None
    if any("nvJitLink" in name for name in imports):  # that turns PTX into machine code
        return None
    versions: list[str] = []
    for name in file.binary.needs or ():
        if name.startswith("libnvrtc"):
            for nvrtc in inventory.providers(name, file):
                versions += _versions_of_nvrtc(inventory, nvrtc)
    cuda = min(versions, key=numbers, default=None)
    driver = toolkits.paired_driver(cuda or "")
    if not driver:
        return None
    return DriverFloor(driver=driver, why=f"{file.label} makes PTX with NVRTC {cuda}", cuda=cuda)


def _versions_of_nvrtc(inventory: Inventory, nvrtc: File) -> Iterator[str]:
    """Yields the release of a libnvrtc, such as '12.6'. Its builtins have that in their name."""
    for file in inventory.files_of(nvrtc):
        match = re.search(r"libnvrtc-builtins[-\w]*\.so\.(\d+\.\d)", file.path)
        if match and dirname(file.path) == dirname(nvrtc.path):
            yield match[1]


def floor_of_variables(inventory: Inventory) -> DriverFloor | None:
    """Returns the floor that an image's NVIDIA_REQUIRE_CUDA sets, with the branches it admits."""
    env = inventory.tree.env
    floor = toolkits.required_floor(env)
    if floor is None:
        return None
    return replace(floor, branches=forward.branches_of(env))


def compat_driver_of(inventory: Inventory) -> CompatDriver | None:
    """Returns the image's own libcuda that may take the place of the host's, if there is one.

    NVIDIA's container toolkit looks in one folder, and takes none of several versions. NGC's images
    keep theirs in a folder below that one, and switch to it as they start.
    """
    tree = inventory.tree
    resolved = tree.resolve(forward.COMPAT_FOLDER)
    if tree.kind != "image" or resolved is None:
        return None
    folder, _ = resolved
    libraries = {}
    for path, node in inventory.nodes.items():
        if path.startswith(f"{folder}/") and (version := forward.version_in(path)):
            libraries[version] = node.binary
    if len(libraries) != 1:
        return None
    version, binary = libraries.popitem()
    in_its_note = binary.driver_branches if binary else ()
    branches = forward.branches_of(tree.env) or in_its_note or forward.known_branches(version)
    return CompatDriver(version, branches)
