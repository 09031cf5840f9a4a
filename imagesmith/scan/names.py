"""What the name or path of a binary tells. Pure."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from imagesmith.compat.tables import scan_rows, table


@lru_cache(1 << 16)
def library_name(file_name: str) -> str:
    """Returns a library's bare name: 'libcudart-3f3c6934.so.11.0' gives 'libcudart'.

    The hash in that example is what auditwheel adds to the libraries that it bundles.
    """
    return re.sub(r"(-[0-9a-f]{8})*\.(so|a)(\.\d+)*$", "", file_name)


def is_shared_library(path: str) -> bool:
    """Returns True if a path ends in .so, with or without version numbers after that."""
    return ".so" in path and bool(re.search(r"\.so(\.\d+)*$", path))


def matches(library: str, globs: Iterable[str]) -> str | None:
    """Returns the first glob that matches a library's name, or None if no glob does."""
    for glob in globs:
        if fnmatchcase(library, glob):
            return glob
    return None


@cache
def is_nvidia(library: str) -> bool:
    """Returns True if a bare library name, such as 'libcublas', is one of NVIDIA's libraries."""
    return matches(library, table("scan")["nvidia"]) is not None


@lru_cache(1 << 16)
def why_optional(library: str) -> str | None:
    """Returns the reason why a library is known not to count in a verdict, or None if it counts."""
    reasons = table("scan")["optional"]
    glob = matches(library, reasons)
    return str(reasons[glob]) if glob else None


@lru_cache(1 << 16)
def framework_of(path: str) -> str | None:
    """Returns the framework that a file belongs to, by its path, or None for any other file."""
    for framework, row in scan_rows().items():
        if re.search(row["files"], path):
            return framework
    return None


def site_of(path: str) -> str:
    """Returns the site-packages folder that a path lies in, with a slash at its end, or ''."""
    match = re.match(r".*(?:site|dist)-packages/", path)
    return match[0] if match else ""


@lru_cache(1 << 16)
def why_unused(path: str) -> str | None:
    """Returns the reason why nothing loads a file at this path, as in a cache, or else None."""
    for pattern, why in table("scan")["unused"].items():
        if re.search(pattern, path):
            return str(why)
    return None


@lru_cache(1 << 16)
def is_example(path: str) -> bool:
    """Returns True if a path lies among the tests or examples of a Python package."""
    return bool(re.search(table("scan")["examples"], path))
