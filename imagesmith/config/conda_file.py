"""Reads conda's own files: an environment.yml, and the lists that `conda list` writes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imagesmith._util.addresses import masked
from imagesmith._util.text_files import read_text
from imagesmith.config import values
from imagesmith.config.conda_request import (
    CONDA_FORGE,
    Channel,
    CondaRequest,
    Spec,
    channels_named,
    listed_file,
    read_spec,
)
from imagesmith.config.packages import Packages
from imagesmith.config.requirements_file import RequirementsReader
from imagesmith.config.yaml_file import Document, is_written_null, read_document
from imagesmith.model.errors import InputError, Problems

_REMEDY = "Correct the lines that are named."
MAX_LIST_BYTES = 20_000_000
_LIST_MARK = re.compile(r"^\s*@EXPLICIT\s*$|^# \$ conda create --name <env> --file", re.MULTILINE)
_SELECTOR = re.compile(r"sel\((unix|linux|osx|win)\)")  # micromamba's, as a key before a package


def read_environment(path: Path, reader: RequirementsReader, problems: Problems) -> Packages:
    """Returns the packages and variables of an environment.yml. Bad lines go to `problems`.

    Its `name` and `prefix` say where conda would put it on a host, and do not apply to an image.
    """
    document = read_document(path, _REMEDY, free_text="variables")
    settings = document.value if isinstance(document.value, dict) else {}
    if not isinstance(settings.get("dependencies"), list):
        raise InputError(f"{path}:1: it has no list of dependencies.", "Name a conda environment.")
    packages = Packages(files=(path,))
    specs = []
    pip = None  # conda adds it for a `pip:` part
    for number, entry in enumerate(settings["dependencies"]):
        place = f"{path}:{document.line_of(('dependencies', number))}"
        with _reporting(place, problems):
            if isinstance(entry, dict) and list(entry) == ["pip"]:
                packages += reader.lines(_pip_lines(path, document, number), path.parent)
                pip = Spec("pip", place)
            elif text := _package_for_linux(entry):
                specs.append(read_spec(text, place, path.parent))
    with _reporting(f"{path}:{document.line_of(('variables',))}", problems):
        packages += _checked_variables(settings.get("variables") or {})
    channels = _channels_of(path, document, problems)
    if not channels:
        channels, read_files = _default_channels(path.parent, problems)
        packages += Packages(files=read_files)
    if pip and not any(spec.name in ("pip", "python") for spec in specs):
        specs.append(pip)
    if not specs:
        return packages
    return packages + Packages(conda=(CondaRequest(tuple(specs), channels, source=path.name),))


def is_conda_list(path: Path) -> bool:
    """Returns True for a file from `conda list --explicit` or `--export`, whatever its name."""
    text = read_text(path, "Name a requirements file.", MAX_LIST_BYTES)
    return bool(_LIST_MARK.search(text))


def read_conda_list(
    path: Path, machine: str, reader: RequirementsReader, problems: Problems
) -> Packages:
    """Returns the packages of a file from `conda list`. An explicit list is kept exactly."""
    lines = [line.strip() for line in read_text(path, _REMEDY, MAX_LIST_BYTES).splitlines()]
    is_explicit = "@EXPLICIT" in lines
    specs, listed, pip_lines = [], [], []
    for number, line in enumerate(lines, 1):
        place = f"{path}:{number}"
        with _reporting(place, problems):
            if line.startswith("# pip "):  # as conda-lock writes the packages from PyPI
                pip_lines.append((place, line.removeprefix("# pip ")))
            elif not line or line.startswith(("#", "@")):
                continue
            elif is_explicit:
                listed.append(listed_file(line, path.parent))
                _require_linux(listed[-1].subdir, machine)
            elif from_pip := re.fullmatch(r"(\S+?)=(\S+)=pypi_0", line):
                pip_lines.append((place, f"{from_pip[1]}=={from_pip[2]}"))
            else:
                specs.append(read_spec(line, place, path.parent))
    channels, read_files = ((), ()) if is_explicit else _default_channels(path.parent, problems)
    request = CondaRequest(tuple(specs), channels, tuple(listed), source=path.name)
    packages = Packages(conda=(request,), files=(path, *read_files))
    return packages + reader.lines(pip_lines, path.parent)


def subdir_of(machine: str) -> str:
    """Returns conda's name for Linux on this CPU."""
    return "linux-64" if machine == "x86_64" else f"linux-{machine}"


def _require_linux(subdir: str, machine: str) -> None:
    """Raises ValueError if a listed package is for another system than the image's."""
    if subdir not in ("noarch", subdir_of(machine)):
        raise ValueError(f"this package is for {subdir}, and the image is {subdir_of(machine)}")


@contextmanager
def _reporting(place: str, problems: Problems) -> Iterator[None]:
    """Adds a ValueError of the block to the problems, as a fault of the line at `place`."""
    try:
        yield
    except ValueError as error:
        problems.add(masked(f"{place}: {error}."), _REMEDY)


def _package_for_linux(entry: object) -> str:
    """Returns the text of an entry under `dependencies`, or "" if it is for another system."""
    if isinstance(entry, str):
        return "" if is_written_null(entry) else entry
    if isinstance(entry, dict) and len(entry) == 1:
        ((key, text),) = entry.items()
        selector = _SELECTOR.fullmatch(key)
        if selector and isinstance(text, str):
            return text if selector[1] in ("unix", "linux") else ""
    raise ValueError(f"{entry!r} is not a package such as numpy=1.26 or scipy>=1.10")


def _channels_of(path: Path, document: Document, problems: Problems) -> tuple[Channel, ...]:
    """Returns the channels that an environment or a .condarc names."""
    names = document.value.get("channels") or []
    if is_written_null(names):
        names = []
    channels: list[Channel] = []
    with _reporting(f"{path}:{document.line_of(('channels',))}", problems):
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError("`channels` must be a list of names or addresses")
        for name in names:
            channels += channels_named(name, path.parent)
    return tuple(dict.fromkeys(channels))


def _default_channels(
    folder: Path, problems: Problems
) -> tuple[tuple[Channel, ...], tuple[Path, ...]]:
    """Returns the channels for a file that names none, and the file that they were read from.

    Those are the channels of a .condarc beside that file, or else conda-forge.
    """
    path = folder / ".condarc"
    if path.is_file():
        document = read_document(path, _REMEDY, free_text="")
        channels = (
            _channels_of(path, document, problems) if isinstance(document.value, dict) else ()
        )
        if channels:
            return channels, (path,)
    return (Channel(CONDA_FORGE),), ()


def _pip_lines(path: Path, document: Document, number: int) -> list[tuple[str, str]]:
    """Returns the place and the text of each line in the `pip:` entry at this position."""
    texts = document.value["dependencies"][number]["pip"]
    if not texts or is_written_null(texts):
        return []
    if not isinstance(texts, list):
        raise ValueError("`pip` must be a list of requirements")
    lines = []
    for index, text in enumerate(texts):
        line = document.line_of(("dependencies", number, "pip", index))
        lines.append((f"{path}:{line}", str(text)))
    return lines


def _checked_variables(variables: object) -> Packages:
    """Returns the environment's variables. Raises ValueError if an image cannot hold one."""
    if not isinstance(variables, dict) or not all(isinstance(v, str) for v in variables.values()):
        raise ValueError("`variables` must be lines such as NAME: VALUE")
    pairs = []
    for name, value in variables.items():
        pairs.append((values.variable_name(name), values.variable_value(value)))
    return Packages(env=tuple(pairs))
