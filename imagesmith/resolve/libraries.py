"""What the GPU libraries among a set of packages need, and whether they fit. Pure."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from imagesmith.compat.libraries import LibraryRelease, library_facts
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major, numbers
from imagesmith.resolve.candidates.toolkit import against_toolkit
from imagesmith.resolve.uv import Found, Resolved


class Objection(NamedTuple):
    finding: Finding
    is_fatal: bool  # otherwise it is only a warning, where no other release will do

    def yields_to(self, other: "Objection | None") -> bool:
        """Whether a release with that other objection, or with none, is the better choice."""
        return other is None or (self.is_fatal and not other.is_fatal)


@dataclass(frozen=True)
class Misfit:
    """A release that is to be passed over."""

    package: str
    finding: Finding
    is_fatal: bool
    limit: str | None = None  # a constraint that leads to a better one, if there is one


def published_release(package: Resolved) -> LibraryRelease | None:
    """The facts are about the wheels on PyPI, and say nothing of another build."""
    if package.origin or package.is_source or "+" in package.version:
        return None
    return library_facts(package.name).release(package.version)


def is_built_with_torch(package: Resolved) -> bool:
    """Whether its wheel is compiled for PyPI's build of the torch that it asks for."""
    is_compiled = any(not file.name.endswith("-any.whl") for file in package.files.values())
    is_published = not (package.origin or package.torch_index or package.is_source)
    return bool(library_facts(package.name).built_with_torch) and is_compiled and is_published


def misfits(found: Found, archs: Sequence[int], driver: str | None, cuda: str) -> Iterator[Misfit]:
    """`cuda` is the image's."""
    for name, package in found.items():
        facts, release = library_facts(name), f"{name} {package.version}"
        if facts.built_with_torch and numbers(package.version) < numbers(facts.built_with_torch):
            message = f"{release} does not say which torch it is built for."
            finding = Finding("abi-mismatch", message, "Use a later release.")
            yield Misfit(name, finding, False, f"{name}>={facts.built_with_torch}")
        if facts.source and package.is_source:
            for arch in (arch for arch in archs if not facts.source.target_for(arch)):
                message = f"{release} cannot be compiled for sm_{arch}."
                yield Misfit(
                    name, Finding("arch-not-built", message, "Leave it out for this GPU."), True
                )
        row = published_release(package)
        if row and (objection := _objection(release, row, archs, driver, cuda)):
            limit = None
            for earlier, later in itertools.pairwise(
                facts.releases[: facts.releases.index(row) + 1]
            ):
                if objection.yields_to(_objection(name, earlier, archs, driver, cuda)):
                    limit = f"{name}<{later.since}"
            yield Misfit(name, *objection, limit)


def _objection(
    release: str, row: LibraryRelease, archs: Sequence[int], driver: str | None, cuda: str
) -> Objection | None:
    """Returns the gravest one."""
    built_with, first = f"{release} is built with CUDA {row.cuda}", f"{row.cuda}.0"
    for found in against_toolkit(first, archs, driver):
        if found.code != "toolkit-too-old":  # a later toolkit, or its PTX, may serve
            message = f"{built_with}. {found.message.replace(f'CUDA {first}', 'That')}"
            return Objection(replace(found, message=message), is_fatal=True)
    if arch := _first_within(archs, row.no_code):
        message = f"{release} has no code for sm_{arch}."
        return Objection(Finding("arch-not-built", message, "Use another release."), is_fatal=True)
    if arch := _first_within(archs, row.ptx_only):
        message = f"{release} has only PTX for sm_{arch}, so the image will be jit-only."
        return Objection(
            Finding("ptx-jit", message, "Build it from source, or waive it."), is_fatal=False
        )
    if cuda and major(cuda) != row.cuda:
        message = f"{built_with}, and the rest of the image with {major(cuda)}."
        remedy = f"For a smaller image, set cuda to {row.cuda}."
        return Objection(Finding("second-cuda", message, remedy), is_fatal=False)
    return None


def _first_within(archs: Sequence[int], ranges: Sequence[Sequence[int]]) -> int | None:
    return next((arch for arch in archs for first, last in ranges if first <= arch <= last), None)


def undeclared_libraries(found: Found, cuda: str) -> list[str]:
    """Lists the NVIDIA wheels that the packages use without asking for them."""
    wheels = []
    for package in found.values():
        source = library_facts(package.name).source
        if source and package.is_source and cuda:
            wheels += [wheel_of(part, major(cuda)) for part in source.needs]
        if row := published_release(package):
            wheels += [wheel_of(part, row.cuda) for part in row.needs]
            # The cuDNNs for two CUDAs have the same files, and either serves both.
            has_one = "torch" in found or "jax" in found or "tensorflow" in found
            series = major(cuda) if cuda and has_one else row.cuda
            wheels += [f"nvidia-cudnn-cu{series}=={row.cudnn}.*"] if row.cudnn else []
    return list(dict.fromkeys(wheels))


def wheel_of(part: str, cuda: int) -> str:
    return f"nvidia-{part}-cu{cuda}" if cuda < 13 else f"nvidia-{part}"
