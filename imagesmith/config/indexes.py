"""Reads what the address of an index in a user's file stands for. Pure, except for .netrc."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagesmith._util.index_settings import PYPI_ADDRESS, as_address
from imagesmith._util.network import checked_address
from imagesmith.config.packages import Index, Packages, Priority, applies

_TORCH_BUILD = re.compile(r"(?P<root>.*)/(?P<local>cu\d{2,3}|cpu)(/torch_stable\.html)?/?")
_LOCAL_VERSION = re.compile(r"\d(?:\+|%2B)(cu\d{2,3}|cpu)(-|$)")
_TORCH_HOST = "download.pytorch.org"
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
        return Packages()
    is_official = urlsplit(address).hostname == _TORCH_HOST
    if is_official and address.endswith("/whl/torch_stable.html"):  # a pin names the build
        return Packages()
    match = _TORCH_BUILD.fullmatch(address)
    if match and _is_torch_index(match["root"], address, packages):
        mirror = "" if is_official else checked_address(match["root"])
        return torch_build(match["local"], packages or _ALSO_BUILT) + Packages(torch_index=mirror)
    if not address.startswith("file:"):
        slash = "/" if address.endswith("/") else ""
        address = checked_address(address) + slash
        if default and not flat:
            return Packages(index_url=address.rstrip("/"))
    return Packages(indexes=(Index(address, packages, explicit, flat, priority),))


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


def with_torch_build(packages: Packages, machine: str) -> Packages:
    """Chooses the build that a pin such as torch==2.4.1+cu121 names, whatever the index says."""
    builds: dict[str, str] = {}
    for text in (*packages.locked, *packages.requirements, *packages.constraints):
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
