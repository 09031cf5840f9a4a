"""Finds the files that a package declares as its data, which git often ignores."""

import configparser
import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imagesmith._util.text_files import read_text
from imagesmith.config.setup_script import setup_arguments
from imagesmith.config.toml_file import read_toml

# For each build backend, the keys under which it takes files that git may ignore.
_KEYS = {
    "setuptools": ("package-data",),
    "hatch": ("artifacts", "force-include"),
    "poetry": ("include",),
    "flit": ("include",),
    "pdm": ("includes", "source-includes"),
    "maturin": ("include",),
    "scikit-build": ("include",),
    "uv": ("source-include",),
}


def declared_data(folder: Path, packages: list[Path]) -> Iterator[Path]:
    """Yields the files within `packages` that the settings of the source in `folder` name.

    Some backends start a pattern from the source's top, and others from a package. Python code is
    no data, unless it is named in full.
    """
    packages = [*packages, folder / "src"]
    for pattern in sorted({*_of_pyproject(folder), *_of_setup(folder), *_of_manifest(folder)}):
        if ".." in Path(pattern).parts:
            continue
        for start in (folder, *packages):
            for name in glob.iglob(pattern.lstrip("/"), root_dir=start, recursive=True):  # noqa: PTH207
                is_code = name.endswith(".py") and "*" in pattern
                if not is_code and any(map((start / name).is_relative_to, packages)):
                    yield start / name


def _of_pyproject(folder: Path) -> Iterator[str]:
    """Yields the patterns of data files in the folder's pyproject.toml."""
    if (folder / "pyproject.toml").is_file():
        with (file := read_toml(folder / "pyproject.toml")).well_formed():
            for backend, keys in _KEYS.items():
                yield from _strings_under(file.table("tool", backend), keys)


def _strings_under(table: dict[str, Any], keys: tuple[str, ...]) -> Iterator[str]:
    """Yields every string below one of `keys`, in a table or any table within it."""
    for key, value in table.items():
        if key in keys:
            yield from _strings_in(value)
        elif isinstance(value, dict):
            yield from _strings_under(value, keys)


def _strings_in(value: object) -> Iterator[str]:
    """Yields every string in nested lists and tables. A key counts if it has no list under it."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _strings_in([key, inner] if isinstance(inner, str) else inner)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings_in(item)


def _of_setup(folder: Path) -> Iterator[str]:
    """Yields the patterns of `package_data` in the folder's setup.py and setup.cfg."""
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
    """Yields the patterns that the folder's MANIFEST.in includes."""
    if not (folder / "MANIFEST.in").is_file():
        return
    for line in read_text(folder / "MANIFEST.in", "Remove it.").splitlines():
        match line.split():
            case ["include", *patterns]:
                yield from patterns
            case ["recursive-include", start, *patterns]:
                yield from (f"{start}/**/{pattern}" for pattern in patterns)
            case ["graft", *starts]:
                yield from (f"{start}/**/*" for start in starts)
            case ["global-include", *patterns]:
                yield from (f"**/{pattern}" for pattern in patterns)
