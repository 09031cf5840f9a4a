"""Finds the files that a package declares as its data, which git often ignores."""

import configparser
import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imagesmith._util.text_files import read_text
from imagesmith.config.setup_script import setup_arguments
from imagesmith.config.toml_file import read_toml

_BACKENDS = ("setuptools", "hatch", "poetry", "flit", "pdm", "maturin", "scikit-build", "uv")
_KEYS = ("package-data", "artifacts", "include", "includes", "force-include", "source-include")


def declared_data(folder: Path, packages: list[Path]) -> Iterator[Path]:
    """Yields the files of the source in `folder` that its build's settings name.

    Some backends start a pattern from the source's top, and others from one of its `packages`.
    A pattern with no suffix, such as `*`, says nothing about any one file, and does not count.
    """
    patterns = {*_of_pyproject(folder), *_of_setup(folder), *_of_manifest(folder)}
    for pattern in sorted(patterns):
        suffix = Path(pattern.rstrip("*")).suffix
        is_code = suffix == ".py" and "*" in pattern
        if not suffix or is_code or ".." in Path(pattern).parts:
            continue
        for start in (folder, *packages):
            for name in glob.iglob(pattern.lstrip("/"), root_dir=start, recursive=True):  # noqa: PTH207
                yield start / name


def _of_pyproject(folder: Path) -> Iterator[str]:
    if (folder / "pyproject.toml").is_file():
        with (file := read_toml(folder / "pyproject.toml")).well_formed():
            for backend in _BACKENDS:
                yield from _patterns_in(file.table("tool", backend))


def _patterns_in(table: dict[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if key in _KEYS:
            yield from _strings_in(value)
        elif isinstance(value, dict):
            yield from _patterns_in(value)


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings_in([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings_in(item)


def _of_setup(folder: Path) -> Iterator[str]:
    if (folder / "setup.py").is_file():
        arguments = setup_arguments((folder / "setup.py").read_bytes()) or {}
        yield from _strings_in(arguments.get("package_data"))
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        settings.read(folder / "setup.cfg", "utf-8")
        for _, patterns in settings.items("options.package_data"):
            yield from patterns.replace(",", " ").split()
    except (configparser.Error, UnicodeError):
        return  # it declares none, or the build will say what is wrong with it


def _of_manifest(folder: Path) -> Iterator[str]:
    if not (folder / "MANIFEST.in").is_file():
        return
    for line in read_text(folder / "MANIFEST.in", "Remove it.").splitlines():
        match line.split():
            case ["include", *patterns]:
                yield from patterns
            case ["recursive-include", start, *patterns]:
                yield from (f"{start}/**/{pattern}" for pattern in patterns)
            case ["global-include", *patterns]:
                yield from (f"**/{pattern}" for pattern in patterns)
