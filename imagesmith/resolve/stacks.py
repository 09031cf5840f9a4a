"""Resolves what a cell wants into the packages of its layers."""

from collections.abc import Sequence
from dataclasses import replace

from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.config.packages import Packages, name_in
from imagesmith.config.pylock import unmet
from imagesmith.frameworks.registry import recipes
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.packages import component
from imagesmith.model.versions import major, numbers
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve import owners, sources
from imagesmith.resolve.asked import proof_file
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.libraries import wheel_of
from imagesmith.resolve.lockfile import Layer, Package, Stack
from imagesmith.resolve.requirements import loosened
from imagesmith.resolve.source_package import SourcePackage, read_archive
from imagesmith.resolve.uv import Resolved, Target, resolve


def image_packages(
    cell: Cell,
    core: Sequence[str],
    target: Target,
    old: Stack | None,
    base: BaseImage,
    network: Network,
) -> list[Package]:
    """Changed requirements keep the old versions of everything else, if they can.

    Our own pins of NVIDIA's wheels give way, where the packages want other versions.
    """
    files, limits = cell.extras.packages, list(cell.needs.limits)
    kept = pins_of([each for each in old.packages if not each.origin]) if old else []
    kept = without_owned(kept, target, network)
    loose = loosened(core, cell.axes.cuda)
    if files.locked:  # it has settled what a recipe would only guess at
        locked = set(map(name_in, files.locked))
        loose = [text for text in loose if not _gives_way(text, locked, cell)]
    attempts = [(core, kept), (loose, kept), (core, []), (loose, [])]
    attempts = [each for each in attempts if each[0] is loose or not files.locked]
    *earlier, last = dict.fromkeys((tuple(asked), tuple(pins)) for asked, pins in attempts)
    for asked, pins in (*earlier, last):
        try:
            found = resolve_files(asked, files, target, network, [*pins, *limits])
            break
        except UnsatisfiableError:
            if (asked, pins) == last:
                raise
    found = [package for package in found if not package.is_folder]
    names = {package.name for package in found}
    if not files.is_empty:
        by_address = [text for text in (*files.requirements, *files.locked) if "@" in text]
        own = [text for text in by_address if name_in(text) in map(name_in, asked)]
        pinned = pins_of([package for package in found if not package.origin])
        names = {package.name for package in resolve([*asked, *own], target, network, pinned)}
    packages = [_package(each, each.name in names, target, base, network) for each in found]
    require_all_hashes(packages, target, network)
    _check_build(cell, packages)
    return packages


def resolve_files(
    core: Sequence[str], files: Packages, target: Target, network: Network, pins: Sequence[str]
) -> list[Resolved]:
    """Resolves what the files ask for with `core`. Another tool's lock is taken as it is."""
    pins = [*pins, *files.constraints]
    if not files.locked:
        return resolve([*core, *files.requirements], target, network, pins)
    exact = replace(target, dependencies=False, files=replace(target.files, overrides=()))
    found = {each.name: each for each in resolve(files.locked, exact, network, files.constraints)}
    more = [*core, *unmet(files.requirements, files, target.platform.machine)]
    if more:
        by_address = [
            text for text in files.locked if "@" in text and name_in(text) in map(name_in, more)
        ]
        pins += [text for text in files.locked if "@" not in text]
        added = resolve([*more, *by_address], target, network, pins)
        found = {each.name: each for each in added} | found
    return [found[name] for name in sorted(found)]


def source_of(package: Resolved, base: BaseImage, network: Network) -> SourcePackage:
    (archive,) = package.fetch(network)
    source = read_archive(package.name, archive, package.subdirectory)
    if source.needs_rust and "cargo" not in base.commands:
        raise UnsatisfiableError(
            f"{package.name} {package.version} has no wheel here, and its source needs Rust.",
            "Use a release or a Python that has a wheel, or a base that has cargo.",
            "no-wheel",
        )
    return source


def _gives_way(text: str, locked: set[str], cell: Cell) -> bool:
    name = name_in(text)
    is_framework = any(recipe.is_package(name) for recipe, _ in cell.recipes)
    return name in locked and not (is_framework or component(name))


def _package(
    found: Resolved, is_core: bool, target: Target, base: BaseImage, network: Network
) -> Package:
    if is_core or not found.is_source:
        return as_package(found, _layer(found, target) if is_core else "extras")
    source = source_of(found, base, network)
    built = {"compiles": source.compiles, "build_requires": list(source.build_requires)}
    return as_package(found, "built").model_copy(update=built)


def without_owned(pins: Sequence[str], target: Target, network: Network) -> list[str]:
    """Drops the earlier `pins` that would keep a public package in place of a private one."""
    if target.wheelhouse:
        return list(pins)
    owned = owners.owners_of(map(name_in, pins), target.files, network)
    kept = []
    for pin in pins:
        owner = owned.get(name_in(pin))
        if owner is None or owners.has_release(owner, pin, network):
            kept.append(pin)
    return kept


