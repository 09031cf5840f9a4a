"""Resolves requirements to exact files with uv, which is given no way to run a package's code."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from imagesmith._util.addresses import masked
from imagesmith._util.index_settings import ExtraIndex, with_login
from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith._util.threads import map_in_threads
from imagesmith._util.worker_processes import processor_count
from imagesmith.config.indexes import TORCH_FAMILY
from imagesmith.config.packages import Index, Packages, name_in, split_extras
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.model.platform import AMD64, Platform
from imagesmith.model.versions import numbers
from imagesmith.resolve import owners, torch_index, wheel_stubs
from imagesmith.resolve.delisted import ties_for_delisted
from imagesmith.resolve.fetch import fetch_commit, fetch_file, file_sha256
from imagesmith.resolve.hashes import HashRules
from imagesmith.resolve.hidden_needs import with_hidden_needs
from imagesmith.resolve.lockfile import LockedFile, Origin, git_archive_name
from imagesmith.resolve.metadata import REFUSAL, SourceMetadata, stated_name
from imagesmith.resolve.uv_errors import failure_of
from imagesmith.resolve.uv_run import MADE_UP_HASH, UvRun

USUAL_RETRIES = 3  # uv's own default


@dataclass(frozen=True)
class Target:
    """The system that packages are resolved for, and where they may come from."""

    python: str
    glibc: str
    torch_index: str | None = None  # the folder of PyTorch's index to use, such as cu126
    wheelhouse: Path | None = None
    platform: Platform = AMD64
    from_source: tuple[str, ...] = ()  # packages that are taken as source, and as needing nothing
    supplied: tuple[str, ...] = ()  # packages that are left out, whatever asks for them
    dependencies: bool = True
    files: Packages = field(default_factory=Packages)  # for their indexes, overrides and options
    flags: tuple[str, ...] = ()  # more for uv
    preferred: tuple[str, ...] = ()  # pins as NAME==VERSION, which uv keeps where it can
    retries: int = USUAL_RETRIES  # of a request that fails
    reads_new_sources: bool = True  # if False, uv has only the source metadata that is known
    metadata: SourceMetadata = field(default_factory=SourceMetadata, compare=False)

    @property
    def torch_family(self) -> set[str]:
        """Returns the names of the packages that come from PyTorch's index."""
        if not self.torch_index:
            return set()
        return {*TORCH_FAMILY, *self.files.from_torch_index}

    def left_as_source(self, package: "Resolved") -> bool:
        """Returns True if uv took a source archive from an index, and imagesmith asked for none."""
        is_from_an_index = package.origin in (None, "index")
        return package.is_source and is_from_an_index and package.name not in self.from_source

    @cached_property
    def hash_rules(self) -> HashRules:
        """Returns the hashes that the user's files list for this Python and platform."""
        return HashRules(self.files, self.platform.machine, self.python)


@dataclass(frozen=True)
class Resolved:
    """One package that uv chose, with the addresses of its files."""

    name: str
    version: str
    torch_index: str | None
    files: dict[str, LockedFile]  # by address
    origin: Origin | None = None
    repository: str = ""
    commit: str | None = None
    subdirectory: str | None = None
    is_folder: bool = False
    stub: str | None = None  # the SHA-256 of the archive that led to this wheel
    is_delisted: bool = False  # the main index had it once, and another tool's lock has its address

    @property
    def is_custom(self) -> bool:
        """Returns True if the files may be another build than the one that PyPI has published."""
        return bool(self.origin) and not self.is_delisted

    @cached_property
    def is_source(self) -> bool:
        """Returns True for a source archive or a git commit, and False for a wheel or a folder."""
        has_wheel = any(file.name.endswith(".whl") for file in self.files.values())
        return not (self.is_folder or has_wheel)

    def fetch(self, network: Network) -> list[Path]:
        """Downloads the package's files, or an archive of its commit, and returns their paths."""
        if self.commit:
            name = git_archive_name(self.name, self.commit)
            return [fetch_commit(self.repository, self.commit, name, network)]
        return [fetch_file(url, f.name, f.sha256, network) for url, f in self.files.items()]


