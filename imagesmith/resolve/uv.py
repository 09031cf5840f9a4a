"""Resolves requirements to exact files with uv, which is given no way to run a package's code."""

import json
import os
import re
import subprocess
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from uv import find_uv_bin

from imagesmith._util import paths, scratch
from imagesmith._util.addresses import masked, without_login
from imagesmith._util.index_settings import ExtraIndex
from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.config.indexes import TORCH_FAMILY
from imagesmith.config.packages import (
    Index,
    Packages,
    name_in,
    split_extras,
    without_address_hashes,
)
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.model.platform import AMD64, Platform
from imagesmith.model.versions import numbers
from imagesmith.resolve import owners
from imagesmith.resolve.fetch import fetch_commit, fetch_file, file_sha256
from imagesmith.resolve.hashes import HashRules
from imagesmith.resolve.lockfile import LockedFile, Origin, git_archive_name
from imagesmith.resolve.metadata import REFUSAL, Metadata, SourceMetadata, guarded_python
from imagesmith.resolve.uv_errors import failure_of

_MANYLINUX_MINORS = (17, 28, *range(31, 41))  # those that uv can target
_MOST_SOURCES = 60  # whose metadata one resolution may look up


@dataclass(frozen=True)
class Target:
    python: str
    glibc: str
    torch_index: str | None = None
    wheelhouse: Path | None = None
    platform: Platform = AMD64
    from_source: tuple[str, ...] = ()  # taken as source, and as needing nothing
    supplied: tuple[str, ...] = ()  # left out, whatever asks for them
    dependencies: bool = True
    files: Packages = field(default_factory=Packages)  # for their indexes, overrides and options
    flags: tuple[str, ...] = ()  # more for uv
    metadata: SourceMetadata = field(default_factory=SourceMetadata, compare=False)

    @property
    def torch_family(self) -> set[str]:
        """The packages that come from PyTorch's index."""
        return {*TORCH_FAMILY, *self.files.from_torch_index} if self.torch_index else set()

    @cached_property
    def hash_rules(self) -> HashRules:
        """Returns the hashes that the user's files list for this Python and platform."""
        return HashRules(self.files, self.platform.machine, self.python)


@dataclass(frozen=True)
class Resolved:
    name: str
    version: str
    torch_index: str | None
    files: dict[str, LockedFile]  # by address
    origin: Origin | None = None
    repository: str = ""
    commit: str | None = None
    subdirectory: str | None = None
    is_folder: bool = False

    @property
    def is_source(self) -> bool:
        return not (self.is_folder or any(f.name.endswith(".whl") for f in self.files.values()))

    def fetch(self, network: Network) -> list[Path]:
        if self.commit:
            name = git_archive_name(self.name, self.commit)
            return [fetch_commit(self.repository, self.commit, name, network)]
        return [fetch_file(url, f.name, f.sha256, network) for url, f in self.files.items()]


Found = dict[str, Resolved]  # by name


def resolve(
    requirements: Sequence[str], target: Target, network: Network, pins: Sequence[str] = ()
) -> list[Resolved]:
    """`pins` are constraints: they hold a package to a version, but do not ask for it."""
    if target.wheelhouse or not _may_look_further(target.files, network):
        return _resolve(requirements, target, network, pins)
    # uv may now pass over the index that owns a name, so such packages are tied to their owners.
    names = {name_in(text) for text in requirements if "@" not in text} - target.torch_family
    ties = owners.binding_owners(names, target.files, network)
    while True:
        packages = _resolve_with_ties(requirements, target, network, pins, ties)
        chosen = {
            package.name: package.files.values()
            for package in packages
            if package.origin in (None, "index") and not package.torch_index
        }
        new_ties = owners.misplaced(chosen, target.files, network)
        if new_ties.keys() <= ties.keys():
            return packages
        ties |= new_ties


def _may_look_further(files: Packages, network: Network) -> bool:
    """Returns True if one of pip's indexes is in use: pip does not stop at the first index."""
    return any(not index.comes_first for index in owners.search_order(files, network))


