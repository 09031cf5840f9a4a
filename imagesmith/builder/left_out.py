"""Tells the user which files of a project stay out of its image."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from imagesmith._util.text import size, some
from imagesmith.config.application import Application
from imagesmith.config.context_files import (
    Listing,
    Reason,
    copied_files,
    is_environment,
    project_files,
)

_LARGE = 10_000_000
_MOST_FILES = 10_000  # to look at in one ignored folder, which may be a whole data set


def left_out_notices(application: Application) -> list[str]:
    """Returns a line for the secrets and a line for the git-ignored files, where there are any."""
    left_out: dict[Path, Reason] = dict.fromkeys(application.withheld, "secret")
    for model in application.models:
        left_out |= dict.fromkeys(model.withheld, "secret")
    copied_anyway = {copied.source for copied in application.copy}
    for folder, listing in _listings(application):
        left_out |= {folder / name: reason for name, reason in listing.left_out.items()}
        copied_anyway.update(listing.files.values())
    secrets, ignored = [], []
    for path, reason in left_out.items():
        if path in copied_anyway or path.resolve() in copied_anyway or is_environment(path):
            continue
        if reason == "secret":
            secrets.append(path)
        elif reason == "git-ignored" and path.name != ".git":
            ignored.append(path)
    notices = []
    if secrets:
        names = some(map(os.path.relpath, secrets), 12)
        notices.append(f"Left out of the image, as they may hold a key or a login: {names}.")
    if ignored:
        notices.append(f"Left out, as git ignores them: {_largest_first(ignored)}.")
    if notices:
        notices[-1] += " To put a file in anyway, name it under `copy`."
    return notices


def _listings(application: Application) -> Iterator[tuple[Path, Listing]]:
    if project := application.project:
        yield project, project_files(project, project, application.private)
    for copied in application.copy:
        if copied.is_folder:
            listing = copied_files(copied.source, application.root, application.private)
            yield copied.source, listing


def _largest_first(paths: list[Path]) -> str:
    """Names each large file or folder with its size, and then a few of the others."""
    sizes = {os.path.relpath(path): _size_of(path) for path in paths}
    names = sorted(sizes, key=lambda name: -sizes[name])
    large = [f"{name} ({size(sizes[name])})" for name in names if sizes[name] >= _LARGE]
    return some([*large, *names[len(large) :]], min(len(large), 8) + 4)


def _size_of(path: Path) -> int:
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_size
    return sum(inner.lstat().st_size for inner in islice(path.rglob("*"), _MOST_FILES))
