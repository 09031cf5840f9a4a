"""Writes a locked stack as a pylock.toml, which pip and uv install from."""

import json
import os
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
    """Writes a stack as a pylock.toml. That has addresses, but without their credentials.

    A file at `path` that another tool wrote is never replaced.
    """
    if path.exists() and not is_our_export(path):
        raise InputError(
            f"{path} exists, and is not an export of imagesmith's.",
            "Give --pylock another name, such as pylock.image.toml, or remove that file.",
        )
    platform = f"sys_platform == 'linux' and platform_machine == '{target.platform.machine}'"
    lines = ['lock-version = "1.0"', 'created-by = "imagesmith"']
    lines += [f'requires-python = "=={series(target.python)}.*"', f'environments = ["{platform}"]']
    located = locate(stack.packages, target, network)
    for package, resolved in zip(stack.packages, located, strict=True):
        lines += ["", "[[packages]]", f'name = "{package.name}"']
        if not package.commit:
            lines.append(f'version = "{package.version}"')
        lines.append(_source_line(resolved, package.subdirectory, path.parent))
    for local in local_packages(target.files):
        folder = _quoted(os.path.relpath(local.folder, path.parent))
        lines += ["", "[[packages]]", f'name = "{local.name}"']
        lines.append(f"directory = {{ path = {folder} }}")
    paths.write_atomically(path, "\n".join(lines) + "\n")


def _source_line(package: Resolved, subdirectory: str | None, folder: Path) -> str:
    """Returns the TOML line that says where a package comes from: git, an archive or an index."""
    within = f", subdirectory = {_quoted(subdirectory)}" if subdirectory else ""
    if package.commit:
        url = package.repository
        if "ssh:" not in url:  # there, the user's name is part of the address
            url = without_login(url)
        commit = f'commit-id = "{package.commit}"'
        return f'vcs = {{ type = "git", url = {_quoted(url)}, {commit}{within} }}'
    files = [_file_keys(address, file, folder) for address, file in package.files.items()]
    if package.origin in ("address", "file"):
        return f"archive = {{ {files[0]}{within} }}"
    if package.is_source:
        return f"sdist = {{ {files[0]} }}"
    return "wheels = [" + ", ".join(f"{{ {keys} }}" for keys in files) + "]"


def _file_keys(address: str, file: LockedFile, folder: Path) -> str:
    """Returns a file's TOML keys: its URL, or its path from `folder`, and its hash."""
    path = local_path(address)
    if path:
        place = f"path = {_quoted(os.path.relpath(path, folder))}"
    else:
        place = f"url = {_quoted(without_login(address).partition('?')[0])}"
    return f'{place}, hashes = {{ sha256 = "{file.sha256}" }}'


def _quoted(value: str) -> str:
    """Returns the text as a TOML string."""
    return json.dumps(value, ensure_ascii=False)
