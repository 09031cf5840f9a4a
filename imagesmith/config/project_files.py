"""Finds the files in which a project says what it needs."""

import re
from pathlib import Path

from imagesmith._util.index_settings import workspace_root
from imagesmith._util.text import some
from imagesmith._util.text_files import MAX_BYTES, read_bytes
from imagesmith.config import pylock
from imagesmith.config.conda_file import subdir_of
from imagesmith.config.conda_lock import CONDA_LOCK
from imagesmith.config.pixi_project import manifest_in
from imagesmith.config.poetry_project import has_poetry_tables
from imagesmith.config.pyproject import declares_dependencies, is_bare_workspace
from imagesmith.config.toml_file import read_toml
from imagesmith.model.errors import InputError
from imagesmith.model.platform import host_platform

# Files that only list packages, in the order in which they count.
LISTS = ("environment.yml", "environment.yaml", "conda.yaml", "conda.yml", "requirements.txt")
_NOT_READ = ("cog.yaml", "pdm.lock")
_OTHERS = ("uv.lock", "poetry.lock", "Pipfile.lock", "Pipfile", "pixi.toml", "pixi.lock")
_INSTALLS_THE_FOLDER = re.compile(
    rb"""^\s+- +["']?(-e |--editable[ =])? *\./?(\[.*\])?["']?\s*(#.*)?$""", re.M
)
# A list under `dependencies` that starts with a package, and not with a table as in a Helm chart.
_CONDA_PACKAGES = re.compile(
    rb"^dependencies:.*\n(?:[ \t\r]*(?:#.*)?\n)*[ \t]*- +(?![\w-]+: +\S| )", re.M
)
_EXPLICIT_FOR_LINUX = re.compile(rb"(?<![^\r\n])@EXPLICIT\s.*?/linux-", re.S)
_SIGNS_OF_CONDA = {  # by the suffix of a file's name
    ".yml": _CONDA_PACKAGES,
    ".yaml": _CONDA_PACKAGES,
    ".txt": _EXPLICIT_FOR_LINUX,
    ".lock": _EXPLICIT_FOR_LINUX,
}


def main_file(folder: Path, machine: str = "") -> Path | None:
    """Returns the file that says what a project needs, or None if there is no such file.

    A pylock.toml that imagesmith exported counts only where no file is left that it could have
    been made from. `machine` is the images' CPU, if that is not this host's.
    """
    pyproject, lock = folder / "pyproject.toml", folder / "pylock.toml"
    if uses_pixi(folder):
        return manifest_in(folder)
    if pyproject.is_file() and (folder / "poetry.lock").is_file():
        return pyproject
    if (folder / "Pipfile.lock").is_file() and not lock_of(folder):
        return folder / "Pipfile.lock"
    listing = list_file(folder, machine)
    comes_first = listing and (listing.name == CONDA_LOCK or _installs_the_folder(listing))
    if comes_first and not lock_of(folder):
        return listing
    if _lists_dependencies(pyproject):
        return pyproject
    if lock.is_file() and not pylock.is_our_export(lock):
        return lock
    path = listing or package_file(folder)
    if path:
        return path
    if lock.is_file():
        return lock
    if pyproject.is_file() and not _files_not_read(folder):
        return pyproject
    return None


def uses_pixi(folder: Path) -> bool:
    """Returns True if the folder has a manifest of pixi's, and no lock of another tool."""
    has_other_lock = any((folder / name).is_file() for name in ("poetry.lock", "Pipfile.lock"))
    return bool(manifest_in(folder)) and not (has_other_lock or lock_of(folder))


def list_file(folder: Path, machine: str = "") -> Path | None:
    """Returns the folder's requirements.txt, conda environment or Pipfile, if it has any."""
    rendered_lock = f"conda-{subdir_of(machine or host_platform().machine)}.lock"  # conda-lock's
    for name in (rendered_lock, CONDA_LOCK, *LISTS, "Pipfile"):
        if (folder / name).is_file():
            return folder / name
    environments = _other_environments(folder)
    if len(environments) == 1:
        return environments[0]
    return None


