"""How the lock records what was asked for, with no address, path or password in it."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import astuple
from pathlib import Path

from packaging.requirements import Requirement

from imagesmith._util import paths
from imagesmith._util.addresses import without_login
from imagesmith.config.packages import Packages, split_extras
from imagesmith.resolve.fetch import file_sha256, local_path
from imagesmith.resolve.metadata import fingerprint


def noted(text: str) -> str:
    """Returns a requirement as the lock records it, with a hash in place of any address."""
    if "@" not in text:
        return text
    requirement = Requirement(text)
    if not requirement.url:
        return text
    requirement.url = f"sha256:{_address_hash(requirement.url)[:16]}"
    return str(requirement)


def settings_of(files: Packages) -> str | None:
    """Hashes all that steers a resolution, beside the requirements and the constraints.

    Returns None if the files have no such settings.
    """
    indexes = []
    for index in files.indexes:
        indexes.append((_address_hash(index.url), index.packages, index.explicit))
    exact_lines = [noted(text) for text in files.locked + files.overrides]
    folder_names = sorted(package.name for package in files.folders)
    settings: list[object] = [
        exact_lines,
        files.hashes,
        indexes,
        files.uv_flags,
        files.from_torch_index,
        folder_names,
    ]
    # A lock has only SHA-256, so it cannot be compared with any other kind of hash.
    settings += [listed.hashes for listed in files.listed_hashes if not listed.is_all_sha256]
    settings += files.uv_settings
    settings += [_address_hash(index.url) for index in files.indexes if index.priority == "low"]
    settings += [*files.uv_tables, *map(astuple, files.torch_folders), *files.build_constraints]
    settings += [noted(text) + package for package, text, _ in files.build_tools]
    settings += [limit for _, limit in files.upload_limits]
    settings += filter(None, [files.index_strategy, files.prefers_wheels])
    settings += [files.installed.digest] if files.installed else []
    return digest_of(settings) if any(settings) else None


def all_that_is_asked(files: Packages, more: Iterable[object]) -> str:
    """Hashes everything that the user's files ask for, together with `more` values."""
    unnamed = []
    for url, extras in map(split_extras, files.unnamed):
        unnamed.append((_address_hash(url), extras))
    requirements = list(map(noted, (*files.requirements, *files.constraints)))
    versions = [files.python, files.usual_python, files.cuda, files.torch_build]
    return digest_of([requirements, unnamed, settings_of(files), versions, *more])


def digest_of(value: object) -> str:
    """Returns the SHA-256 of the value's repr. Stored locks depend on that exact form."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def proof_file(fact: object) -> Path:
    """Returns the cache file whose presence says that `fact` was checked and is true."""
    return paths.cache_dir() / "fetched/checked" / digest_of(fact)


def _address_hash(address: str) -> str:
    """Hashes an address without its login and query.

    A local file or folder is hashed by its content instead, so that the project can move.
    """
    path = local_path(address)
    if path is None:
        return digest_of(re.sub(r"\?[^#]*", "", without_login(address)))
    return file_sha256(path) if path.is_file() else fingerprint(path)
