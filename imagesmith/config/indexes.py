"""Reads what the address of an index in a user's file stands for. Pure, except for .netrc."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagesmith._util.index_settings import PYPI_ADDRESS, TORCH_HOST, as_address
from imagesmith._util.network import checked_address
from imagesmith.config.packages import Index, Packages, Priority, TorchFolder, applies

_TORCH_BUILD = re.compile(
    r"(?P<root>.*?)/(?P<folder>(nightly/|test/)?(cu\d{2,3}|cpu))(/torch_\w+\.html)?/?"
)
_LOCAL_VERSION = re.compile(r"\d(?:\+|%2B)(cu\d{2,3}|cpu)(-|$)")
TORCH_FAMILY = ("torch", "torchvision", "torchaudio")
# PyTorch builds these too for each CUDA. The rest of its index is a stale copy of PyPI.
_ALSO_BUILT = ("xformers",)


def index_at(
    location: str,
    folder: Path,
    *,
    packages: tuple[str, ...] = (),
    default: bool = False,
    explicit: bool = False,
    flat: bool = False,
    priority: Priority = "normal",
) -> Packages:
    """Returns the settings that an index stands for. A relative path starts from `folder`.

    PyPI and PyTorch's index are recognised, so that the host's mirrors can stand in for them.
    A `default` index replaces PyPI. The other keywords are those of `Index`.
    """
    address = as_address(location, folder)
    if PYPI_ADDRESS.fullmatch(address):
        return Packages(keeps_pypi=not (default or explicit))
    is_official = urlsplit(address).hostname == TORCH_HOST
    if is_official and address.endswith("/whl/torch_stable.html"):  # a pin names the build
        return Packages()
    match = _TORCH_BUILD.fullmatch(address)
    if match and _is_torch_index(match["root"], address, packages):
        mirror = "" if is_official else checked_address(match["root"])
        torch_folder = _torch_folder(match["folder"], packages, default, priority)
        settings = Packages(torch_index=mirror, torch_folders=(torch_folder,))
        if torch_folder.serves == "missing" or torch_folder.has_prereleases:
            return settings  # only the torch that is found there can tell its CUDA
        return torch_build(torch_folder.name, packages or _ALSO_BUILT) + settings
    if not address.startswith("file:"):
        slash = "/" if address.endswith("/") else ""
        address = checked_address(address) + slash
        if default and not flat:
            return Packages(index_url=address.rstrip("/"))
    return Packages(indexes=(Index(address, packages, explicit, flat, priority),))


def _torch_folder(
    name: str, packages: tuple[str, ...], default: bool, priority: Priority
) -> TorchFolder:
    """Returns a folder of PyTorch's index. The arguments are those of `index_at`."""
    if packages:
        return TorchFolder(name, "named", packages)
    if default:
        return TorchFolder(name, "main")
    return TorchFolder(name, "missing" if priority == "low" else "builds")


def _is_torch_index(root: str, address: str, packages: tuple[str, ...]) -> bool:
    """Returns True if an address of the form ROOT/cu126 serves torch.

    The form alone does not tell, because other projects lay their wheels out as PyTorch does.
    """
    if not re.search(r"/whl$|torch[\w-]*$", root):
        return False
    host_and_path = re.sub(r"^\w+://([^/]*@)?", "", address)
    return "torch" in packages or "torch" in host_and_path


def torch_build(local: str, packages: tuple[str, ...] = ()) -> Packages:
    """Returns the settings that choose one of PyTorch's builds, for torch and for `packages`.

    `local` is the part of torch's version after the plus, such as cu121.
    """
    match = re.fullmatch(r"cu(\d+)(\d)", local)
    cuda = f"{match[1]}.{match[2]}" if match else ""
    return Packages(cuda=cuda, torch_build=local, from_torch_index=packages)


def with_indexes_settled(packages: Packages, machine: str) -> Packages:
    """Decides what only all the files together tell: the main index, and the build of torch."""
    folders = list(dict.fromkeys(packages.torch_folders))
    if packages.keeps_pypi and packages.index_url:
        indexes = (*packages.indexes, Index(packages.index_url))
        packages = replace(packages, index_url="", indexes=indexes)
    if packages.torch_build:
        packages = _with_the_build_for_torch(packages, folders)
    packages = with_torch_build(packages, machine)
    for number, folder in enumerate(folders):
        serves = "builds" if packages.keeps_pypi and folder.serves == "main" else folder.serves
        is_torchs_own = folder.name == packages.torch_build
        folders[number] = replace(folder, serves=serves, follows_the_image=is_torchs_own)
    own_source: set[str] = set()
    for folder in folders:
        if not folder.follows_the_image:
            own_source.update(folder.packages)
    beside_torch = [name for name in packages.from_torch_index if name not in own_source]
    return replace(packages, torch_folders=tuple(folders), from_torch_index=tuple(beside_torch))


def _with_the_build_for_torch(packages: Packages, folders: list[TorchFolder]) -> Packages:
    """Takes the build from the folder that serves torch, and not from another package's folder."""
    for_torch = [folder for folder in folders if "torch" in folder.packages]
    for_torch += [folder for folder in folders if folder.serves in ("builds", "all", "main")]
    for_torch += [folder for folder in folders if set(folder.packages) & set(TORCH_FAMILY)]
    if not folders or (for_torch and for_torch[0].name == packages.torch_build):
        return packages
    if not for_torch or for_torch[0].has_prereleases:
        return replace(packages, cuda="", torch_build="")
    build = torch_build(for_torch[0].name)
    return replace(packages, cuda=build.cuda, torch_build=build.torch_build)


def with_torch_build(packages: Packages, machine: str) -> Packages:
    """Chooses the build that a pin such as torch==2.4.1+cu121 names, whatever the index says."""
    builds: dict[str, str] = {}
    for text in packages.locked + packages.requirements + packages.constraints:
        if not re.search(r"(\+|%2B)c", text):
            continue
        pin = Requirement(text)
        match = _LOCAL_VERSION.search(pin.url or str(pin.specifier))
        if match and applies(pin, machine, "3.12"):
            builds[canonicalize_name(pin.name)] = match[1]
    also_built = tuple(name for name in _ALSO_BUILT if name in builds)
    for name in TORCH_FAMILY:
        if name in builds:
            return torch_build(builds[name], also_built) + packages
    return packages
