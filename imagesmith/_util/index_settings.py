"""Reads the package indexes that uv and pip are set to use, from their variables and files."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from imagesmith._util.text_files import read_text
from imagesmith.model.errors import InputError

_ETC = Path("/etc")
TORCH_HOST = "download.pytorch.org"
PYPI_ADDRESS = re.compile(r"https?://pypi\.(python\.)?org/(simple|pypi)/?")


@dataclass(frozen=True)
class ExtraIndex:
    """A place with packages, beside the main index."""

    url: str = field(repr=False)
    flat: bool = False  # a page or a folder of links
    # uv looks no further than the first index that has a package. pip looks in all of them.
    comes_first: bool = False

    @property
    def is_local(self) -> bool:
        """Returns True if the index is a folder or a file on this host."""
        return self.url.startswith("file:")


@dataclass(frozen=True, repr=False)  # the addresses may hold credentials
class IndexSettings:
    """What the settings of uv and pip say together."""

    main: str = ""  # in place of PyPI
    of_project: str = ""  # the main index in the project's uv settings, even if `main` overrides it
    extras: tuple[ExtraIndex, ...] = ()  # the highest priority first


def read_index_settings(folder: Path | None) -> IndexSettings:
    """Returns the indexes that uv and pip would use if they ran in `folder`.

    IMAGESMITH_INDEX_URL overrides the host's main index, but never a project's own.
    """
    project_files, host_files = _uv_settings_files(folder)
    of_project, of_host = _UvIndexes(leaves_later_indexes=True), _UvIndexes()
    of_environment = _uv_variables([*project_files, *host_files])
    taken_names = set(of_environment.names)
    for indexes, files in ((of_project, project_files), (of_host, host_files)):
        indexes.names = taken_names
        for path in files:
            indexes.add_file(path)

    pip = pip_settings()
    mirror = os.environ.get("IMAGESMITH_INDEX_URL", "")
    if of_project.main and not PYPI_ADDRESS.fullmatch(of_project.main):
        main = of_environment.main or of_project.main
    else:
        main = mirror or of_environment.main or of_project.main or of_host.main
    extras = of_environment.named + of_environment.others
    extras += of_project.named + of_host.named
    extras += of_project.others + of_host.others
    extras += _pip_extras(pip)
    return IndexSettings(main or pip.get("index-url", ""), of_project.main, tuple(extras))


def with_uv_login(index: Any) -> str:
    """Returns an index's address, with the credentials that uv's variables have for its name."""
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", index.get("name", "")).upper()
    user = os.environ.get(f"{prefix}_USERNAME", "")
    password = os.environ.get(f"{prefix}_PASSWORD", "")
    return with_login(index["url"], user, password)


def with_login(address: str, user: str, password: str) -> str:
    """Returns an address with these credentials in it. With none, the address stays as it is."""
    if not (user or password):
        return address
    login = f"{quote(user or '__token__', safe='')}:{quote(password, safe='')}"
    return re.sub(r"://([^/]*@)?", lambda _: f"://{login}@", address, count=1)


def as_address(location: str, folder: Path) -> str:
    """Turns a path that starts from `folder` into a file: address. An address stays as it is."""
    if "://" in location:
        return location
    return (folder / Path(location).expanduser()).resolve().as_uri()


def uv_reads_project_settings() -> bool:
    """Returns False if a variable tells uv to skip uv.toml and the settings in pyproject.toml."""
    return not (os.environ.get("UV_CONFIG_FILE") or _is_true("UV_NO_CONFIG"))


def pip_settings() -> dict[str, str]:
    """Returns the options of `pip install`, from pip's files and its PIP_ variables."""
    parser = configparser.RawConfigParser()
    for path in _pip_settings_files():
        try:
            parser.read(path)
        except (configparser.Error, UnicodeDecodeError):
            # The parser's own message quotes the line, which may hold a password.
            message = f"pip's settings in {path} cannot be read."
            raise InputError(message, "Correct that file; `pip config list` says how.") from None
    pairs: list[tuple[str, str]] = []
    for section in ("global", "install"):
        if parser.has_section(section):
            pairs += parser.items(section)
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            pairs.append((name.removeprefix("PIP_"), value))
    return {key.lower().replace("_", "-").lstrip("-"): value for key, value in pairs if value}


