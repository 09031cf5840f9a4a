"""Hashes our own code, so that a cache is dropped whenever the code that fills it changes."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[2]  # the folder that holds the package
# A regex finds imports many times faster than `ast` does. Lazy imports in functions count too.
_IMPORT = re.compile(
    r"from (?P<base>imagesmith[\w.]*) import (?P<names>\([^)]*|.*)"
    r"|import (?P<module>imagesmith[\w.]*)"
)


def code_hash(modules: Iterable[str], data: object = None) -> str:
    """Returns a hash of `data`, of the modules' source, and of all our source that they import.

    `data` is whatever else the cached result depends on. Its `repr` must be the same in each run.
    """
    digest = hashlib.sha256(ascii(data).encode())
    for module in sorted(modules_used_by(modules)):
        digest.update(f"{module}\0{_source_of(module)}\0".encode())
    return digest.hexdigest()


def modules_used_by(modules: Iterable[str]) -> set[str]:
    """Returns `modules`, and each of our modules that they import, directly or not."""
    pending = list(modules)
    for module in pending:
        if _source_of(module) is None:
            raise ModuleNotFoundError(f"There is no source for {module}.")
    used = set()
    while pending:
        module = pending.pop()
        source = _source_of(module)
        if source is not None and module not in used:
            used.add(module)
            pending += _imports_in(source)
    return used


def _imports_in(source: str) -> Iterator[str]:
    """Yields the dotted names that a source text imports from imagesmith. Not all are modules."""
    for statement in _IMPORT.finditer(source):
        base = statement["base"] or statement["module"]
        yield base
        if statement["names"] and _is_package(base):
            for name in re.findall(r"\w+", statement["names"]):
                yield f"{base}.{name}"


@cache
def _is_package(module: str) -> bool:
    return _ROOT.joinpath(*module.split(".")).is_dir()


@cache
def _source_of(module: str) -> str | None:
    """Returns the source text of one of our modules or packages, or None if there is no such."""
    path = _ROOT.joinpath(*module.split("."))
    file = path / "__init__.py" if _is_package(module) else path.with_suffix(".py")
    if not file.is_file():
        return None
    return file.read_text("utf-8")
