"""Has uv resolve Python packages on top of those that conda has installed."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from imagesmith._util import scratch
from imagesmith._util.network import Network
from imagesmith.config.packages import Distribution, name_in
from imagesmith.resolve.metadata import Metadata
from imagesmith.resolve.uv import Resolved, Target, resolve


def resolve_beside_conda(
    requirements: Sequence[str], target: Target, network: Network, constraints: Sequence[str]
) -> list[Resolved]:
    """Returns what pip would add to the environment, or would put in place of conda's packages.

    uv gets an empty wheel for each installed distribution, which no index may have, and is told to
    prefer those versions. A package that keeps its installed version is left out of the answer.
    With no conda environment, and for the exact pins of a pixi.lock, this is a plain resolution.
    """
    installed = target.files.installed
    if not installed or (not installed.may_be_replaced and not target.dependencies):
        return resolve(requirements, target, network, constraints)
    if not requirements:
        return []
    versions, metadata = {}, []
    for distribution in filter(_has_valid_version, installed.distributions):
        version = versions[distribution.name] = Version(distribution.version)
        requires = distribution.requires if installed.may_be_replaced else ()
        valid_requires = tuple(filter(_is_valid_requirement, requires))
        metadata.append(Metadata(distribution.name, str(version), valid_requires))
    pins = [f"{name}=={version}" for name, version in versions.items()]
    is_for_the_image = bool(target.files.requirements)  # build tools go to a folder of their own
    if is_for_the_image and not (installed.may_be_replaced or target.files.locked):
        constraints = [*constraints, *pins]
    preferred = [pin for pin in target.preferred if name_in(pin) not in versions] + pins
    named = set(map(name_in, target.files.requirements + target.files.locked))
    if "torch" in versions and "torch" not in named:  # PyTorch's index would hide conda's torch
        target = replace(target, torch_index=None)
    with_installed = replace(target.metadata, known=metadata + target.metadata.known)

    with scratch.scratch_dir() as folder:
        for entry in metadata:
            _write_empty_wheel(Path(folder), entry)
        flags = (*target.flags, f"--find-links={folder}")
        beside = replace(target, flags=flags, preferred=tuple(preferred), metadata=with_installed)
        packages = resolve(requirements, beside, network, constraints)
    target.metadata.known[:] = with_installed.known[
        len(metadata) :
    ]  # what this run has learnt of sources

    added = []
    for package in packages:
        is_from_index = package.origin in (None, "index") and not package.is_folder
        if not (is_from_index and versions.get(package.name) == Version(package.version)):
            added.append(package)
    return added


def _has_valid_version(distribution: Distribution) -> bool:
    """Returns False for a distribution that pip ignores, because its version is malformed."""
    try:
        Version(distribution.version)
    except InvalidVersion:
        return False
    return True


def _is_valid_requirement(text: str) -> bool:
    """Returns True if uv can read a line of installed metadata, and the line names no address."""
    try:
        return not Requirement(text).url
    except InvalidRequirement:
        return False


def _write_empty_wheel(folder: Path, metadata: Metadata) -> None:
    """Writes a wheel that has only a name and a version."""
    stem = f"{metadata.name.replace('-', '_')}-{metadata.version}"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        text = f"Metadata-Version: 2.1\nName: {metadata.name}\nVersion: {metadata.version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", text)