def _resolve_with_ties(
    requirements: Sequence[str],
    target: Target,
    network: Network,
    pins: Sequence[str],
    ties: dict[str, ExtraIndex],
) -> list[Resolved]:
    """Resolves with each package in `ties` taken only from its index."""
    indexes = [Index(owner.url, (name,), True, owner.flat) for name, owner in ties.items()]
    files = target.files + Packages(indexes=tuple(indexes))
    try:
        return _resolve(requirements, replace(target, files=files), network, pins)
    except UnsatisfiableError as error:
        if not ties:
            raise
        sources = some(f"{name} from {owner.url}" for name, owner in ties.items())
        message = masked(f"{error}\nThe settings of uv or pip make these come only: {sources}.")
        raise UnsatisfiableError(message, error.finding.remedy, error.finding.code) from None


def _resolve(
    requirements: Sequence[str], target: Target, network: Network, pins: Sequence[str]
) -> list[Resolved]:
    """Runs uv, and finds out which packages come from an index that a build does not use."""
    run = _Run(requirements, pins, target, network)
    packages = run.packages()
    tied = {*target.torch_family, *(n for index in target.files.indexes for n in index.packages)}
    direct = set(map(name_in, requirements))
    if strays := [package["name"] for package in packages if package["name"] in tied - direct]:
        # uv ties only direct requirements to an index.
        run = _Run([*requirements, *strays], pins, target, network)
        packages = run.packages()
    elsewhere: set[str] = set()
    if not target.wheelhouse and _may_be_from_elsewhere(packages, target, network):
        elsewhere = run.from_other_indexes()
    return [
        _resolved(package, package["name"] in elsewhere, target, network) for package in packages
    ]


def _may_be_from_elsewhere(
    packages: list[dict[str, Any]], target: Target, network: Network
) -> bool:
    """Returns False if all `packages` surely come from the indexes that a build uses too."""
    others = [index for index in network.searched if index.url not in network.extra_indexes]
    if target.files.indexes or any(not index.is_local for index in others):
        return True
    for package in packages if others else ():
        for entry in filter(None, [*package.get("wheels", []), package.get("sdist")]):
            if not entry.get("url", "").startswith("http"):
                return True
    return False


def name_at(address: str, target: Target, network: Network) -> str:
    """Finds out which package an address holds."""
    run = _Run(
        [], [], replace(target, dependencies=False, supplied=()), network, split_extras(address)[0]
    )
    done = run.compile("pylock.toml")
    if refused := REFUSAL.search(done.stderr):
        target.metadata.known.append(found := target.metadata.learn(Path(refused[1])))
        return found.name
    if done.returncode:
        raise failure_of([address], done.stderr, target.wheelhouse, None, network)
    return str(tomllib.loads(done.stdout)["packages"][0]["name"])


def pythons_with_wheels(pin: str, target: Target, network: Network) -> set[str]:
    """Returns the Pythons for which a release has wheels on this platform."""
    tag = rf"-cp3(\d+)-cp3\d+m?-[\w.]*manylinux[\w.]*_{target.platform.machine}"
    for oldest in range(7, numbers(target.python)[1] + 1):  # uv lists them from the one it is given
        anywhere = replace(target, dependencies=False, flags=("--universal",), python=f"3.{oldest}")
        done = _Run([pin], [], anywhere, network).compile("pylock.toml")
        if not done.returncode:
            return {f"3.{minor}" for minor in re.findall(tag, done.stdout)}
    return set()