Resolution = dict[str, Resolved]  # by name


def resolve(
    requirements: Sequence[str], target: Target, network: Network, constraints: Sequence[str] = ()
) -> list[Resolved]:
    """Returns the packages that satisfy the requirements, each from the index that owns its name.

    A constraint limits the version of a package, but does not ask for the package.
    """

    def resolve_with(more: Sequence[str]) -> list[Resolved]:
        return _resolve_as_declared([*requirements, *more], target, network, constraints)

    packages = resolve_with([])
    if not target.dependencies:
        return packages
    return with_hidden_needs(packages, resolve_with, target, network)


def _resolve_as_declared(
    requirements: Sequence[str], target: Target, network: Network, constraints: Sequence[str]
) -> list[Resolved]:
    """Resolves by the metadata of the packages, with the real wheel in place of each stub."""
    if target.wheelhouse:
        return _resolve(requirements, target, network, constraints)

    def ask(target: Target, pins: Sequence[str] = ()) -> list[Resolved]:
        """Resolves for a changed target, with more requirements."""

        def ask_with(files: Packages) -> list[Resolved]:
            with_files = replace(target, files=files)
            return _resolve_from_owners([*requirements, *pins], with_files, network, constraints)

        return torch_index.resolve_with_ties(ask_with, requirements, target.files, network)

    try:
        packages = ask(target)
    except UnsatisfiableError:
        ties = () if target.dependencies else ties_for_delisted(target.files, network)
        if not ties:
            raise
        names = {tie.packages[0] for tie in ties} - _tied_names(target)
        target = replace(target, files=Packages(indexes=ties) + target.files)
        packages = [replace(package, is_delisted=package.name in names) for package in ask(target)]
    if target.files.prefers_wheels and target.dependencies:
        for name in [package.name for package in packages if target.left_as_source(package)]:
            with suppress(UnsatisfiableError):
                as_wheel = replace(target, flags=(*target.flags, f"--only-binary={name}"))
                packages = ask(as_wheel)
                target = as_wheel
    return wheel_stubs.with_real_wheels(packages, ask, target, network)


def _resolve_from_owners(
    requirements: Sequence[str], target: Target, network: Network, constraints: Sequence[str]
) -> list[Resolved]:
    """Resolves with each package taken from the index that owns its name."""
    if not owners.looks_in_every_index(target.files, network):
        return _resolve(requirements, target, network, constraints)
    # uv may now pass over the index that owns a name, so such packages are tied to their owners.
    names = {name_in(text) for text in requirements if "@" not in text} - target.torch_family
    ties = owners.binding_owners(names, target.files, network)
    while True:
        packages = _resolve_with_ties(requirements, target, network, constraints, ties)
        chosen_files = {}
        for package in packages:
            if package.origin in (None, "index") and not package.torch_index:
                chosen_files[package.name] = package.files.values()
        new_ties = owners.misplaced(chosen_files, target.files, network)
        if new_ties.keys() <= ties.keys():
            return packages
        ties |= new_ties


def name_at(address: str, target: Target, network: Network) -> str:
    """Returns the name of the package that an address holds."""
    url, _ = split_extras(address)
    alone = replace(target, dependencies=False, supplied=())
    output = UvRun([], [], alone, network, unnamed=url).compile("pylock.toml")
    refusal = REFUSAL.search(output.errors)
    if refusal:
        if name := stated_name(Path(refusal[1]), target.files):
            return name
        metadata = target.metadata.learn(Path(refusal[1]))
        target.metadata.known.append(metadata)
        return metadata.name
    if output.text is None:
        raise failure_of([address], output.errors, target.wheelhouse, None, network)
    return str(tomllib.loads(output.text)["packages"][0]["name"])


