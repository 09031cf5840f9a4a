"""Pure rules of forward compatibility, by which an image's libcuda replaces the host's."""

import re
from collections.abc import Collection, Mapping, Sequence

from imagesmith.compat.tables import bundled
from imagesmith.compat.toolkits import archs_held_to, first_driver, paired_driver
from imagesmith.model.driver_floor import CompatDriver, DriverFloor
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import oldest_driver
from imagesmith.model.versions import at_least, major

COMPAT_FOLDER = "/usr/local/cuda/compat"


def branches_of(env: Mapping[str, str]) -> tuple[int, ...]:
    """Returns the older driver branches that an NVIDIA image's variables say it runs on."""
    listed = re.findall(r"\bdriver>=(\d{3,4})\b", env.get("NVIDIA_REQUIRE_CUDA", ""))
    return tuple(sorted(set(map(int, listed))))


def of_base(cuda: str | None, branches: Sequence[int] | None = None) -> CompatDriver | None:
    """Returns the forward-compatible libcuda in the nvidia/cuda base image for this CUDA, if any.

    Without `branches`, the driver branches that it runs on are taken from forward.toml.
    """
    version = paired_driver(cuda or "")
    if branches is None:
        branches = bundled("forward")["branches"].get(cuda, ())
    if not version or not branches:
        return None
    return CompatDriver(version, tuple(branches))


def known_branches(version: str) -> tuple[int, ...]:
    """Returns the driver branches that forward.toml lists for the libcuda of this version."""
    for cuda, branches in bundled("forward")["branches"].items():
        if major(paired_driver(cuda) or "0") == major(version):
            return tuple(branches)
    return ()


def version_in(path: str) -> str | None:
    """Returns the driver version in a path such as /lib/libcuda.so.535.104.05, or None."""
    match = re.search(r"libcuda\.so\.(\d{3,}\.[\d.]*\d)$", path)
    return match[1] if match else None


def is_swapped_in(compat: CompatDriver | None, driver: str) -> bool:
    """Returns True if NVIDIA's container toolkit loads the image's libcuda on this host driver.

    The toolkit does so on any kind of GPU, even where that libcuda cannot work.
    """
    if compat is None or not driver[:1].isdigit():
        return False
    if major(compat.version) <= major(driver):
        return False
    return not compat.branches or major(driver) in compat.branches


def takes_over(compat: CompatDriver | None, driver: str | None, arch: int, model: str = "") -> bool:
    """Returns True if the image's libcuda is loaded, and known to work, on this driver and GPU."""
    return _works_on(compat, driver, arch, is_data_centre(model))


def _works_on(compat: CompatDriver | None, driver: str | None, arch: int, by_name: bool) -> bool:
    """Does the work of `takes_over`. `by_name` is True if the GPU is a data-centre model."""
    if compat is None or not compat.branches or not driver:
        return False
    if not is_swapped_in(compat, driver) or not (by_name or _is_data_centre_arch(arch)):
        return False
    # The kernel module is still the host's, and must know the GPU.
    return at_least(driver, first_driver(arch) or driver)


def _is_data_centre_arch(arch: int) -> bool:
    """Returns True if every GPU of the arch is made for data centres."""
    return arch in bundled("forward")["archs"]


def is_data_centre(model: str) -> bool:
    """Returns True if forward.toml lists a word of a GPU's name, as it does for 'Tesla T4'."""
    words = re.split(r"[\s_-]+", model.upper())
    return any(name.upper() in words for name in data_centre_models())


def data_centre_models() -> list[str]:
    """Returns the words that mark a GPU's name as that of a data-centre model."""
    return list(bundled("forward")["models"])


def meets_floor(floor: DriverFloor, driver: str, arch: int, by_name: bool) -> bool:
    """Returns True if a driver is new enough, or is of an older branch that the floor admits.

    NVIDIA_REQUIRE_CUDA lists such branches for the brands of data-centre GPUs. `by_name` is True if
    the GPU is a data-centre model.
    """
    if at_least(driver, floor.driver):
        return True
    return major(driver) in floor.branches and (by_name or _is_data_centre_arch(arch))


def driver_in_effect(
    compat: CompatDriver | None,
    driver: str | None,
    archs: Sequence[int],
    data_centre: Collection[int] = (),
) -> str | None:
    """Returns the version of the oldest libcuda that the image would use on any of these archs.

    On each arch that is the image's own libcuda if it takes over, and otherwise the host's driver.
    `data_centre` has the archs whose GPUs are named as data-centre models.
    """
    if not compat or not driver:
        return driver
    archs_on_driver = archs_held_to(driver, archs)
    versions: list[str | None] = []
    for arch in archs:
        host_driver = driver if arch in archs_on_driver else first_driver(arch)
        if _works_on(compat, host_driver, arch, arch in data_centre):
            versions.append(compat.version)
        else:
            versions.append(host_driver)
    return oldest_driver(versions)


def relied_on(version: str, driver: str) -> Finding:
    """Returns the note that an image runs its own libcuda `version` over the host's `driver`."""
    return Finding(
        "forward-compatibility",
        f"On driver {driver}, it runs its own libcuda {version}, by forward compatibility.",
        "That needs a data-centre GPU, and NVIDIA's container toolkit or `imagesmith run`.",
    )
