"""A wheelhouse is a flat folder of wheels. This lists what it holds, and fills it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    parse_sdist_filename,
    parse_wheel_filename,
)

from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith.frameworks.recipe import Wheel
from imagesmith.model.errors import InputError, UnsatisfiableError
from imagesmith.model.platform import AMD64, Platform
from imagesmith.resolve.fetch import download, is_intact
from imagesmith.resolve.lockfile import Package, Stack
from imagesmith.resolve.supply import locate
from imagesmith.resolve.uv import Target

CONDA_LIST = "conda-environments.json"  # says which conda packages in a wheelhouse go together
_COMPILED_LAYERS = ("source", "extensions", "built")


def list_wheels(folder: Path, platform: Platform = AMD64) -> list[Wheel]:
    """Lists each release in a wheelhouse that suits the platform, with the Pythons of its wheels.

    A source archive counts as a wheel for any Python.
    """
    minors: dict[tuple[str, str], set[int]] = {}  # of Python, by name and version
    for path in sorted(folder.glob("*.tar.gz")):
        with suppress(InvalidSdistFilename):
            name, version = parse_sdist_filename(path.name)
            minors[name, str(version)] = set()
    for path in sorted(folder.glob("*.whl")):
        try:
            name, version, _, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            continue
        for tag in tags:
            if not re.fullmatch(rf"any|(many)?linux.*_{platform.machine}", tag.platform):
                continue
            python = re.fullmatch(r"cp3(\d+)m?", tag.abi)
            if python:
                minors.setdefault((name, str(version)), set()).add(int(python[1]))
            elif tag.abi in ("none", "abi3"):
                minors.setdefault((name, str(version)), set())
    if not minors and not (folder / CONDA_LIST).is_file():
        problem = "has no wheels" if folder.is_dir() else "is not a folder"
        raise InputError(
            f"The wheelhouse {folder} {problem}.",
            "Fill it with `imagesmith wheelhouse --out DIR` on a machine with a network.",
        )
    wheels = []
    for release, python_minors in minors.items():
        wheels.append(Wheel(*release, tuple(f"3.{minor}" for minor in sorted(python_minors))))
    return wheels


def fill(folder: Path, stack: Stack, target: Target, network: Network) -> Iterator[str]:
    """Downloads the locked files that `folder` lacks, and yields each name as it starts."""
    _require_wheels(stack)
    lacking = [package for package in stack.packages if not _holds(folder, package)]
    paths.remove_partial_files(folder)
    for package in locate(lacking, target, network):
        if package.commit:
            (archive,) = package.fetch(network)
            yield archive.name
            download(archive.as_uri(), folder / archive.name, None, network)
        for url, file in package.files.items():
            if not is_intact(folder / file.name, file.sha256):
                if (folder / file.name).exists():  # it may be the user's own build of the wheel
                    paths.set_aside(folder / file.name)
                yield file.name
                download(url, folder / file.name, file.sha256, network)


def _require_wheels(stack: Stack) -> None:
    """Raises an error if a package that the build does not compile is locked only as source."""
    sources = []
    for package in stack.packages:
        if package.layer not in _COMPILED_LAYERS:
            sources += [name for name in package.file_names if not name.endswith(".whl")]
    if sources:
        raise UnsatisfiableError(
            f"There is no wheel for {', '.join(sources)}, and an offline build needs wheels.",
            "Run `imagesmith lock --upgrade`, or serve a wheel from IMAGESMITH_EXTRA_INDEX_URL.",
        )


def _holds(folder: Path, package: Package) -> bool:
    """Returns True if the folder has all of the package's locked files, with the right hashes."""
    if package.commit:
        return (folder / package.file_names[0]).is_file()
    return all(is_intact(folder / file.name, file.sha256) for file in package.files)
