"""What the name or path of a binary tells. Pure."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from imagesmith.compat.tables import scan_rows, table


@lru_cache(1 << 16)
def library_name(file_name: str) -> str:
    """'libcudart-3f3c6934.so.11.0' gives 'libcudart': auditwheel adds a hash to what it bundles."""
    return re.sub(r"(-[0-9a-f]{8})*\.(so|a)(\.\d+)*$", "", file_name)


def is_shared_library(path: str) -> bool:
    return ".so" in path and bool(re.search(r"\.so(\.\d+)*$", path))


def matches(library: str, globs: Iterable[str]) -> str | None:
    return next((glob for glob in globs if fnmatchcase(library, glob)), None)


@cache
def is_nvidia(library: str) -> bool:
    return matches(library, table("scan")["nvidia"]) is not None


@lru_cache(1 << 16)
def why_optional(library: str) -> str | None:
    reasons = table("scan")["optional"]
    glob = matches(library, reasons)
    return str(reasons[glob]) if glob else None


@lru_cache(1 << 16)
def framework_of(path: str) -> str | None:
    return next((name for name, row in scan_rows().items() if re.search(row["files"], path)), None)


def site_of(path: str) -> str:
    """Returns the folder of Python packages that it lies in, with a slash at its end, or ''."""
    found = re.match(r".*(?:site|dist)-packages/", path)
    return found[0] if found else ""


@lru_cache(1 << 16)
def why_unused(path: str) -> str | None:
    rows = table("scan")["unused"].items()
    return next((why for pattern, why in rows if re.search(pattern, path)), None)
