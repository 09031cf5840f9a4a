"""Reads a conda-lock.yml, which is kept exactly."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from imagesmith._util.addresses import masked
from imagesmith._util.text import last_lines, suggest
from imagesmith._util.text_files import read_text
from imagesmith.config.conda_file import MAX_LIST_BYTES, subdir_of
from imagesmith.config.conda_request import CondaRequest, listed_file
from imagesmith.config.packages import Packages
from imagesmith.config.requirements_file import RequirementsReader
from imagesmith.model.errors import InputError

CONDA_LOCK = "conda-lock.yml"
_LOCK_AGAIN = "Run `conda-lock lock`."


def read_conda_lock(
    path: Path, categories: Sequence[str], machine: str, reader: RequirementsReader
) -> Packages:
    """Returns the packages of the category `main`, and of the chosen `categories`, for Linux."""
    text = read_text(path, _LOCK_AGAIN, MAX_LIST_BYTES)
    listed, pip_lines = [], []
    try:
        document = yaml.load(text, yaml.CBaseLoader)  # the parser in Python takes seconds for it
        for entry in _chosen_entries(path, document, categories, subdir_of(machine)):
            hashes = entry.get("hash") or {}
            if entry["manager"] == "conda":
                digest = hashes.get("sha256") or hashes.get("md5", "")
                listed.append(listed_file(f"{entry['url']}#{digest}", path.parent))
            else:
                pip_lines.append((str(path), _pip_line(entry, hashes.get("sha256"))))
    except (yaml.YAMLError, ValueError) as error:
        message = masked(f"{path} is not a readable lock: {last_lines(str(error), 3)}")
        raise InputError(message, _LOCK_AGAIN) from None
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is not in the format of conda-lock.", _LOCK_AGAIN) from None
    request = CondaRequest(listed=tuple(dict.fromkeys(listed)), source=path.name)
    return Packages(conda=(request,), files=(path,)) + reader.lines(pip_lines, path.parent)


def _chosen_entries(path: Path, document: Any, categories: Sequence[str], subdir: str) -> list[Any]:
    """Returns the lock's entries for one platform, in `main` and in the chosen categories."""
    if document.get("version", "1") != "1":
        raise ValueError(f"it has format {document['version']}, and imagesmith reads format 1")
    by_category: dict[str, list[Any]] = {}
    for entry in document["package"]:
        if entry["platform"] == subdir and not entry["name"].startswith("__"):
            by_category.setdefault(entry.get("category", "main"), []).append(entry)
    if "main" not in by_category:
        message = f"{path} has no packages for {subdir}."
        raise InputError(message, f"Run `conda-lock lock --platform {subdir}`.")
    entries = []
    for category in ("main", *categories):
        if category not in by_category:
            raise InputError(
                f"{path} has no category '{category}'.", suggest(category, by_category)
            )
        entries += by_category[category]
    return entries


def _pip_line(entry: Any, sha256: str | None) -> str:
    """Returns a locked PyPI package as a line of a requirements file."""
    url = entry["url"]
    if sha256 and not url.startswith("git+"):  # for a repository, that field holds the commit
        url = f"{url.partition('#')[0]}#sha256={sha256}"
    return f"{entry['name']} @ {url}"