@dataclass
class _UvIndexes:
    """Collects the indexes of one level of uv's settings. What is added first has priority."""

    main: str = ""
    named: list[ExtraIndex] = field(default_factory=list)  # from `index`
    others: list[ExtraIndex] = field(default_factory=list)  # from extra-index-url and find-links
    names: set[str] = field(default_factory=set)  # uv uses only the first index of a name
    # A project may put PyPI first. Its later indexes then own no name, and are read with its files.
    leaves_later_indexes: bool = False
    has_pypi: bool = False

    def add_file(self, path: Path) -> None:
        """Adds the indexes of a uv.toml, or of the [tool.uv] table of a pyproject.toml."""
        table = _uv_table(path) or {}
        with _well_formed(path):
            self.add_table(table.get("pip", {}), path.parent)
            self.add_table(table, path.parent)

    def add_table(self, table: dict[str, Any], folder: Path) -> None:
        """Adds the indexes of one table of settings, whose paths start from `folder`."""
        for index in table.get("index", []):
            self._add_index(index, folder)
        if table.get("index-url"):
            self._add_index({"url": table["index-url"], "default": True}, folder)
        for location in table.get("extra-index-url", []):
            self.others.append(ExtraIndex(as_address(location, folder), comes_first=True))
        for location in table.get("find-links", []):
            self.others.append(ExtraIndex(as_address(location, folder), flat=True))

    def _add_index(self, index: dict[str, Any], folder: Path) -> None:
        """Adds one [[index]] entry. An explicit index serves only the packages that name it."""
        if index.get("name") in self.names:
            return
        if "name" in index:
            self.names.add(index["name"])
        if index.get("explicit"):
            return
        url = as_address(with_uv_login(index), folder)
        if self.leaves_later_indexes and not index.get("default"):
            if self.has_pypi:
                return
            self.has_pypi = bool(PYPI_ADDRESS.fullmatch(url))
        if urlsplit(url).hostname == TORCH_HOST:  # the project's files or the matrix choose there
            return
        extra = ExtraIndex(url, flat=index.get("format") == "flat", comes_first=True)
        if index.get("default") and not (extra.is_local or extra.flat):
            self.main = self.main or url
        else:
            self.named.append(extra)


def _uv_variables(settings_files: list[Path]) -> _UvIndexes:
    """Returns the indexes that uv's variables name."""
    entries = [_index_entry(word, settings_files) for word in _words("UV_INDEX")]
    for word in _words("UV_DEFAULT_INDEX"):
        entries.append(_index_entry(word, settings_files) | {"default": True})
    table = {
        "index": entries,
        "index-url": os.environ.get("UV_INDEX_URL"),
        "extra-index-url": _words("UV_EXTRA_INDEX_URL"),
        "find-links": [part for part in os.environ.get("UV_FIND_LINKS", "").split(",") if part],
    }
    indexes = _UvIndexes()
    indexes.add_table(table, Path())
    return indexes


def _index_entry(word: str, settings_files: list[Path]) -> dict[str, Any]:
    """Parses URL, NAME=URL, or the bare name of an index in uv's files, into an [[index]] entry."""
    named = re.fullmatch(r"([\w.-]+)=(.+)", word)
    if named:
        return {"name": named[1], "url": named[2]}
    for path in settings_files:
        with _well_formed(path):
            for index in (_uv_table(path) or {}).get("index", []):
                if index.get("name") == word:
                    url = as_address(index["url"], path.parent)
                    return {**index, "url": url, "explicit": False}
    return {"url": word}


def _uv_settings_files(folder: Path | None) -> tuple[list[Path], list[Path]]:
    """Returns the files that uv reads: the project's, then the user's and the system's."""
    if named_file := os.environ.get("UV_CONFIG_FILE"):
        return [], [Path(named_file)]
    if _is_true("UV_NO_CONFIG"):
        return [], []
    host_files = _first_file([_user_folder() / "uv/uv.toml"])
    if not _is_true("UV_NO_SYSTEM_CONFIG"):
        host_files += _first_file(system / "uv/uv.toml" for system in _system_folders("uv"))
    if folder is None:
        return [], host_files
    return project_settings_file(folder), host_files


