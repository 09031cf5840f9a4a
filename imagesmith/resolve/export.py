"""Writes a locked stack as a pylock.toml, which pip and uv install from."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.addresses import without_login
from imagesmith._util.network import Network
from imagesmith.config.pylock import is_our_export
from imagesmith.model.errors import InputError
from imagesmith.model.versions import series
from imagesmith.resolve.fetch import local_path
from imagesmith.resolve.local import local_packages
from imagesmith.resolve.lockfile import LockedFile, Stack
from imagesmith.resolve.supply import locate
from imagesmith.resolve.uv import Resolved, Target


def write_pylock(path: Path, stack: Stack, target: Target, network: Network) -> None:
    """Unlike imagesmith's own lock, it has addresses. They are without their credentials."""
    if path.exists() and not is_our_export(path):
        raise InputError(
            f"{path} exists, and is not an export of imagesmith's.",
            "Give --pylock another name, such as pylock.image.toml, or remove that file.",
        )
    platform = f"sys_platform == 'linux' and platform_machine == '{target.platform.machine}'"
    lines = ['lock-version = "1.0"', 'created-by = "imagesmith"']
    lines += [f'requires-python = "=={series(target.python)}.*"', f'environments = ["{platform}"]']
    for package, found in zip(stack.packages, locate(stack.packages, target, network), strict=True):
        lines += ["", "[[packages]]", f'name = "{package.name}"']
        lines += [] if package.commit else [f'version = "{package.version}"']
        lines += _source(found, package.subdirectory, path.parent)
    for own in local_packages(target.files):
        place = _text(os.path.relpath(own.folder, path.parent))
        lines += ["", "[[packages]]", f'name = "{own.name}"', f"directory = {{ path = {place} }}"]
    paths.write_atomically(path, "\n".join(lines) + "\n")


def _source(found: Resolved, subdirectory: str | None, folder: Path) -> Iterator[str]:
    within = f", subdirectory = {_text(subdirectory)}" if subdirectory else ""
    files = [_file(address, file, folder) for address, file in found.files.items()]
    if found.commit:
        url = found.repository if "ssh:" in found.repository else without_login(found.repository)
        yield f'vcs = {{ type = "git", url = {_text(url)}, commit-id = "{found.commit}"{within} }}'
    elif found.origin in ("address", "file"):
        yield f"archive = {{ {files[0]}{within} }}"
    elif found.is_source:
        yield f"sdist = {{ {files[0]} }}"
    else:
        yield "wheels = [" + ", ".join(f"{{ {each} }}" for each in files) + "]"


def _file(address: str, file: LockedFile, folder: Path) -> str:
    place = f"url = {_text(without_login(address).partition('?')[0])}"
    if path := local_path(address):
        place = f"path = {_text(os.path.relpath(path, folder))}"
    return f'{place}, hashes = {{ sha256 = "{file.sha256}" }}'


def _text(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)
