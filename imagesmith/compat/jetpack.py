"""JetPack releases, and the L4T (Jetson Linux) releases that they stand on."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from imagesmith.compat.tables import table
from imagesmith.model.versions import major, numbers, series


@dataclass(frozen=True)
class JetPack:
    """A release of JetPack, with the versions of the software in it."""

    version: str
    l4t: str
    cuda: str
    cudnn: str
    python: str
    gcc: int
    glibc: str
    archs: tuple[int, ...]
    base: str
    generic: bool = False  # ordinary arm64 images and wheels work on it
    mounts_cuda: bool = False  # the nvidia runtime mounts CUDA and cuDNN from the host
    doubt: str | None = None  # says which of these values no source confirms

    def __str__(self) -> str:
        return f"JetPack {self.version}"


def jetpacks() -> list[JetPack]:
    """Returns every known JetPack release, newest first."""
    releases = set(_jetpacks_by_l4t().values())
    return sorted(releases, key=lambda release: numbers(release.version), reverse=True)


def jetpack_of(l4t: str) -> JetPack | None:
    """Returns the JetPack release that has this L4T release, or None if it is unknown.

    For an update that the data lacks, such as 36.4.9, returns the release before it in the same
    series, with `doubt` set.
    """
    releases = _jetpacks_by_l4t()
    version = _three_numbers(l4t)
    if version in releases:
        return releases[version]
    same_series = [key for key in releases if key[:2] == version[:2]]
    earlier = [key for key in same_series if key < version]
    if not earlier:
        return None
    nearest = releases[max(earlier)]
    doubt = f"L4T {l4t} is not in imagesmith's compatibility data, so {nearest} is assumed"
    return replace(nearest, doubt=doubt)


def same_line(image_l4t: str, host_l4t: str) -> bool:
    """Returns True if a container built for one L4T release runs on a host with the other."""
    return _line_of(image_l4t) == _line_of(host_l4t)


def _line_of(l4t: str) -> str:
    """Returns the first release of the line of L4T releases that run each other's containers."""
    version = _three_numbers(l4t)
    starts = [start for start in table("jetpack")["lines"] if numbers(start) <= version]
    return str(max(starts, key=numbers, default=series(l4t)))


def _three_numbers(l4t: str) -> tuple[int, ...]:
    """Returns exactly three numbers of a version: "36.4" gives (36, 4, 0)."""
    return (*numbers(l4t), 0, 0, 0)[:3]


@cache
def _jetpacks_by_l4t() -> dict[tuple[int, ...], JetPack]:
    """Reads jetpack.toml, and returns the JetPack release of each L4T version."""
    facts = table("jetpack")
    releases = {}
    for group in facts["groups"]:
        for version, l4t_versions in group["releases"].items():
            family = facts["families"][str(major(version))]
            release = _jetpack_from_row(version, l4t_versions[0], family | group)
            for l4t in l4t_versions:
                releases[_three_numbers(l4t)] = release
    return releases


def _jetpack_from_row(version: str, l4t: str, row: dict[str, Any]) -> JetPack:
    """Returns the JetPack release that a row of jetpack.toml describes."""
    doubt = None
    if row.get("unconfirmed"):
        doubt = f"no source confirms the {row['unconfirmed']} of JetPack {version}"
    return JetPack(
        version=version,
        l4t=l4t,
        cuda=row["cuda"],
        cudnn=row["cudnn"],
        python=row["python"],
        gcc=row["gcc"],
        glibc=row["glibc"],
        archs=tuple(row["archs"]),
        base=row["base"],
        generic=row.get("generic", False),
        mounts_cuda=row.get("mounts_cuda", False),
        doubt=doubt,
    )
