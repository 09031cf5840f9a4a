"""The Python packages that the user's files ask for, and where they say to find them. Pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagesmith.config.conda_request import CondaRequest

_HASH_FRAGMENT = re.compile(r"(?<=[#&])(md5|sha1|sha224|sha256|sha384|sha512)=([0-9a-fA-F]+)&?")
PYTHONS = tuple(f"3.{minor}" for minor in range(8, 17))  # those that markers are tried with

# When an index is searched. A "normal" index comes before the main index, but the files of a
# "normal" page of links only compete with the main index's, as with pip's --find-links.
Priority = Literal["high", "normal", "low"]


@dataclass(frozen=True)
class Index:
    """A package index, or a page or folder of links, that the user's files name."""

    url: str = field(repr=False)
    packages: tuple[str, ...] = ()  # these come only from this index
    explicit: bool = False  # no other package comes from this index
    flat: bool = False  # a page or a folder of links
    priority: Priority = "normal"


@dataclass(frozen=True)
class TorchFolder:
    """A folder of PyTorch's index that the user's files name, and which packages it serves.

    named: only `packages`. missing: what the main index lacks. builds: PyTorch's own builds too.
    all: every package that it has. main: the same, but it replaces PyPI in the files.
    """

    name: str  # such as cu126 or nightly/cu128
    serves: Literal["named", "missing", "builds", "all", "main"]
    packages: tuple[str, ...] = ()
    follows_the_image: bool = False  # it is torch's own folder, so the matrix's CUDA replaces it

    @property
    def has_prereleases(self) -> bool:
        """Returns True for a folder of nightlies or of release candidates."""
        return "/" in self.name

    @property
    def is_searched(self) -> bool:
        """Returns True if the folder supplies what the main index lacks, as a nightly's triton."""
        return self.serves != "named" or self.has_prereleases


@dataclass(frozen=True)
class LocalPackage:
    """A folder of the user's own code, which is installed last."""

    name: str
    folder: Path
    version: str = ""  # empty if only its build can tell


class LockedAddress(NamedTuple):
    """Where another tool's lock says that a file of a package is."""

    package: str
    version: str
    file_name: str
    url: str


@dataclass(frozen=True)
class ListedHashes:
    """The hashes that one line allows for the files of a package."""

    requirement: str = field(repr=False)  # or an address that does not name its package
    hashes: tuple[str, ...]  # each as ALGORITHM:DIGEST
    place: str  # of the line, for errors
    version: str = ""  # if they hold for one release only

    @property
    def is_all_sha256(self) -> bool:
        """Returns True if no hash is of another kind than SHA-256."""
        return all(text.startswith("sha256:") for text in self.hashes)


@dataclass(frozen=True)
class Distribution:
    """A Python package that a conda package holds, as its metadata describes it."""

    name: str
    version: str
    requires: tuple[str, ...]


class Installed(Protocol):
    """A solved conda environment, on top of which the Python packages are installed."""

    key: str  # in the lock
    digest: str  # of its packages
    may_be_replaced: bool  # pip replaces a package that is in its way, and pixi does not
    has_cuda: bool
    has_nvcc: bool

    @property
    def distributions(self) -> Sequence[Distribution]:
        """Returns the Python packages that are there already."""


