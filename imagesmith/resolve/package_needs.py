"""Works out what resolved packages demand of an image: a CUDA, compilers and libraries."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.compat.libraries import library_facts
from imagesmith.frameworks.recipe import Recipe
from imagesmith.model.finding import Finding
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.cell import Cell, Excluded
from imagesmith.resolve.libraries import library_cudas, undeclared_libraries
from imagesmith.resolve.needs import Needs
from imagesmith.resolve.session import index_pins
from imagesmith.resolve.source_package import SourcePackage
from imagesmith.resolve.sources import locked_cuda
from imagesmith.resolve.stacks import read_source
from imagesmith.resolve.uv import Resolution, Target

TOOLKIT = "cuda-toolkit"


def with_cuda(
    needs: Needs, packages: Resolution, frameworks: Sequence[Recipe], wanted_major: int | None
) -> Needs:
    """Adds the CUDA that the packages call for. `wanted_major` is the matrix's, if it has one."""
    if any(p.is_source and library_facts(name).source for name, p in packages.items()):
        needs = replace(needs, compiles="cuda", uses_toolkit=True)
    if frameworks:
        cuda = needs.cuda
        for recipe in frameworks:
            cuda = cuda or recipe.cuda_named_in(packages)
        return replace(needs, cuda=cuda)
    brought = locked_cuda(packages.values(), None)
    if brought:
        return replace(needs, cuda=brought, uses_toolkit=False)
    majors = library_cudas(packages)
    if majors:
        # The matrix's CUDA stands, as a library of another CUDA brings what it needs.
        return replace(needs, cuda=str(wanted_major or min(majors)), uses_toolkit=True)
    if not needs.uses_toolkit:
        return replace(needs, cuda="")
    return needs


def read_sources(
    packages: Resolution, cell: Cell, target: Target, base: BaseImage, network: Network
) -> dict[str, SourcePackage]:
    """Reads each source package that the build compiles, apart from the frameworks' own."""
    handled_by_recipes = set(target.from_source)
    for recipe, _ in cell.recipes:
        handled_by_recipes.update(recipe.stands_in_for, recipe.source_packages)
    sources = {}
    for name, package in packages.items():
        if package.is_source and name not in handled_by_recipes:
            sources[name] = read_source(package, base, network)
    return sources


def with_compilers(
    needs: Needs,
    sources: Mapping[str, SourcePackage],
    cell_for: Callable[[Needs], Cell | Excluded],
) -> tuple[Needs, list[Finding]]:
    """Adds the compilers that the source packages need, and returns a warning if nvcc is lacking.

    Source that only may have kernels gets nvcc if the cell can have it, and moves no release.
    """
    kinds = {source.compiles for source in sources.values()}
    if "cuda" not in kinds:
        return replace(needs, compiles="c" if "c" in kinds else "python"), []
    with_nvcc = replace(needs, compiles="cuda", uses_toolkit=needs.uses_toolkit or not needs.cuda)
    planned = cell_for(with_nvcc)
    if isinstance(planned, Cell):
        return with_nvcc, []
    names = some(name for name, source in sources.items() if source.compiles == "cuda")
    cause = planned.reasons[0]
    message = f"{names} has CUDA source, and is built without nvcc. {cause.message}"
    return replace(needs, compiles="c"), [Finding("no-nvcc", message, cause.remedy)]


def with_libraries(
    needs: Needs,
    packages: Resolution,
    sources: Collection[str],
    limited: Collection[str],
    cuda: str,
) -> Needs:
    """Adds what the known GPU libraries need, and pins those to the releases that were judged.

    `sources` names the packages that are compiled, and `limited` those that were held back.
    """
    judged = []
    left_out: list[str] = []
    for name, package in packages.items():
        facts = library_facts(name)
        if facts.releases or facts.built_with_torch or facts.source:
            judged.append(package)
        left_out += [replaced for replaced in facts.replaces if replaced in packages]
    if TOOLKIT in limited:
        judged.append(packages[TOOLKIT])
    apt: list[str] = []
    keeps_nvcc = False
    for name in sources:
        source_build = library_facts(name).source
        if source_build:
            apt += source_build.apt
            keeps_nvcc = keeps_nvcc or source_build.keeps_nvcc
    return replace(
        needs,
        limits=tuple(index_pins(package for package in judged if "+" not in package.version)),
        libraries=tuple(undeclared_libraries(packages, cuda)),
        left_out=tuple(left_out),
        newest_cuda=max(library_cudas(packages), default=None),
        apt=tuple(apt),
        keeps_nvcc=keeps_nvcc,
    )
