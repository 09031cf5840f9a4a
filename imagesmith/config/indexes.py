"""Reads what the address of an index in a user's file stands for. Pure but for .netrc."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagesmith._util.network import checked_address
from imagesmith.config.packages import Index, Packages, applies

_PYPI = re.compile(r"https?://pypi\.(python\.)?org/(simple|pypi)/?")
_TORCH_BUILD = re.compile(r"(.*)/(cu\d{2,3}|cpu)(/torch_stable\.html)?/?")
_TORCH_HOST = "download.pytorch.org"
TORCH_FAMILY = ("torch", "torchvision", "torchaudio")
# PyTorch builds these too for each CUDA. The rest of its index is a stale copy of PyPI.
_ALSO_BUILT = ("xformers",)


def index_at(
    address: str,
    folder: Path,
    *,
    packages: tuple[str, ...] = (),
    default: bool = False,
    explicit: bool = False,
    flat: bool = False,
) -> Packages:
    """PyPI and PyTorch's index are known, so that the host's mirrors can stand in for them."""
    if "://" not in address:
        address = (folder / Path(address).expanduser()).resolve().as_uri()
    if _PYPI.fullmatch(address):
        return Packages()
    is_official = urlsplit(address).hostname == _TORCH_HOST
    if is_official and address.endswith("/whl/torch_stable.html"):  # a pin names the build
        return Packages()
    found = _TORCH_BUILD.fullmatch(address)
    if found and re.search(r"/whl$|torch[\w-]*$", found[1]) and _serves_torch(address, packages):
        mirror = "" if is_official else checked_address(found[1])
        return torch_build(found[2], packages or _ALSO_BUILT) + Packages(torch_index=mirror)
    if not address.startswith("file:"):
        address = checked_address(address) + ("/" if address.endswith("/") else "")
    if default and not address.startswith("file:"):
        return Packages(index_url=address.rstrip("/"))
    return Packages(indexes=(Index(address, packages, explicit, flat),))


def _serves_torch(address: str, packages: tuple[str, ...]) -> bool:
    """Other projects lay their wheels out as PyTorch does."""
    return "torch" in packages or "torch" in re.sub(r"^\w+://([^/]*@)?", "", address)


def torch_build(local: str, packages: tuple[str, ...] = ()) -> Packages:
    """`local` is the part of torch's version after the plus, such as cu121."""
    found = re.fullmatch(r"cu(\d+)(\d)", local)
    cuda = f"{found[1]}.{found[2]}" if found else ""
    return Packages(cuda=cuda, torch_build=local, from_torch_index=packages)


def with_torch_build(found: Packages, machine: str) -> Packages:
    """A pin such as torch==2.4.1+cu121 names the build, whatever index the files give."""
    pins = [*found.locked, *found.requirements, *found.constraints]
    builds: dict[str, str] = {}
    for pin in (Requirement(text) for text in pins if re.search(r"(\+|%2B)c", text)):
        named = re.search(r"\d(?:\+|%2B)(cu\d{2,3}|cpu)(-|$)", pin.url or str(pin.specifier))
        if named and applies(pin, machine, "3.12"):
            builds[canonicalize_name(pin.name)] = named[1]
    local = next((builds[name] for name in TORCH_FAMILY if name in builds), None)
    if local is None:
        return found
    return torch_build(local, tuple(name for name in _ALSO_BUILT if name in builds)) + found
