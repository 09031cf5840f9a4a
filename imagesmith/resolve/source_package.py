"""Reads from a package's source what it takes to build the package. None of its code is run."""

import re
import tarfile
import tomllib
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement

from imagesmith.compat.libraries import library_facts
from imagesmith.config.packages import name_in
from imagesmith.config.setup_script import setup_arguments
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.resolve.arch_variables import arch_variables
from imagesmith.resolve.needs import Compiles

# The files at the top of a source that may describe its build.
_BUILD_FILE = re.compile(r"[^/]+\.py|pyproject\.toml|CMakeLists\.txt|meson\.build")
_COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".cu")
_RUST_TOOLS = ("maturin", "setuptools-rust")


@dataclass(frozen=True)
class SourcePackage:
    """The compilers and the Python packages that build one source package."""

    compiles: Compiles
    build_requires: tuple[str, ...]
    arch_variables: tuple[str, ...] = ()  # from which its build takes GPU archs

    @property
    def needs_rust(self) -> bool:
        """Returns True if one of the build tools compiles Rust."""
        return any(name_in(text) in _RUST_TOOLS for text in self.build_requires)


def read_archive(name: str, archive: Path, subdirectory: str | None) -> SourcePackage:
    """Returns what it takes to build the source in a tar or zip archive."""
    root = subdirectory or "."
    file_names = []
    build_files = {}
    with _unpacking(name, archive):
        for member, read in _archive_members(archive):
            path = PurePosixPath(*PurePosixPath(member).parts[1:])  # without the top folder
            if not path.is_relative_to(root):
                continue
            file_name = str(path.relative_to(root))
            file_names.append(file_name)
            if _BUILD_FILE.fullmatch(file_name):
                build_files[file_name] = read()
    return _describe_build(name, file_names, build_files)


def top_files(name: str, archive: Path, wanted: Collection[str]) -> dict[str, bytes]:
    """Returns the `wanted` files of an archive, whether it has a top folder or not."""
    files = {}
    with _unpacking(name, archive):
        for member, read in _archive_members(archive):
            path = PurePosixPath(member)
            if len(path.parts) <= 2 and path.name in wanted:
                files[path.name] = read()
    return files


def read_folder(name: str, files: Mapping[str, Path]) -> SourcePackage:
    """Returns what it takes to build a folder. `files` are its files, by relative path."""
    build_files = {}
    for file_name, path in files.items():
        if _BUILD_FILE.fullmatch(file_name) and path.is_file():
            build_files[file_name] = path.read_bytes()
    return _describe_build(name, files, build_files)


@contextmanager
def _unpacking(name: str, archive: Path) -> Iterator[None]:
    """Turns the errors of a damaged archive into an error that names its package."""
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        message = f"The source of {name}, {archive.name}, cannot be unpacked: {error}."
        raise UnsatisfiableError(message, "Use another release of it.", "unresolvable") from None


def _archive_members(archive: Path) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """Yields the path of each file in a tar or zip archive, with a function that reads the file."""
    if zipfile.is_zipfile(archive) and archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for name in zipped.namelist():
                yield name, partial(zipped.read, name)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            file = tar.extractfile(member) if member.isfile() else None
            if file:
                yield member.name, file.read


def _describe_build(
    name: str, file_names: Collection[str], build_files: Mapping[str, bytes]
) -> SourcePackage:
    """Works out a package's compilers and build tools, from its files and what we know of it."""
    requires = _declared_build_requires(build_files)
    compiles = _what_it_compiles(file_names, build_files)
    known = library_facts(name).source
    if known:
        requires += known.build_requires
        compiles = "cuda"
    if compiles != "python":  # a backend would ask for these only as it runs
        requires.append("ninja")
        if "CMakeLists.txt" in build_files:
            requires.append("cmake")
    variables = arch_variables(build_files.values()) if compiles == "cuda" else ()
    return SourcePackage(compiles, tuple(dict.fromkeys(requires)), variables)


def _what_it_compiles(file_names: Collection[str], build_files: Mapping[str, bytes]) -> Compiles:
    """Returns "cuda" or "c" if the source has such files and a build for them, else "python"."""
    scripts = []
    for file_name, text in build_files.items():
        is_native_build = not file_name.endswith((".py", ".toml"))
        if is_native_build or re.search(rb"setuptools|distutils|build_wheel", text):
            scripts.append(text)
    script_text = b"\n".join(scripts)
    has_kernels = any(file_name.endswith(".cu") for file_name in file_names)
    if has_kernels and re.search(rb"(?i)cuda|nvcc", script_text):
        return "cuda"
    has_native_code = any(file_name.endswith(_COMPILED_SUFFIXES) for file_name in file_names)
    if has_native_code and (script_text or "pyproject.toml" in build_files):
        return "c"
    return "python"


def _declared_build_requires(build_files: Mapping[str, bytes]) -> list[str]:
    """Lists the build requirements in pyproject.toml and setup.py. Malformed ones are left out."""
    declared = ["setuptools"]
    # uv has read the file too, and says what is wrong with it.
    with suppress(ValueError, KeyError, TypeError):
        pyproject = tomllib.loads(build_files["pyproject.toml"].decode("utf-8-sig"))
        declared = list(pyproject["build-system"]["requires"])
    script = build_files.get("setup.py")
    if script:
        setup_requires = (setup_arguments(script) or {}).get("setup_requires")
        if isinstance(setup_requires, list | tuple):
            declared += setup_requires
        declared += ["packaging", "wheel"]
        if b"pkg_resources" in script:
            declared.append("setuptools<80")  # later releases lack that module
    requires = []
    for text in declared:
        with suppress(InvalidRequirement, TypeError):
            requires.append(str(Requirement(text)))
    return requires
