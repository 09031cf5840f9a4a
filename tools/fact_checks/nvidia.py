"""Checks the rows of toolkits and cuDNN against NVIDIA's wheels, and finds fitting toolkits."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

from packaging.requirements import Requirement

from imagesmith.compat.tables import table
from imagesmith.compat.toolkits import OLDEST_TOOLKIT_WHEELS, known_toolkits, newest_gcc
from imagesmith.model.versions import major, numbers, series
from tools.fact_checks.outcomes import Outcome, compare, unchecked
from tools.fact_checks.published import (
    File,
    Index,
    UncheckedError,
    final,
    pinned_version,
    release_of,
    requirements,
)


def majors_with_wheels() -> list[int]:
    """Returns the known major versions of CUDA whose toolkits NVIDIA publishes as wheels."""
    toolkits = [cuda for cuda in known_toolkits() if numbers(cuda) >= OLDEST_TOOLKIT_WHEELS]
    return sorted(set(map(major, toolkits)))


def toolkit_releases(index: Index) -> dict[str, list[File]]:
    """Returns the wheels of the package `cuda-toolkit` by toolkit, such as 12.8, oldest first."""
    wheels: dict[str, list[File]] = {}
    for file in final(index.files("cuda-toolkit")):
        wheels.setdefault(series(release_of(file)), []).append(file)
    return wheels


def suiting_toolkits(index: Index, needs: Mapping[str, Requirement], cuda_major: int) -> list[str]:
    """Returns the toolkits of a major version that can meet a package's needs, oldest first.

    A toolkit counts if the wheels of any of its updates meet every requirement.
    """
    pins_in_data = table("tensorflow")["toolkit_wheels"]
    toolkits = []
    for cuda, updates in toolkit_releases(index).items():
        if major(cuda) != cuda_major:
            continue
        if _pins_meet(pins_in_data.get(cuda, {}), needs):
            toolkits.append(cuda)
            continue
        for update in reversed(updates):
            if _pins_meet(_pinned_wheels(index, update), needs):
                toolkits.append(cuda)
                break
    return toolkits


def _pins_meet(pins: Mapping[str, str], needs: Mapping[str, Requirement]) -> bool:
    """Returns whether some required package is pinned, and each such pin meets its requirement."""
    shared = [name for name in needs if name in pins]
    return bool(shared) and all(pins[name] in needs[name].specifier for name in shared)


def _pinned_wheels(index: Index, toolkit: File) -> dict[str, str]:
    """Returns the version of each NVIDIA wheel that a release of `cuda-toolkit` pins."""
    needs = requirements(index.metadata(toolkit), "all")
    pins = {}
    for name in needs:
        if version := pinned_version(needs, name):
            pins[name] = version
    return pins


def cudnn_releases(index: Index, cuda_major: int) -> list[str]:
    """Returns the versions of cuDNN that have wheels for a major version of CUDA."""
    return [str(file.version) for file in final(index.files(f"nvidia-cudnn-cu{cuda_major}"))]


def check_toolkit(index: Index, cuda: str) -> Iterator[Outcome]:
    """Checks that a toolkit is published, and that its row has the newest GCC that nvcc takes."""
    if numbers(cuda) < OLDEST_TOOLKIT_WHEELS:
        yield unchecked("published", "this toolkit has no package")
        return
    exists = compare("published", True, lambda: cuda in toolkit_releases(index))
    yield exists
    if exists.status == "agrees":
        yield compare("gcc", newest_gcc(cuda), partial(_newest_gcc_in_header, index, cuda))
        yield unchecked("driver, ptx", "no wheel's metadata states them")


def check_cudnn(index: Index, start: str) -> Iterator[Outcome]:
    """Checks the major versions of CUDA in the cuDNN row that begins at the version `start`."""
    majors = majors_with_wheels()
    stated = [cuda for cuda in table("cudnn")[start]["cuda"] if cuda in majors]
    yield compare("cuda", stated, partial(_majors_with_cudnn_wheels, index, start))
    yield unchecked("archs", "no wheel's metadata states them")


def _majors_with_cudnn_wheels(index: Index, start: str) -> list[int]:
    """Returns the major versions of CUDA that have wheels of the releases in one cuDNN row.

    The row covers the releases from `start` up to the start of the next row.
    """
    later_rows = [numbers(row) for row in table("cudnn") if numbers(row) > numbers(start)]
    end = min(later_rows, default=(1000,))
    majors = []
    for cuda in majors_with_wheels():
        releases = map(numbers, cudnn_releases(index, cuda))
        if any(numbers(start) <= release < end for release in releases):
            majors.append(cuda)
    if not majors:
        raise UncheckedError("these releases have no wheels")
    return majors


def _newest_gcc_in_header(index: Index, cuda: str) -> int:
    """Reads the newest GCC that nvcc takes from host_config.h, in the toolkit's first release."""
    project = "nvidia-cuda-crt" if major(cuda) >= 13 else f"nvidia-cuda-nvcc-cu{major(cuda)}"
    wheels = [file for file in final(index.files(project)) if series(release_of(file)) == cuda]
    if wheels:
        header = index.member(wheels[0], "crt/host_config.h")
        if match := re.search(r"__GNUC__ > (\d+)", header):
            return int(match[1])
    raise UncheckedError(f"no wheel of {project} states it")
