"""What a base image offers: looked up inside it, or assumed from its name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from imagesmith.compat import forward
from imagesmith.compat.jetpack import JetPack
from imagesmith.compat.tables import table
from imagesmith.model.driver_floor import CompatDriver
from imagesmith.model.platform import AMD64, Platform

MOUNTED_DRIVER = "/usr/local/nvidia/lib64"  # where GKE and some other clusters put the driver
_FLAVOURS = ("base", "runtime", "devel")
_SYSTEMS = {  # glibc, and the GCC that apt installs
    "ubuntu:?18.04": ("2.27", 7),
    "ubuntu:?20.04": ("2.31", 9),
    "ubuntu:?22.04": ("2.35", 11),
    "ubuntu:?24.04": ("2.39", 13),
    "bullseye|debian:11": ("2.31", 10),
    "bookworm|debian:12": ("2.36", 12),
    "trixie|debian:13": ("2.41", 14),
}


@dataclass(frozen=True)
class BasePython:
    """A Python that is installed in a base image."""

    path: str
    version: str
    has_headers: bool
    has_pip: bool


@dataclass(frozen=True)
class BaseImage:
    """What a base image holds, as far as it matters to a build."""

    name: str
    glibc: str = "2.28"
    gcc: int | None = None  # installed, or what apt would install
    user: str = ""
    commands: frozenset[str] = frozenset()  # programs that the build would otherwise install
    has_apt: bool = True
    pythons: Mapping[str, BasePython] = field(default_factory=dict)  # by series, preferred first
    cuda: str | None = None
    has_cuda_headers: bool = False
    libraries: Mapping[str, str] = field(default_factory=dict)  # file to version, "" if unknown
    sets_library_path: bool = False
    lacks_mounted_driver: bool = False  # its LD_LIBRARY_PATH leaves out MOUNTED_DRIVER
    required_cuda: str | None = None  # by its NVIDIA_REQUIRE_CUDA
    compat_driver: CompatDriver | None = None
    platform: Platform = AMD64
    jetpack: JetPack | None = None
    lacks: tuple[str, ...] = ()  # packages that apt must add before all else
    digest: str | None = None  # in its registry, as the lock has it
    locked_as: str | None = None  # its name in the matrix, if `name` has become one with a digest


def assume_base(name: str | None = None, platform: Platform = AMD64) -> BaseImage:
    """Describes a base from its name alone. Where in doubt, it is taken to lack a tool."""
    name = name or platform.debian_image
    glibc, gcc = _system_named_in(name)
    tag = re.search(r"\bcuda:(\d+\.\d+)[\d.]*-(?:cudnn\d*-)?(base|runtime|devel)-", name)
    if not tag:
        return BaseImage(name, glibc, gcc, platform=platform)
    cuda, flavour = tag.groups()
    base = BaseImage(
        name,
        glibc,
        gcc,
        cuda=cuda,
        libraries=_libraries_of_flavour(flavour),
        sets_library_path=True,
        lacks_mounted_driver=cuda in ("12.8", "12.9"),  # from 12.8.1
        platform=platform,
    )
    if flavour == "devel":
        base = replace(base, commands=frozenset({"nvcc"}), has_cuda_headers=True)
    if "nvidia/" in name:
        base = replace(base, required_cuda=cuda, compat_driver=forward.of_base(cuda))
    return base


def _system_named_in(name: str) -> tuple[str, int | None]:
    """Returns the glibc and the GCC of the distribution that an image's name mentions."""
    for pattern, system in _SYSTEMS.items():
        if re.search(pattern, name):
            return system
    return "2.28", None


def _libraries_of_flavour(flavour: str) -> dict[str, str]:
    """Returns the CUDA libraries in NVIDIA's base, runtime or devel image, with no versions."""
    included = _FLAVOURS[: _FLAVOURS.index(flavour) + 1]
    rows = table("libraries").values()
    return {row["file"]: "" for row in rows if row.get("flavour") in included}
