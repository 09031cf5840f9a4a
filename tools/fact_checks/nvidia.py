"""NVIDIA's own wheels: what they say of toolkits and cuDNN, and which toolkits suit a package."""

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
    pin,
    release_of,
    requirements,
)


def majors_with_wheels() -> list[int]:
    return sorted({major(t) for t in known_toolkits() if numbers(t) >= OLDEST_TOOLKIT_WHEELS})


def toolkit_releases(index: Index) -> dict[str, list[File]]:
    """The wheels of the package `cuda-toolkit`, by toolkit. Oldest first."""
    found: dict[str, list[File]] = {}
    for file in final(index.files("cuda-toolkit")):
        found.setdefault(series(release_of(file)), []).append(file)
    return found


def suiting_toolkits(index: Index, needs: Mapping[str, Requirement], cuda_major: int) -> list[str]:
    """Those of which some update meets every requirement. Oldest first."""

    def suits(pins: Mapping[str, str]) -> bool:
        shared = [name for name in needs if name in pins]
        return bool(shared) and all(pins[name] in needs[name].specifier for name in shared)

    by_hand = table("tensorflow")["toolkit_wheels"]
    return [
        cuda
        for cuda, updates in toolkit_releases(index).items()
        if major(cuda) == cuda_major
        and (suits(by_hand.get(cuda, {})) or any(suits(_pins(index, u)) for u in updates[::-1]))
    ]


def cudnn_releases(index: Index, cuda_major: int) -> list[str]:
    return [str(file.version) for file in final(index.files(f"nvidia-cudnn-cu{cuda_major}"))]


def check_toolkit(index: Index, cuda: str) -> Iterator[Outcome]:
    if numbers(cuda) < OLDEST_TOOLKIT_WHEELS:
        yield unchecked("published", "this toolkit has no package")
        return
    yield (exists := compare("published", True, lambda: cuda in toolkit_releases(index)))
    if exists.status == "agrees":
        yield compare("gcc", newest_gcc(cuda), partial(_newest_gcc, index, cuda))
        yield unchecked("driver, ptx", "no wheel's metadata states them")


def check_cudnn(index: Index, start: str) -> Iterator[Outcome]:
    rows, majors = table("cudnn"), majors_with_wheels()
    end = next((numbers(later) for later in rows if numbers(later) > numbers(start)), (1000,))

    def built_for() -> list[int]:
        found = [
            cuda
            for cuda in majors
            if any(numbers(start) <= numbers(v) < end for v in cudnn_releases(index, cuda))
        ]
        if not found:
            raise UncheckedError("these releases have no wheels")
        return found

    yield compare("cuda", [cuda for cuda in rows[start]["cuda"] if cuda in majors], built_for)
    yield unchecked("archs", "no wheel's metadata states them")


def _pins(index: Index, toolkit: File) -> dict[str, str]:
    needs = requirements(index.metadata(toolkit), "all")
    return {name: version for name in needs if (version := pin(needs, name))}


def _newest_gcc(index: Index, cuda: str) -> int:
    """From the header in which nvcc refuses later ones, in the toolkit's first release."""
    project = "nvidia-cuda-crt" if major(cuda) >= 13 else f"nvidia-cuda-nvcc-cu{major(cuda)}"
    wheels = [f for f in final(index.files(project)) if series(release_of(f)) == cuda]
    text = index.member(wheels[0], "crt/host_config.h") if wheels else ""
    if found := re.search(r"__GNUC__ > (\d+)", text):
        return int(found[1])
    raise UncheckedError(f"no wheel of {project} states it")
