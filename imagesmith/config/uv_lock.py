"""Has uv convert a uv.lock to a pylock.toml. uv resolves nothing, and needs no network."""

import re
import shutil
import subprocess
import tomllib
from collections.abc import Iterable
from pathlib import Path

from uv import find_uv_bin

from imagesmith._util import scratch
from imagesmith._util.addresses import masked
from imagesmith._util.index_settings import workspace_members
from imagesmith._util.text import last_lines
from imagesmith._util.text_files import read_text
from imagesmith.config.toml_file import MAX_BYTES, TomlFile, read_toml
from imagesmith.model.errors import InputError

_REMEDY = "Run `uv lock` in that project."
_HASHLESS_FILE = re.compile(r'^((?: +|sdist = )\{ (url|path) = "[^"]*")(?!.*hash = )', re.MULTILINE)
_STAND_IN = "0" * 64


def export_uv_lock(
    lock: Path, project: Path, extras: Iterable[str], groups: Iterable[str]
) -> TomlFile:
    """Returns the part of a uv.lock that the folder `project` needs, as a pylock.toml.

    uv would download each file that has no hash. So it is given a copy of the lock in which such
    files have a stand-in, which is then taken out of its answer.
    """
    flags = [f"--extra={name}" for name in extras]
    flags += [f"--group={name}" for name in groups]
    root = lock.parent.resolve()
    text = read_text(lock, _REMEDY, MAX_BYTES)
    if not any(key == "url" for _, key in _HASHLESS_FILE.findall(text)):
        return TomlFile(lock, "", tomllib.loads(_export(lock, root, project, flags)))
    with scratch.scratch_dir() as folder:
        copy = Path(folder)
        _copy_workspace(root, copy)
        text = _HASHLESS_FILE.sub(rf'\1, hash = "sha256:{_STAND_IN}"', text)
        (copy / "uv.lock").write_text(text, "utf-8")
        exported = _export(lock, copy, copy / project.relative_to(root), flags)
    return TomlFile(lock, "", tomllib.loads(exported.replace(f'sha256 = "{_STAND_IN}"', "")))


def _copy_workspace(root: Path, copy: Path) -> None:
    """Copies the pyproject.toml of a workspace's root, and of each member below the root."""
    workspace = read_toml(root / "pyproject.toml").table("tool", "uv", "workspace")
    for member in [root, *workspace_members(root, workspace)]:
        relative = member.relative_to(root) / "pyproject.toml"
        if ".." not in relative.parts and (root / relative).is_file():
            (copy / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / relative, copy / relative)


def _export(lock: Path, root: Path, project: Path, flags: list[str]) -> str:
    """Runs `uv export` in the folder `root`, and returns its output. Errors name `lock`."""
    command = [find_uv_bin(), "export", "--frozen", "--offline", "--no-cache", "--quiet"]
    command += ["--format=pylock.toml", "--no-default-groups", "--no-emit-project"]
    command += ["--no-config", "--color=never", f"--project={project}", *flags]
    process = subprocess.run(command, cwd=root, env={}, capture_output=True, text=True)
    if process.returncode:
        raise InputError(masked(f"uv cannot read {lock}: {last_lines(process.stderr, 3)}"), _REMEDY)
    return process.stdout
