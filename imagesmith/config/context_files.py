"""Lists the files of a folder that go into a build."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from imagesmith._util import paths
from imagesmith.config.application import Exclusions
from imagesmith.config.package_data import declared_data

if TYPE_CHECKING:
    from imagesmith.config.dockerignore import DockerIgnore
    from imagesmith.config.gitignore import GitIgnore

MARK = "Rendered by imagesmith"
_CLUTTER = (".git", ".hg", "__pycache__")
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
# People keep their logins in these, and no program in an image needs its author's.
_PERSONAL = re.compile(r"\.(env(\..*|rc)?|pypirc|ssh|aws|azure|gnupg|kube|\w+_history)")
_MATRIX_KEY = re.compile(rb"(?m)^(workloads|pip):")
_WORKLOAD_VARIABLES = re.compile(rb"(?ms)^workloads:.*\benv\b")
# A package cannot be built without these, whatever is ignored.
_DESCRIBING = ("pyproject.toml", "setup.*", "README*", "LICEN[CS]E*", "requirements*.txt")
_BUILD_OUTPUT = re.compile(r"(build|dist)(/|$)|.*\.egg-info(/|$)")
_COMPILED_FILE = re.compile(r".*\.(o|cpython-[^/]*\.so|abi3\.so)")
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".cu", ".rs")

Files = dict[str, Path]  # by their paths from the folder; folders and links are among them
Reason = Literal["clutter", "output", "docker-ignored", "git-ignored", "secret"]


@dataclass
class Listing:
    files: Files = field(default_factory=dict)
    left_out: dict[str, Reason] = field(default_factory=dict)


def docker_context(folder: Path, ignore_file: Path, exclusions: Exclusions) -> Listing:
    """Lists what Docker would send, less imagesmith's own output."""
    from imagesmith.config.dockerignore import read_dockerignore  # slow to import

    outputs = _outputs(exclusions)
    rules = read_dockerignore(ignore_file)
    return _list(folder.resolve(), rules, lambda entry: _as_output(entry, outputs))


def project_files(folder: Path, root: Path, exclusions: Exclusions) -> Listing:
    """Lists a project, or a folder in the project at `root`. Secrets always stay out.

    It follows the .dockerignore of `root`. If there is none, it follows .gitignore, but keeps
    what the package declares as its data.
    """
    folder, root = folder.resolve(), root.resolve()
    if not folder.is_relative_to(root):
        root = folder
    reason_for = ProjectFilter(exclusions)
    if (root / ".dockerignore").is_file():
        return _list(folder, _dockerignore_for(folder, root), reason_for)
    from imagesmith.config.gitignore import read_gitignore  # slow to import

    listing = _list(folder, read_gitignore(folder), reason_for)
    if "git-ignored" in listing.left_out.values():
        _take_back_data(listing, folder, reason_for)
    return listing


def copied_files(folder: Path, root: Path, exclusions: Exclusions) -> Listing:
    """Lists a folder that `copy` names. It is copied on purpose, so .gitignore does not count."""
    folder, root = folder.resolve(), root.resolve()
    if root.is_relative_to(folder):  # the whole project
        return project_files(folder, folder, exclusions)
    rules = _dockerignore_for(folder, root if folder.is_relative_to(root) else folder)
    return _list(folder, rules, ProjectFilter(exclusions))


def source_files(folder: Path, root: Path, exclusions: Exclusions) -> Files:
    """Lists what a package is built from.

    What an earlier build left could hold code for other archs, and would not be compiled again.
    So a package with source to compile keeps only the compiled files that it declares as data.
    """
    folder = folder.resolve()
    files = project_files(folder, root, exclusions).files
    for pattern in _DESCRIBING:
        files |= {path.name: path for path in sorted(folder.glob(pattern)) if path.is_file()}
    files = {name: path for name, path in files.items() if not _BUILD_OUTPUT.match(name)}
    compiled = [name for name in files if _COMPILED_FILE.fullmatch(name)]
    if compiled and any(name.endswith(_SOURCE_SUFFIXES) for name in files):
        declared = set(declared_data(folder, _packages_in(files)))
        for name in compiled:
            if files[name] not in declared:
                del files[name]
    return files


def is_secret(path: Path, exclusions: Exclusions) -> bool:
    """Returns whether a regular file must stay out of an image that imagesmith describes."""
    from imagesmith.config import secret_files  # slow to import

    if path in exclusions.waived:
        return False
    is_matrix = path.suffix in (".yaml", ".yml") and _MATRIX_KEY.search(path.read_bytes())
    if is_matrix and _WORKLOAD_VARIABLES.search(path.read_bytes()):
        return True
    if secret_files.may_hold_index_token(path, bool(is_matrix) or path in exclusions.package_lists):
        return True
    return secret_files.holds_secret(path)