def require_all_hashes(packages: Sequence[Package], target: Target, network: Network) -> None:
    """Refuses a dependency with no hash, where a requirements file with hashes brings it in.

    The packages that imagesmith or the user's other files add are not held to that.
    """
    files = target.files
    requirements = [text for text in files.fully_hashed if text in files.requirements]
    unlisted = {
        package.name: package
        for package in packages
        if not (target.hash_rules.covers(package.name) or package.commit or package.name == "pip")
    }
    if not (requirements and unlisted):
        return
    proof = proof_file([requirements, packages, sorted(unlisted)])
    if proof.exists():
        return
    pins = pins_of([package for package in packages if package.origin in (None, "index")])
    needed = [
        each for each in resolve(requirements, target, network, pins) if each.name in unlisted
    ]
    if needed:
        raise UnsatisfiableError(
            f"Requirements with hashes need packages that have none: {some(pins_of(needed))}.",
            "List those too, as `uv pip compile --generate-hashes` does for Linux.",
            "hash-mismatch",
        )
    paths.write_atomically(proof, "")


def build_packages(
    requirements: Sequence[str], image: Stack, target: Target, network: Network
) -> list[Package]:
    """Finds what the stages that compile need, beyond the image's own packages.

    The compiler's CCCL replaces the image's in those stages alone.
    """
    present = [each for each in image.packages if component(each.name) != "cuda-cccl"]
    held = [each for each in present if not each.origin]
    found = resolve(requirements, _beside(present, target), network, pins_of(held))
    has = set(pins_of(image.packages))
    return [
        as_package(package, "extensions" if package.name in target.from_source else "build")
        for package in found
        if pins_of([package])[0] not in has
    ]


def build_tools(
    requirements: Sequence[str], image: Stack, target: Target, network: Network
) -> list[Package]:
    """Finds what a source package is built with. The image's versions serve if they can."""
    large = [
        each
        for each in image.packages
        if each.layer == "cuda" or each.origin or _is_framework(each.name)
    ]
    target = replace(_beside(large, target), flags=("--only-binary=:all:",), from_source=())
    own = [each for each in image.packages if each not in large and each.layer != "built"]
    try:
        found = resolve(requirements, target, network, pins_of(own))
    except UnsatisfiableError:
        found = resolve(requirements, target, network)
    return [as_package(each, "build") for each in found if pins_of([each])[0] not in pins_of(own)]


def _beside(present: Sequence[Package], target: Target) -> Target:
    """Makes a target for tools, which takes the packages that are `present` as they are."""
    large = [
        each.name for each in present if each.origin or each.torch_index or each.layer == "built"
    ]
    large += [each.name for each in present if _is_framework(each.name)]
    # An extension is installed, so its hashes hold. The tools that build it are free.
    hashes = [
        each
        for each in target.files.all_listed_hashes
        if name_in(each.requirement) in target.from_source
    ]
    files = Packages(indexes=target.files.indexes, listed_hashes=tuple(hashes))
    return replace(without(target, large), files=files, torch_index=None)


def _is_framework(name: str) -> bool:
    return any(recipe.is_package(name) for recipe in recipes().values())


def without(target: Target, names: Sequence[str]) -> Target:
    """A target for which `names` come from elsewhere, whatever asks for them."""
    return replace(target, supplied=(*target.supplied, *names))


def pins_of(packages: Sequence[Package | Resolved]) -> list[str]:
    return [f"{package.name}=={package.version}" for package in packages]


def as_package(found: Resolved, layer: Layer) -> Package:
    return Package(
        name=found.name,
        version=found.version,
        layer=layer,
        torch_index=found.torch_index,
        origin=found.origin,
        commit=found.commit,
        subdirectory=found.subdirectory,
        files=list(found.files.values()),
    )


def _layer(found: Resolved, target: Target) -> Layer:
    if found.name in target.from_source:
        return "source"
    names = (file.name for file in found.files.values())
    return "cuda" if sources.is_cuda_library(found.name, names) else "framework"


def _check_build(cell: Cell, packages: Sequence[Package]) -> None:
    """The wheels must be the build that the cell's name promises."""
    own = [package for package in packages if package.layer == "cuda"]
    cuda = sources.locked_cuda(own, cell.axes.cuda)
    cudnn = next((p.version for p in own if component(p.name) == "cudnn"), None)
    if cuda and cuda != cell.axes.cuda and not _is_second(cuda, cell):
        problem, remedy = f"CUDA {cuda}", f"Pass --cuda {cuda} if that is the build you want."
    elif cudnn and cell.axes.cudnn and str(major(cudnn)) != cell.axes.cudnn:
        problem, remedy = (
            f"cuDNN {cudnn}",
            f"Pass --cudnn {major(cudnn)} if that is the build you want.",
        )
    else:
        return
    message = f"{cell.id} resolved to wheels for {problem}, which is another build."
    raise UnsatisfiableError(message, remedy, "library-mismatch")


def _is_second(cuda: str, cell: Cell) -> bool:
    """Whether a library has brought this CUDA, beside the cell's own."""
    is_other = numbers(cuda)[:1] != numbers(cell.axes.cuda)[:1]
    return is_other and wheel_of("cuda-runtime", major(cuda)) in cell.needs.libraries
