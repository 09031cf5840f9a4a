"""What the GPU libraries among a set of packages need, and whether they fit. Pure."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from imagesmith.compat import toolkits
from imagesmith.compat.libraries import LibraryRelease, library_facts
from imagesmith.lock.resolve import Resolved
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major, numbers
from imagesmith.plan.toolkit import against_toolkit


@dataclass(frozen=True)
class Misfit:
    """A release that is to be passed over."""

    package: str
    finding: Finding
    limit: str | None  # a constraint that leads to one that fits, if there is one
    is_fatal: bool  # otherwise it is only a warning, where no other release will do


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


def misfits(
    found: Mapping[str, Resolved], archs: Sequence[int], driver: str | None, cuda: str
) -> Iterator[Misfit]:
    """`cuda` is the image's, if something else has fixed it."""
    for name, package in found.items():
        facts, release = library_facts(name), f"{name} {package.version}"
        if facts.built_with_torch and numbers(package.version) < numbers(facts.built_with_torch):
            message = f"{release} does not say which torch it is built for."
            finding = Finding("abi-mismatch", message, "Use a later release.")
            yield Misfit(name, finding, f"{name}>={facts.built_with_torch}", is_fatal=False)
        if facts.source and package.is_source:
            for arch in (arch for arch in archs if not facts.source.target_for(arch)):
                message = f"{release} cannot be compiled for sm_{arch}."
                finding = Finding("arch-not-built", message, "Leave it out, for this GPU.")
                yield Misfit(name, finding, None, is_fatal=True)
        row = published_release(package)
        if row and (objection := _objection(release, row, archs, driver, cuda)):
            finding, is_fatal = objection
            limit = None
            for earlier, later in itertools.pairwise(
                facts.releases[: facts.releases.index(row) + 1]
            ):
                other = _objection(name, earlier, archs, driver, cuda)
                if other is None or (is_fatal and not other[1]):
                    limit = f"{name}<{later.since}"
            yield Misfit(name, finding, limit, is_fatal)


def _objection(
    release: str, row: LibraryRelease, archs: Sequence[int], driver: str | None, cuda: str
) -> tuple[Finding, bool] | None:
    """Returns the gravest one, and whether the library cannot run at all."""
    newest = max(
        (each for each in toolkits.known_toolkits() if major(each) == row.cuda),
        key=numbers,
        default=f"{row.cuda}.0",
    )
    for found in against_toolkit(newest, archs, driver):
        if found.code != "toolkit-too-old":  # its PTX may serve
            message = f"{release} is built with CUDA {row.cuda}. " + found.message.replace(
                newest, str(row.cuda)
            )
            return Finding(found.code, message, found.remedy), True
    for arch in archs:
        if any(first <= arch <= last for first, last in row.no_code):
            message = f"{release} has no code for sm_{arch}."
            return Finding("arch-not-built", message, "Use another release."), True
    for arch in archs:
        if any(first <= arch <= last for first, last in row.ptx_only):
            message = f"{release} has only PTX for sm_{arch}, so the image will be jit-only."
            return Finding("ptx-jit", message, "Build it from source, or waive it."), False
    if cuda and major(cuda) != row.cuda:
        message = f"{release} is built with CUDA {row.cuda}, and the rest of the image with {major(cuda)}."
        return Finding(
            "second-cuda", message, f"For a smaller image, set cuda to {row.cuda}."
        ), False
    return None


def undeclared_libraries(found: Mapping[str, Resolved], cuda: str) -> list[str]:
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