class ProjectFilter:
    """Gives the reason why an entry of a project stays out, whatever the ignore files say."""

    def __init__(self, exclusions: Exclusions) -> None:
        self._exclusions, self._outputs = exclusions, _outputs(exclusions)

    def __call__(self, entry: "os.DirEntry[str] | Path") -> Reason | None:
        path = Path(entry)
        if entry.name in _CLUTTER:
            return "clutter"
        if _PERSONAL.fullmatch(entry.name) and path not in self._exclusions.waived:
            return "secret"
        if reason := _as_output(entry, self._outputs):
            return reason
        if entry.is_symlink():
            return None
        if entry.is_dir():
            return "clutter" if is_environment(path) else None
        return "secret" if is_secret(path, self._exclusions) else None


def is_environment(folder: Path) -> bool:
    """Returns whether a folder is a virtual or a conda environment."""
    return any(os.path.lexists(folder / name) for name in _SIGNS_OF_AN_ENVIRONMENT)


def _list(
    folder: Path,
    rules: "DockerIgnore | GitIgnore | None",
    reason_for: Callable[["os.DirEntry[str]"], Reason | None],
) -> Listing:
    """Walks a folder. An ignored folder is listed only if something in it is kept."""
    listing = Listing()

    def walk(parent: str, prefix: str, rules: "DockerIgnore | GitIgnore") -> None:
        for entry in sorted(os.scandir(parent), key=lambda entry: entry.name):
            name, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
            if not (is_folder or entry.is_symlink() or entry.is_file()):
                continue  # a socket, a pipe or a device
            is_ignored = rules.ignores(entry.name, is_folder)
            inner_rules = rules.inside(entry.name) if is_folder else None
            if is_ignored and not (inner_rules and os.access(entry, os.R_OK | os.X_OK)):
                listing.left_out[name] = "clutter" if entry.name == "__pycache__" else rules.reason
                continue
            if reason := reason_for(entry):
                listing.left_out[name] = reason
                continue
            count_before = len(listing.files)
            if inner_rules:
                walk(entry.path, f"{name}/", inner_rules)
            if not is_ignored or len(listing.files) > count_before:
                listing.files[name] = Path(entry.path)

    if rules:
        walk(str(folder), "", rules)
    return listing


def _dockerignore_for(folder: Path, root: Path) -> "DockerIgnore | None":
    """Returns the rules of the .dockerignore in `root`, as they hold within `folder`."""
    from imagesmith.config.dockerignore import read_dockerignore  # slow to import

    rules: DockerIgnore | None = read_dockerignore(root / ".dockerignore")
    for name in folder.relative_to(root).parts:
        rules = rules.inside(name) if rules else None
    return rules


def _take_back_data(listing: Listing, folder: Path, reason_for: ProjectFilter) -> None:
    """Adds the git-ignored files that the package in `folder` declares as its data."""
    for path in declared_data(folder, _packages_in(listing.files)):
        relative = path.relative_to(folder)
        name = str(relative)
        if name in listing.files or not path.is_file() or _BUILD_OUTPUT.match(name):
            continue
        parents = [folder / parent for parent in relative.parents[:-1]]
        if not any(map(reason_for, [*parents, path])) and not any(map(Path.is_symlink, parents)):
            listing.files[name] = path
            for kept in (name, *map(str, relative.parents)):
                listing.left_out.pop(kept, None)


def _packages_in(files: Files) -> list[Path]:
    return [path.parent for path in files.values() if path.name == "__init__.py"]


def _outputs(exclusions: Exclusions) -> set[str]:
    """Lists the paths that imagesmith itself writes, or puts into an image as models."""
    ours = (paths.state_dir().resolve(), paths.cache_dir().resolve())
    return {str(path) for path in (*ours, *exclusions.outputs, *exclusions.in_models)}


def _as_output(entry: "os.DirEntry[str] | Path", outputs: set[str]) -> Reason | None:
    if os.fspath(entry) in outputs or (entry.is_dir() and _is_rendered(Path(entry))):
        return "output"
    return None


def _is_rendered(folder: Path) -> bool:
    dockerfile = folder / "Dockerfile"
    return dockerfile.is_file() and MARK.encode() in dockerfile.read_bytes()
