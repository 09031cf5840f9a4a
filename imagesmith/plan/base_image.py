"""What a base image offers: looked up inside it, or assumed from its name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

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
    path: str
    version: str
    has_headers: bool
    has_pip: bool


@dataclass(frozen=True)
class BaseImage:
    name: str
    glibc: str = "2.28"
    gcc: int | None = None  # installed, or what apt would install
    user: str = ""
    commands: frozenset[str] = frozenset()  # those that the build would otherwise install
    has_apt: bool = True
    pythons: Mapping[str, BasePython] = field(default_factory=dict)  # by series, preferred first
    cuda: str | None = None
    has_cuda_headers: bool = False
    libraries: Mapping[str, str] = field(default_factory=dict)  # file to version, "" if unknown
    sets_library_path: bool = False
    lacks_mounted_driver: bool = False  # on that path
    required_cuda: str | None = None  # by its NVIDIA_REQUIRE_CUDA
    compat_driver: CompatDriver | None = None
    platform: Platform = AMD64
    jetpack: JetPack | None = None
    lacks: tuple[str, ...] = ()  # packages that apt must add before all else
    digest: str | None = None  # in its registry, as the lock has it
    locked_as: str | None = None  # its name in the matrix, if `name` has become one with a digest


def assume_base(name: str | None = None, platform: Platform = AMD64) -> BaseImage:
    """What an image's name gives away. Where in doubt, the build brings its own."""
    name = name or platform.debian_image
    systems = (system for pattern, system in _SYSTEMS.items() if re.search(pattern, name))
    glibc, gcc = next(systems, ("2.28", None))
    tag = re.search(r"\bcuda:(\d+\.\d+)[\d.]*-(?:cudnn\d*-)?(base|runtime|devel)-", name)
    if not tag:
        return BaseImage(name, glibc, gcc, platform=platform)
    flavours = _FLAVOURS[: _FLAVOURS.index(tag[2]) + 1]
    rows = table("libraries").values()
    return BaseImage(
        name,
        glibc,
        gcc,
        commands=frozenset({"nvcc"} if tag[2] == "devel" else ()),
        cuda=tag[1],
        has_cuda_headers=tag[2] == "devel",
        libraries={row["file"]: "" for row in rows if row.get("flavour") in flavours},
        sets_library_path=True,
        lacks_mounted_driver=tag[1] in ("12.8", "12.9"),  # from 12.8.1
        required_cuda=tag[1] if "nvidia/" in name else None,
        compat_driver=forward.of_base(tag[1]) if "nvidia/" in name else None,
        platform=platform,
    )
