"""Resolves requirements to exact files with uv."""

import hashlib
import json
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from imagesmith._util import paths, scratch
from imagesmith._util.network import Network
from imagesmith._util.text import last_lines
from imagesmith.frameworks.torch.recipe import Torch
from imagesmith.lock.lockfile import LockedFile
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.model.platform import AMD64, Platform
from imagesmith.model.versions import numbers

_TORCH_FAMILY = ("torch", *Torch.companions)
_MANYLINUX_MINORS = (17, 28, *range(31, 41))  # those that uv can target


@dataclass(frozen=True)
class Target:
    python: str
    glibc: str
    torch_index: str | None = None
    wheelhouse: Path | None = None
    platform: Platform = AMD64
    from_source: tuple[str, ...] = ()  # taken as source, and not run here to ask what they need
    supplied: tuple[str, ...] = ()  # left out, whatever asks for them
    dependencies: bool = True


@dataclass(frozen=True)
class Resolved:
    name: str
    version: str
    torch_index: str | None
    files: dict[str, LockedFile]  # by address


def resolve(
    requirements: Sequence[str], target: Target, network: Network, pins: Sequence[str] = ()
) -> list[Resolved]:
    """`pins` are constraints: they hold a package to a version, but do not ask for it."""
    packages = _compile(requirements, pins, target, network)
    direct = {canonicalize_name(Requirement(text).name) for text in requirements}
    strays = [p["name"] for p in packages if p["name"] in set(_TORCH_FAMILY) - direct]
    if target.torch_index and strays:  # uv ties only direct requirements to an index
        packages = _compile([*requirements, *strays], pins, target, network)
    return [
        Resolved(
            package["name"],
            package["version"],
            target.torch_index if package["name"] in _TORCH_FAMILY else None,
            _files(package, target),
        )
        for package in packages
    ]


def _compile(
    requirements: Sequence[str], pins: Sequence[str], target: Target, network: Network
) -> list[dict[str, Any]]:
    minor = max((m for m in _MANYLINUX_MINORS if m <= numbers(target.glibc)[1]), default=17)
    command = [find_uv_bin(), "pip", "compile", "pyproject.toml", "--format", "pylock.toml"]
    command += ["--python", sys.executable, "--python-version", target.python]
    command += ["--python-platform", f"{target.platform.machine}-manylinux_2_{minor}"]
    command += ["--quiet", "--color", "never"]
    command += ["--cache-dir", str(paths.cache_dir() / "fetched/uv")]
    command += ["--system-certs", "--generate-hashes"]
    command += ["--config-file", "uv.toml", "--constraints", "pins.txt"]
    command += ["--overrides", "supplied.txt"] if target.supplied else []
    if target.wheelhouse:
        command += ["--offline", "--no-index", "--find-links", str(target.wheelhouse)]
        command += ["--only-binary", ":all:"]
    command += [] if target.dependencies else ["--no-deps"]
    command += [f"--no-binary={name}" for name in target.from_source]
    env = {k: v for k, v in network.tool_env().items() if not k.startswith("UV_") or "HTTP" in k}
    if not target.wheelhouse:  # in the environment, where other users cannot read credentials
        env |= {"UV_DEFAULT_INDEX": network.index, "UV_INDEX": " ".join(network.extra_indexes)}
    with scratch.scratch_dir() as folder:
        Path(folder, "pyproject.toml").write_text(_project(requirements, target, network))
        Path(folder, "pins.txt").write_text("\n".join(pins))
        never = (f"{name}; sys_platform == 'never'\n" for name in target.supplied)
        Path(folder, "supplied.txt").write_text("".join(never))
        known = (f'[[dependency-metadata]]\nname = "{name}"\n' for name in target.from_source)
        Path(folder, "uv.toml").write_text("".join(known))
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise _failure(requirements, target, network.redact(done.stderr), network)
    return list(tomllib.loads(done.stdout).get("packages", ()))


def _project(requirements: Sequence[str], target: Target, network: Network) -> str:
    text = '[project]\nname = "imagesmith-cell"\nversion = "0"\n'
    text += f"dependencies = {json.dumps(list(requirements))}\n"
    if target.torch_index:
        url = json.dumps(f"{network.torch_index}/{target.torch_index}")
        text += f'[[tool.uv.index]]\nname = "torch"\nexplicit = true\nurl = {url}\n'
        text += "[tool.uv.sources]\n"
        text += "".join(f'{name} = {{ index = "torch" }}\n' for name in _TORCH_FAMILY)
    return text


def _failure(
    requirements: Sequence[str], target: Target, output: str, network: Network
) -> HostError | UnsatisfiableError:
    source = f"the wheelhouse {target.wheelhouse}" if target.wheelhouse else "the package index"
    remedy = "Check the network, the mirror settings and their credentials."
    if target.torch_index:
        source = network.redact(f"{network.torch_index}/{target.torch_index}") + f" and {source}"
        remedy = (
            "This build of torch is on PyTorch's own index alone, and no other is put in its "
            "place. Set IMAGESMITH_TORCH_INDEX_URL to a mirror of it, or choose a build on PyPI."
        )
    message = f"Could not resolve {', '.join(requirements)} from {source}:\n{last_lines(output, 8)}"
    if "No solution found" in output and not any(s in output for s in ("401", "403 Forbidden")):
        if target.wheelhouse:
            remedy = "Add what is missing, or fill the folder with `imagesmith wheelhouse`."
        elif not target.torch_index or "torch" not in output:
            remedy = "Change the versions or the packages that conflict."
        return UnsatisfiableError(message, remedy, "unresolvable")
    if "No space left on device" in output:
        return HostError(message, "Free some space; see `imagesmith clean`.", "disk-full")
    return HostError(message, remedy, "index-unreachable")


def _files(package: dict[str, Any], target: Target) -> dict[str, LockedFile]:
    files = {}
    for entry in package.get("wheels") or [package["sdist"]]:
        address = entry.get("url") or entry["path"]
        name = Path(unquote(urlsplit(address).path) if "url" in entry else address).name
        sha256, size = entry.get("hashes", {}).get("sha256"), entry.get("size")
        if target.wheelhouse:
            size = (target.wheelhouse / name).stat().st_size
            sha256 = sha256 or file_sha256(target.wheelhouse / name)
        if not sha256:
            raise HostError(
                f"The package index gives no SHA-256 for {name}, so it cannot be locked.",
                "Use an index that lists hashes, or download it and build with --wheelhouse.",
            )
        files[address] = LockedFile(name=name, sha256=sha256, size=size)
    return files


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