def pythons_with_wheels(pin: str, target: Target, network: Network) -> set[str]:
    """Returns the Pythons for which the release NAME==VERSION has wheels on this platform."""
    tag = rf"-cp3(\d+)-cp3\d+m?-[\w.]*manylinux[\w.]*_{target.platform.machine}"
    # uv lists only the wheels for the Python that it is given, and for later Pythons.
    for oldest in range(7, numbers(target.python)[1] + 1):
        anywhere = replace(target, dependencies=False, flags=("--universal",), python=f"3.{oldest}")
        output = UvRun([pin], [], anywhere, network).compile("pylock.toml")
        if output.text is not None:
            return {f"3.{minor}" for minor in re.findall(tag, output.text)}
    return set()


def _resolve_with_ties(
    requirements: Sequence[str],
    target: Target,
    network: Network,
    constraints: Sequence[str],
    ties: dict[str, ExtraIndex],
) -> list[Resolved]:
    """Resolves with each package in `ties` taken only from its index."""
    indexes = [Index(owner.url, (name,), True, owner.flat) for name, owner in ties.items()]
    files = target.files + Packages(indexes=tuple(indexes))
    try:
        return _resolve(requirements, replace(target, files=files), network, constraints)
    except UnsatisfiableError as error:
        if not ties:
            raise
        sources = some(f"{name} from {owner.url}" for name, owner in ties.items())
        message = masked(f"{error}\nThe settings of uv or pip make these come only: {sources}.")
        raise UnsatisfiableError(message, error.finding.remedy, error.finding.code) from None


def _resolve(
    requirements: Sequence[str], target: Target, network: Network, constraints: Sequence[str]
) -> list[Resolved]:
    """Runs uv, and finds out which packages come from an index that a build does not use."""
    tied = _tied_names(target)
    overridden = _overridden_and_tied(tied, requirements, target, network, constraints)
    target = _with_overrides_by_address(overridden, target, network)
    run = UvRun(requirements, constraints, target, network)
    entries = run.packages()
    # uv ties only direct requirements to an index, so it must be asked for the others too.
    tied -= {*map(name_in, requirements), *overridden}
    indirect = [entry["name"] for entry in entries if entry["name"] in tied]
    if indirect:
        run = UvRun([*requirements, *indirect], constraints, target, network)
        entries = run.packages()
    elsewhere: set[str] = set()
    if not target.wheelhouse and _may_be_from_elsewhere(entries, target, network):
        elsewhere = run.names_from_other_indexes()

    def read(entry: dict[str, Any]) -> Resolved:
        name = entry["name"]
        return overridden.get(name) or _read_entry(entry, name in elsewhere, target, network)

    if target.wheelhouse:  # its wheels must be hashed
        return map_in_threads(read, entries, processor_count())
    return list(map(read, entries))


def _tied_names(target: Target) -> set[str]:
    """Names the packages that come only from an index of their own."""
    names = set(target.torch_family)
    for index in target.files.indexes:
        names.update(index.packages)
    return names


def _overridden_and_tied(
    tied: set[str],
    requirements: Sequence[str],
    target: Target,
    network: Network,
    constraints: Sequence[str],
) -> Resolution:
    """Resolves each package that has both an override and an index of its own, with nothing else.

    `uv pip compile` would forget the index of an overridden package.
    """
    files = target.files
    names = set() if target.wheelhouse else tied - set(target.supplied)
    overrides = [text for text in files.overrides if name_in(text) in names and "@" not in text]
    if not overrides:
        return {}
    names = set(map(name_in, overrides))
    ours = [text for text in requirements if text not in files.requirements]
    wanted = overrides + [text for text in ours if name_in(text) in names]
    alone = replace(target, dependencies=False, files=replace(files, overrides=()))
    return {package.name: package for package in _resolve(wanted, alone, network, constraints)}