def package_file(folder: Path) -> Path | None:
    """Returns the file that makes the folder a Python project, if there is such a file.

    A pyproject.toml that holds only the settings of tools does not count.
    """
    pyproject = folder / "pyproject.toml"
    if pyproject.is_file():
        file = read_toml(pyproject)
        with file.well_formed():
            if file.table("project") or file.table("tool", "poetry") or is_bare_workspace(file):
                return pyproject
            if file.table("build-system") and (folder / "setup.cfg").is_file():
                return pyproject
    if (folder / "setup.py").is_file():
        return folder / "setup.py"
    return None


def lock_of(folder: Path) -> Path | None:
    """Returns the project's uv.lock or pylock.toml. An export of imagesmith's does not count."""
    workspace = workspace_root(folder.resolve())
    if workspace == folder.resolve():
        workspace = folder  # errors show the path as the user gave it
    if (workspace / "uv.lock").is_file():
        return workspace / "uv.lock"
    lock = folder / "pylock.toml"
    if lock.is_file() and not pylock.is_our_export(lock):
        return lock
    return None


def nothing_to_read(folder: Path) -> InputError:
    """Returns the error for a folder that has no main file. It names the files that are there."""
    choices = [*_other_environments(folder), *sorted(folder.glob("requirements*.txt"))]
    choices += sorted(folder.glob("requirements/*.txt"))
    names = some(str(path.relative_to(folder)) for path in choices) if choices else ""
    if not_read := _files_not_read(folder):
        remedy = "List them in a requirements.txt or an environment.yml."
        if choices:
            remedy += f" Or name one of these under `requirements`: {names}."
        message = f"{folder} lists its packages in {some(not_read)}, which imagesmith cannot read."
        return InputError(message, remedy)
    if choices:
        message = f"imagesmith cannot tell which of these in {folder} to install: {names}."
        return InputError(message, "Name one under `requirements`, and the code under `copy`.")
    return InputError(
        f"{folder} has no pyproject.toml, environment.yml or requirements.txt.",
        "Name another folder, or use `requirements` and `copy`.",
    )


def files_notice(folder: Path, read: list[Path]) -> tuple[str, ...]:
    """Returns a notice that says which files were used, if the folder has several."""
    candidates = [folder / name for name in (*_OTHERS, CONDA_LOCK, *LISTS, ".condarc", *_NOT_READ)]
    candidates += _other_environments(folder)
    if package := package_file(folder):
        candidates.insert(0, package)
    if lock := lock_of(folder):
        candidates.append(lock)
    read_files = {path.resolve() for path in read}
    used, unused = [], []
    for path in dict.fromkeys(candidates):
        if path.resolve() in read_files:
            used.append(path.name)
        elif path.is_file():
            unused.append(path.name)
    if not used or len(used) + len(unused) < 2:
        return ()
    notice = f"The project's packages come from {' and '.join(used)}."
    if unused:
        notice += f" Not used: {some(unused)}."
    return (notice,)


def _lists_dependencies(pyproject: Path) -> bool:
    """Returns True if a pyproject.toml has a list of dependencies, though it may be empty."""
    if not pyproject.is_file():
        return False
    file = read_toml(pyproject)
    with file.well_formed():
        if has_poetry_tables(file) or is_bare_workspace(file):
            return True
        project = file.table("project")
        keys = {*project, *project.get("dynamic", ())}
        return declares_dependencies(file) and "dependencies" in keys


def _other_environments(folder: Path) -> list[Path]:
    """Returns the conda environments with other names than the usual, known by their content."""
    environments = []
    for path in sorted(folder.iterdir() if folder.is_dir() else ()):
        sign = _SIGNS_OF_CONDA.get(path.suffix)
        if not sign or path.name in LISTS or not path.is_file() or path.stat().st_size > MAX_BYTES:
            continue
        if sign.search(read_bytes(path, "Make it readable.")):
            environments.append(path)
    return environments


def _installs_the_folder(listing: Path) -> bool:
    """Returns True for a conda environment whose `pip:` part has the project, as in `-e .`."""
    is_environment = listing.suffix in (".yml", ".yaml")
    return is_environment and bool(_INSTALLS_THE_FOLDER.search(read_bytes(listing, "Remove it.")))


def _files_not_read(folder: Path) -> list[str]:
    """Returns the names of the folder's lists of packages that imagesmith cannot read."""
    return [name for name in _NOT_READ if (folder / name).is_file()]
