"""A wheelhouse is a flat folder of wheels: what one holds, and how it is filled."""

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


def list_wheels(folder: Path, platform: Platform = AMD64) -> list[Wheel]:
    """The wheels for a platform, and any source, with the Pythons of each release gathered."""
    pythons: dict[tuple[str, str], set[int]] = {}
    for path in sorted(folder.glob("*.tar.gz")):
        with suppress(InvalidSdistFilename):
            name, version = parse_sdist_filename(path.name)
            pythons[name, str(version)] = set()
    for path in sorted(folder.glob("*.whl")):
        try:
            name, version, _, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            continue
        for tag in tags:
            if re.fullmatch(rf"any|(many)?linux.*_{platform.machine}", tag.platform):
                minor = re.fullmatch(r"cp3(\d+)m?", tag.abi)
                if minor or tag.abi in ("none", "abi3"):
                    minors = pythons.setdefault((name, str(version)), set())
                    minors.update([int(minor[1])] if minor else [])
    if not pythons:
        raise InputError(
            f"The wheelhouse {folder} "
            + ("has no wheels." if folder.is_dir() else "is not a folder."),
            "Fill it with `imagesmith wheelhouse --out DIR` on a machine with a network.",
        )
    return [
        Wheel(name, version, tuple(f"3.{minor}" for minor in sorted(minors)))
        for (name, version), minors in pythons.items()
    ]


def fill(folder: Path, stack: Stack, target: Target, network: Network) -> Iterator[str]:
    """Downloads the locked files that `folder` lacks, and yields each name as it starts."""
    compiled = ("source", "extensions", "built")
    binary = (name for p in stack.packages if p.layer not in compiled for name in p.file_names)
    if sources := [name for name in binary if not name.endswith(".whl")]:
        raise UnsatisfiableError(
            f"There is no wheel for {', '.join(sources)}, and an offline build needs wheels.",
            "Run `imagesmith lock --upgrade`, or serve a wheel from IMAGESMITH_EXTRA_INDEX_URL.",
        )
    lacking = [package for package in stack.packages if not _has(folder, package)]
    paths.remove_partial_files(folder)
    for package in locate(lacking, target, network):
        for archive in package.fetch(network) if package.commit else ():
            yield archive.name
            download(archive.as_uri(), folder / archive.name, None, network)
        for url, file in package.files.items():
            if not is_intact(folder / file.name, file.sha256):
                yield file.name
                download(url, folder / file.name, file.sha256, network)


def _has(folder: Path, package: Package) -> bool:
    if package.commit:
        return (folder / package.file_names[0]).is_file()
    return all(is_intact(folder / file.name, file.sha256) for file in package.files)