def _with_overrides_by_address(packages: Resolution, target: Target, network: Network) -> Target:
    """Returns the target with the overrides of these packages pointing to their files."""
    if not packages:
        return target
    overrides = []
    for text in target.files.overrides:
        if name_in(text) in packages:
            requirement = Requirement(text)
            address = next(iter(packages[name_in(text)].files))
            requirement.url = with_login(address, *(network.login_for(address) or ("", "")))
            requirement.specifier = SpecifierSet()
            text = str(requirement)
        overrides.append(text)
    return replace(target, files=replace(target.files, overrides=tuple(overrides)))


def _may_be_from_elsewhere(entries: list[dict[str, Any]], target: Target, network: Network) -> bool:
    """Returns False if all packages surely come from the indexes that a build uses too."""
    others = [index for index in network.searched if index.url not in network.extra_indexes]
    if target.files.indexes or target.files.torch_folders:
        return True
    if any(not index.is_local for index in others):
        return True
    if not others:
        return False
    for entry in entries:
        for file in (*entry.get("wheels", []), entry.get("sdist")):
            if file and not file.get("url", "").startswith("http"):
                return True
    return False


def _read_entry(
    entry: dict[str, Any], is_elsewhere: bool, target: Target, network: Network
) -> Resolved:
    """Turns one package of uv's pylock.toml into a `Resolved`."""
    name, version = entry["name"], entry.get("version", "0")
    if "directory" in entry:
        return Resolved(name, version, None, {}, is_folder=True)
    if "vcs" in entry:
        git = entry["vcs"]
        return Resolved(
            name, version, None, {}, "git", git["url"], git["commit-id"], git.get("subdirectory")
        )
    archive = entry.get("archive", {})
    origin: Origin | None = None
    torch_folder = None
    if archive:
        origin = "address" if "url" in archive else "file"
    elif is_elsewhere:
        origin = "index"
    elif name in target.torch_family:
        torch_folder = target.torch_index
    files = _allowed_files(entry, origin, target, network)
    subdirectory = archive.get("subdirectory")
    return Resolved(name, version, torch_folder, files, origin, subdirectory=subdirectory)


def _allowed_files(
    entry: dict[str, Any], origin: Origin | None, target: Target, network: Network
) -> dict[str, LockedFile]:
    """Returns a package's wheels, or else its source, less the files whose hash is not listed."""
    name, version = entry["name"], entry.get("version", "0")
    kinds = [entry.get("wheels", [])]
    source = entry.get("archive") or entry.get("sdist")
    if source:
        kinds.append([source])
    offered: list[LockedFile] = []
    for listed in kinds:
        files = dict(_read_file(file, origin, network) for file in listed)
        allowed = target.hash_rules.allowed_files(name, version, files, network)
        if allowed:
            return allowed
        offered += files.values()
    raise target.hash_rules.mismatch(name, version, offered)


def _read_file(
    file: dict[str, Any], origin: Origin | None, network: Network
) -> tuple[str, LockedFile]:
    """Returns a file's address and its entry for the lock.

    A file from one of the user's own addresses is fetched if nothing states its hash.
    """
    address = file.get("url") or Path(file["path"]).as_uri()
    name = Path(unquote(urlsplit(address).path)).name
    sha256, size = file.get("hashes", {}).get("sha256"), file.get("size")
    if sha256 and sha256.startswith(MADE_UP_HASH):
        sha256 = None
    if address.startswith("file:") or (origin and not sha256):
        path = fetch_file(address, name, None, network)
        sha256, size = sha256 or file_sha256(path), path.stat().st_size
    if not sha256:
        raise HostError(
            f"The package index gives no SHA-256 for {name}, so it cannot be locked.",
            "Use an index that lists hashes, or download it and build with --wheelhouse.",
        )
    return address, LockedFile(name=name, sha256=sha256, size=size)