@dataclass(frozen=True, repr=False)  # the addresses may hold credentials
class Packages:
    """All that some of the user's files say about Python packages. `+` joins two of these."""

    requirements: tuple[str, ...] = ()
    unnamed: tuple[str, ...] = ()  # addresses that do not say which package they hold
    folders: tuple[LocalPackage, ...] = ()  # what these need is among the requirements
    locked: tuple[str, ...] = ()  # all of another tool's lock, to be kept exactly
    hashes: tuple[tuple[str, str], ...] = ()  # by file name, from that lock
    locked_addresses: tuple[LockedAddress, ...] = ()  # of the files in that lock
    listed_hashes: tuple[ListedHashes, ...] = ()  # from --hash, or from that lock
    fully_hashed: tuple[str, ...] = ()  # requirements whose dependencies need hashes too
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    indexes: tuple[Index, ...] = ()
    index_url: str = ""  # in place of PyPI
    keeps_pypi: bool = False  # PyPI is named as an extra index, beside `index_url`
    index_strategy: str = ""  # uv's, if the project sets one
    upload_limits: tuple[tuple[str, str], ...] = ()  # an index, and its `exclude-newer` as TOML
    prefers_wheels: bool = False  # an older wheel comes before a newer source
    uv_flags: tuple[str, ...] = ()
    uv_settings: tuple[str, ...] = ()  # lines of a uv.toml
    uv_tables: tuple[str, ...] = ()  # whole tables of a uv.toml, which follow those lines
    # A package, a tool for its build, and whether that must have the version in the image.
    build_tools: tuple[tuple[str, str, bool], ...] = ()
    build_constraints: tuple[tuple[str, str], ...] = ()  # a package, or "" for all, and a limit
    build_variables: tuple[tuple[str, str, str], ...] = ()  # a package, a name and a value
    config_settings: tuple[tuple[str, str], ...] = ()  # a package, or "" for all, and KEY=VALUE
    python: tuple[str, ...] = ()  # specifiers
    usual_python: str = ""  # taken if it fits
    cuda: str = ""  # the CUDA that the files name
    torch_build: str = ""  # such as cu121 or cpu, if they name PyTorch's index
    torch_index: str = ""  # the mirror of that index which they name
    torch_folders: tuple[TorchFolder, ...] = ()
    from_torch_index: tuple[str, ...] = ()  # beside torch and its companions
    apt: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    notices: tuple[str, ...] = ()  # about what was passed over
    files: tuple[Path, ...] = ()  # the files that were read
    conda: tuple[CondaRequest, ...] = ()  # installed before the Python packages
    installed: Installed | None = None  # `conda`, once it is solved for an image

    def __add__(self, other: "Packages") -> "Packages":
        """Joins the lists of both. For a single value, this object's wins unless it is empty."""
        joined: dict[str, Any] = {}
        for name in (attribute.name for attribute in fields(self)):
            first, second = getattr(self, name), getattr(other, name)
            if isinstance(first, tuple):
                joined[name] = first + second
            else:
                joined[name] = first or second
        return Packages(**joined)

    def named(self, names: Sequence[str]) -> "Packages":
        """Turns the `unnamed` addresses into requirements. `names` has the package of each."""
        if not names:
            return self
        texts = {}
        for name, address in zip(names, self.unnamed, strict=True):
            url, extras = split_extras(address)
            texts[address] = f"{name}{extras} @ {url}"
        listed_hashes = [
            replace(listed, requirement=texts.get(listed.requirement, listed.requirement))
            for listed in self.listed_hashes
        ]
        return replace(
            self,
            requirements=(*self.requirements, *texts.values()),
            unnamed=(),
            listed_hashes=tuple(listed_hashes),
            fully_hashed=tuple(texts.get(text, text) for text in self.fully_hashed),
        )

    @property
    def all_listed_hashes(self) -> list[ListedHashes]:
        """Returns the hashes for every named package, with those that end an address."""
        lists = [listed for listed in self.listed_hashes if listed.requirement not in self.unnamed]
        for text in (*self.requirements, *self.constraints, *self.overrides):
            if in_address := hash_in_address(text):
                lists.append(ListedHashes(text, (in_address,), "its address"))
        return lists

    def config_settings_of(self, name: str) -> tuple[str, ...]:
        """Returns each KEY=VALUE that the build backend of a package is given."""
        settings = [setting for package, setting in self.config_settings if package in ("", name)]
        return tuple(dict.fromkeys(settings))

    def build_variables_of(self, name: str) -> dict[str, str]:
        """Returns the environment variables that the files set for the build of a package."""
        return {key: value for package, key, value in self.build_variables if package == name}

    @property
    def is_empty(self) -> bool:
        """Returns True if nothing is to be installed."""
        return not (self.requirements or self.unnamed or self.folders or self.locked)

    @property
    def addresses(self) -> list[str]:
        """Returns the address of every file, repository and index. They may hold credentials."""
        urls = []
        for text in (*self.requirements, *self.locked):
            if "@" in text and (url := Requirement(text).url):
                urls.append(url)
        urls += self.unnamed
        urls += [index.url for index in self.indexes]
        for request in self.conda:
            urls += [channel.address for channel in request.all_channels if channel.address]
        return [url.removeprefix("git+") for url in urls]


def hash_in_address(text: str) -> str | None:
    """Returns ALGORITHM:DIGEST if the address in `text` has a fragment such as #sha256=DIGEST."""
    fragment = _HASH_FRAGMENT.search(text)
    if fragment:
        return f"{fragment[1]}:{fragment[2].lower()}"
    return None


def without_address_hashes(text: str) -> str:
    """Removes each fragment such as #sha256=DIGEST from the addresses in `text`."""
    return _HASH_FRAGMENT.sub("", text)


def split_extras(address: str) -> tuple[str, str]:
    """Splits `ADDRESS[a,b]` into the address and `[a,b]`. The second part may be empty."""
    match = re.search(r"\[[\w.,\s-]*\]$", address)
    if match is None:
        return address, ""
    return address[: match.start()], match[0]


@lru_cache(maxsize=1 << 14)  # parsing is slow, and each resolution asks of every requirement
def name_in(requirement: str) -> str:
    """Returns the normalised name of the package that a requirement asks for."""
    return canonicalize_name(Requirement(requirement).name)


def decided_marker(holds: bool) -> str:
    """Returns a marker that always holds in an image, or a marker that never does."""
    return "os_name == 'posix'" if holds else "os_name == 'never'"


def python_versions_marker(pythons: Sequence[str]) -> str:
    """Returns a marker that holds for these Pythons. For all Pythons, the marker is empty."""
    if set(pythons) == set(PYTHONS):
        return ""
    return " or ".join(f"python_version == '{python}'" for python in pythons)


def applies(requirement: Requirement, machine: str, python: str) -> bool:
    """Returns True if a requirement's marker holds in a Linux image with this CPU and Python."""
    image = {
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": machine,
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "python_version": ".".join(python.split(".")[:2]),
        "python_full_version": python if python.count(".") > 1 else f"{python}.99",
        "extra": "",
    }
    return requirement.marker is None or requirement.marker.evaluate(image)