def project_settings_file(folder: Path) -> list[Path]:
    """Returns the nearest file with uv's settings, if any. A workspace's root counts for all."""
    start = workspace_root(folder.resolve())
    for candidate in (start, *start.parents):
        for path in (candidate / "uv.toml", candidate / "pyproject.toml"):
            if path.is_file() and _uv_table(path) is not None:
                return [path]
    return []


def workspace_root(folder: Path) -> Path:
    """Returns the root of the uv workspace that `folder` is a member of, or else `folder`."""
    for parent in folder.parents:
        if (parent / "pyproject.toml").is_file():
            with _well_formed(parent / "pyproject.toml"):
                workspace = (_uv_table(parent / "pyproject.toml") or {}).get("workspace", {})
                is_member = folder in workspace_members(parent, workspace)
            if is_member:
                return parent
            return folder
    return folder


def workspace_members(root: Path, workspace: Any) -> list[Path]:
    """Returns the folders that the [tool.uv.workspace] table in `root` takes as its members."""
    matches: dict[str, set[Path]] = {"members": set(), "exclude": set()}
    for key, folders in matches.items():
        for pattern in workspace.get(key, []):
            folders.update(root.glob(pattern) if Path(pattern).parts else [root])
    return sorted(matches["members"] - matches["exclude"])


def _uv_table(path: Path) -> Any:
    """Returns uv's settings in a file, or None for a pyproject.toml that has none."""
    try:
        data = tomllib.loads(read_text(path, "Correct uv's settings."))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML: {error}.", "Correct that file.") from None
    if path.name != "pyproject.toml":
        return data
    with _well_formed(path):
        return data.get("tool", {}).get("uv")


@contextmanager
def _well_formed(path: Path) -> Iterator[None]:
    """Turns the errors that a wrong value in uv's settings causes into an InputError."""
    try:
        yield
    except (TypeError, AttributeError, KeyError, ValueError):
        raise InputError(f"{path} has a uv setting of the wrong kind.", "Correct it.") from None


def _pip_settings_files() -> list[Path]:
    """Returns the files that pip reads. A later file overrides an earlier one."""
    named_file = os.environ.get("PIP_CONFIG_FILE")
    if named_file == os.devnull:
        return []
    files = [system / "pip/pip.conf" for system in _system_folders("pip")]
    files.append(_ETC / "pip.conf")
    if not (named_file and Path(named_file).exists()):
        files += [Path.home() / ".pip/pip.conf", _user_folder() / "pip/pip.conf"]
    files.append(Path(os.environ.get("VIRTUAL_ENV") or sys.prefix, "pip.conf"))
    if named_file:
        files.append(Path(named_file))
    return files


def _pip_extras(settings: dict[str, str]) -> list[ExtraIndex]:
    """Returns pip's extra indexes and links. Like pip, skips a path that does not exist."""
    extras = []
    for key in ("extra-index-url", "find-links"):
        for location in settings.get(key, "").split():
            extra = ExtraIndex(as_address(location, Path()), flat=key == "find-links")
            if not extra.is_local or Path(unquote(urlsplit(extra.url).path)).exists():
                extras.append(extra)
    return extras


def _user_folder() -> Path:
    """Returns the folder of the user's settings, which is usually ~/.config."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _system_folders(tool: str) -> list[Path]:
    """Returns the folders in which `tool` looks for the settings of the whole system."""
    listed = os.environ.get("XDG_CONFIG_DIRS") or str(_ETC / "xdg")
    folders = [Path(folder) for folder in listed.split(":") if folder]
    if tool == "uv":
        return [*folders, _ETC]
    return folders


def _first_file(candidates: Iterable[Path]) -> list[Path]:
    """Returns a list of the first candidate that exists, or an empty list."""
    return [path for path in candidates if path.is_file()][:1]


def _words(variable: str) -> list[str]:
    """Returns the value of an environment variable, split at white space."""
    return os.environ.get(variable, "").split()


def _is_true(variable: str) -> bool:
    """Returns True if an environment variable is set to a word that uv takes as yes."""
    return os.environ.get(variable, "").lower() in ("1", "true", "t", "yes", "y", "on")
