"""Reads from a package's source what it takes to build it. Nothing of it is run."""

import re
import tarfile
import tomllib
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement

from imagesmith.compat.libraries import library_facts
from imagesmith.config.packages import name_in
from imagesmith.config.setup_script import setup_arguments
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.resolve.needs import Compiles

_BUILD_FILE = re.compile(r"[^/]+\.py|pyproject\.toml|CMakeLists\.txt|meson\.build")
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".cu")
_RUST_TOOLS = ("maturin", "setuptools-rust")


@dataclass(frozen=True)
class SourcePackage:
    compiles: Compiles
    build_requires: tuple[str, ...]

    @property
    def needs_rust(self) -> bool:
        return any(name_in(text) in _RUST_TOOLS for text in self.build_requires)


def read_archive(name: str, archive: Path, subdirectory: str | None) -> SourcePackage:
    names, texts = [], {}
    try:
        for member, read in _members(archive):
            inner = PurePosixPath(*PurePosixPath(member).parts[1:])
            if inner.is_relative_to(subdirectory or "."):
                names.append(relative := str(inner.relative_to(subdirectory or ".")))
                if _BUILD_FILE.fullmatch(relative):
                    texts[relative] = read()
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        message = f"The source of {name}, {archive.name}, cannot be unpacked: {error}."
        raise UnsatisfiableError(message, "Use another release of it.", "unresolvable") from None
    return _judged(name, names, texts)


def read_folder(name: str, files: Mapping[str, Path]) -> SourcePackage:
    wanted = (each for each in files if _BUILD_FILE.fullmatch(each) and files[each].is_file())
    return _judged(name, files, {each: files[each].read_bytes() for each in wanted})


def _members(archive: Path) -> Iterator[tuple[str, Callable[[], bytes]]]:
    if zipfile.is_zipfile(archive) and archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            yield from ((name, partial(zipped.read, name)) for name in zipped.namelist())
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                yield member.name, file.read


def _judged(name: str, names: Collection[str], texts: Mapping[str, bytes]) -> SourcePackage:
    """`texts` are the build's own files, at the top of the source."""
    known = library_facts(name).source
    requires = _build_requires(texts) + list(known.build_requires if known else ())
    building = b"\n".join(
        text
        for file, text in texts.items()
        if not file.endswith((".py", ".toml"))
        or re.search(rb"setuptools|distutils|build_wheel", text)
    )
    compiles: Compiles = "python"
    if any(each.endswith(_COMPILED) for each in names) and (building or "pyproject.toml" in texts):
        compiles = "c"
    if known or (
        any(each.endswith(".cu") for each in names) and re.search(rb"(?i)cuda|nvcc", building)
    ):
        compiles = "cuda"
    if compiles != "python":  # a backend would ask for these only as it runs
        requires += ["ninja", *(["cmake"] if "CMakeLists.txt" in texts else [])]
    return SourcePackage(compiles, tuple(dict.fromkeys(requires)))


def _build_requires(texts: Mapping[str, bytes]) -> list[str]:
    listed = ["setuptools"]
    with suppress(
        ValueError, KeyError, TypeError
    ):  # uv has read the file, or will say what is wrong
        listed = list(
            tomllib.loads(texts["pyproject.toml"].decode("utf-8-sig"))["build-system"]["requires"]
        )
    if script := texts.get("setup.py"):
        early = (setup_arguments(script) or {}).get("setup_requires")
        listed += early if isinstance(early, list | tuple) else []
        listed += ["packaging", "wheel"]
        listed += ["setuptools<80"] if b"pkg_resources" in script else []  # later ones lack it
    found = []
    for text in listed:
        with suppress(InvalidRequirement, TypeError):
            found.append(str(Requirement(text)))
    return found