@dataclass(frozen=True)
class _Run:
    requirements: Sequence[str]
    pins: Sequence[str]
    target: Target
    network: Network
    unnamed: str = ""

    def packages(self) -> list[dict[str, Any]]:
        """Each time that uv would build a package to learn its needs, it is told them instead."""
        target = self.target
        for _ in range(_MOST_SOURCES):
            done = self.compile("pylock.toml")
            if not done.returncode:
                return list(tomllib.loads(done.stdout).get("packages", ()))
            refused = REFUSAL.search(done.stderr)
            found = target.metadata.learn(Path(refused[1])) if refused else None
            if found and (asked := re.search(r"build `([\w.-]+)==([^`]+)`", done.stderr)):
                found = replace(found, name=asked[1], version=asked[2])  # as the index has it
            if found is None or found in target.metadata.known:
                index = target.torch_index
                raise failure_of(
                    self.requirements, done.stderr, target.wheelhouse, index, self.network
                )
            target.metadata.known.append(found)
        raise UnsatisfiableError(
            f"No fitting release was found among {_MOST_SOURCES} source archives; the last was "
            f"{target.metadata.known[-1].name} {target.metadata.known[-1].version}.",
            "Pin that package, or loosen what conflicts with it.",
            "unresolvable",
        )

    def from_other_indexes(self) -> set[str]:
        """Names the packages that come from an index in the user's files."""
        network = self.network
        usual = [
            network.index,
            *network.extra_indexes,
            f"{network.torch_index}/{self.target.torch_index}",
        ]
        text = self.compile("requirements.txt", "--emit-index-annotation", "--no-annotate").stdout
        sources = re.findall(r"^([\w.-]+)==(?:.*\\\n)*.*\n +# from (\S+)", text, re.MULTILINE)
        known = {without_login(url).rstrip("/") for url in usual}
        return {name for name, url in sources if without_login(url).rstrip("/") not in known}

    def compile(self, form: str, *flags: str) -> subprocess.CompletedProcess[str]:
        target, network = self.target, self.network
        env = {
            k: v for k, v in network.tool_env().items() if not k.startswith("UV_") or "HTTP" in k
        }
        env["UV_NO_WRAP"] = "1"
        if not target.wheelhouse:  # in the environment, where other users cannot read credentials
            env["UV_DEFAULT_INDEX"] = network.index
        never = [f"{name}; sys_platform == 'never'" for name in target.supplied]
        overrides = [
            each for each in target.files.overrides if name_in(each) not in target.supplied
        ]
        files = {
            "pyproject.toml": self._project(),
            "uv.toml": self._settings(),
            "unnamed.txt": self.unnamed,
            "pins.txt": "\n".join(self.pins),
            "overrides.txt": "\n".join([*never, *overrides]),
        }
        with scratch.scratch_dir() as folder:
            for name, text in files.items():
                # uv would report an address's own hash as the file's, without a look at the file.
                Path(folder, name).write_text(without_address_hashes(text), "utf-8")
            python = guarded_python(Path(folder, "python"))
            command = [*self._command(form), *flags, f"--python={python}", "--no-build-isolation"]
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        # A path in its answer starts from the folder that has just gone.
        done.stdout = re.sub(
            r'\bpath = "(?!/)([^"]*)"',
            lambda at: f'path = "{os.path.normpath(Path(folder, at[1]))}"',
            done.stdout,
        )
        return done

    def _command(self, form: str) -> list[str]:
        target = self.target
        minor = max((m for m in _MANYLINUX_MINORS if m <= numbers(target.glibc)[1]), default=17)
        command = [
            find_uv_bin(),
            "pip",
            "compile",
            "pyproject.toml",
            "unnamed.txt",
            "--format",
            form,
        ]
        command += ["--python-version", target.python, "--quiet", "--color", "never"]
        if "--universal" not in target.flags:
            command += ["--python-platform", f"{target.platform.machine}-manylinux_2_{minor}"]
        command += ["--cache-dir", str(paths.cache_dir() / "fetched/uv")]
        command += ["--system-certs", "--generate-hashes", "--config-file", "uv.toml"]
        command += ["--constraints", "pins.txt", "--overrides", "overrides.txt"]
        flags = dict.fromkeys([*target.files.uv_flags, *target.flags])
        if target.wheelhouse:
            command += ["--offline", "--find-links", str(target.wheelhouse)]
            flags["--no-index"] = None
        elif _may_look_further(target.files, self.network):
            command += ["--index-strategy", "unsafe-first-match"]  # pip would look in all of them
        command += [] if target.dependencies else ["--no-deps"]
        return [*command, *flags, *(f"--no-binary={name}" for name in target.from_source)]

    def _project(self) -> str:
        """Ties packages to their indexes. The folder is closed to other users."""
        target, requirements = self.target, list(self.requirements)
        if target.wheelhouse:
            requirements = list(map(_without_address, requirements))
        text = '[project]\nname = "imagesmith-cell"\nversion = "0"\n'
        text += f"dependencies = {_toml(requirements)}\n"
        tied = [(index.url, index.flat, index.packages) for index in target.files.indexes]
        tied.append(
            (f"{self.network.torch_index}/{target.torch_index}", False, tuple(target.torch_family))
        )
        by_address = {name_in(each) for each in requirements if "@" in each}
        sources: dict[str, str] = {}
        for number, (url, flat, names) in enumerate([] if target.wheelhouse else tied):
            if names := tuple(name for name in names if name not in {*sources, *by_address}):
                text += (
                    f'[[tool.uv.index]]\nname = "i{number}"\nexplicit = true\nurl = {_toml(url)}\n'
                )
                text += 'format = "flat"\n' if flat else ""
                sources |= dict.fromkeys(names, f"i{number}")
        text += "[tool.uv.sources]\n"
        return text + "".join(
            f'{_toml(name)} = {{ index = "{at}" }}\n' for name, at in sources.items()
        )

    def _settings(self) -> str:
        target = self.target
        text = "" if target.wheelhouse else self._index_settings()
        text += "".join(
            f'[[dependency-metadata]]\nname = "{name}"\n' for name in target.from_source
        )
        for each in target.metadata.known:
            if each.name not in target.from_source:
                text += _metadata_entry(each)
        return text

    def _index_settings(self) -> str:
        """Returns the indexes for uv.toml. Those of pip's settings come after the main index."""
        files, network = self.target.files, self.network
        links = [index.url for index in files.indexes if index.flat and not index.explicit]
        before, after = [], []
        for index in owners.search_order(files, network):
            if index.url in links:
                continue
            is_named_in_files = any(
                index.url == named.url for named in files.indexes if not named.explicit
            )
            if index.comes_first or is_named_in_files:
                before.append(index)
            else:
                after.append(index)
        if after:
            before += [ExtraIndex(network.index), *after]
        text = f"find-links = {_toml(links)}\n"
        for index in before:
            text += f"[[index]]\nurl = {_toml(index.url)}\n"
            text += 'format = "flat"\n' if index.flat else ""
        return text


def _metadata_entry(found: Metadata) -> str:
    extras = {name for text in found.requires for name in re.findall(r'extra == "(.+?)"', text)}
    return (
        f'[[dependency-metadata]]\nname = "{found.name}"\nversion = "{found.version}"\n'
        f"requires-dist = {_toml(list(found.requires))}\nprovides-extra = {_toml(sorted(extras))}\n"
    )


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _without_address(text: str) -> str:
    """A wheelhouse has the file."""
    requirement = Requirement(text)
    if requirement.url and not requirement.url.startswith("file:"):
        requirement.url = None
    return str(requirement)


def _resolved(
    package: dict[str, Any], is_elsewhere: bool, target: Target, network: Network
) -> Resolved:
    name, version = package["name"], package.get("version", "0")
    if "directory" in package:
        return Resolved(name, version, None, {}, is_folder=True)
    if git := package.get("vcs"):
        return Resolved(
            name, version, None, {}, "git", git["url"], git["commit-id"], git.get("subdirectory")
        )
    origin: Origin | None = "index" if is_elsewhere else None
    if archive := package.get("archive"):
        origin = "address" if "url" in archive else "file"
    files = _allowed_files(package, origin, target, network)
    torch_index = target.torch_index if name in target.torch_family and not origin else None
    subdirectory = archive.get("subdirectory") if archive else None
    return Resolved(name, version, torch_index, files, origin, subdirectory=subdirectory)


def _allowed_files(
    package: dict[str, Any], origin: Origin | None, target: Target, network: Network
) -> dict[str, LockedFile]:
    """Returns a package's wheels, or else its source, less the files whose hash is not listed."""
    name, version = package["name"], package.get("version", "0")
    source = package.get("archive") or package.get("sdist")
    offered: list[LockedFile] = []
    for entries in (package.get("wheels", []), [source] if source else []):
        files = dict(_file(entry, origin, network) for entry in entries)
        if allowed := target.hash_rules.allowed_files(name, version, files, network):
            return allowed
        offered += files.values()
    raise target.hash_rules.mismatch(name, version, offered)


def _file(entry: dict[str, Any], origin: Origin | None, network: Network) -> tuple[str, LockedFile]:
    address = entry.get("url") or Path(entry["path"]).as_uri()
    name = Path(unquote(urlsplit(address).path)).name
    sha256, size = entry.get("hashes", {}).get("sha256"), entry.get("size")
    if address.startswith("file:") or (origin and not sha256):
        path = fetch_file(address, name, None, network)
        sha256, size = sha256 or file_sha256(path), path.stat().st_size
    if not sha256:
        raise HostError(
            f"The package index gives no SHA-256 for {name}, so it cannot be locked.",
            "Use an index that lists hashes, or download it and build with --wheelhouse.",
        )
    return address, LockedFile(name=name, sha256=sha256, size=size)
