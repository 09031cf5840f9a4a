"""Works out a project's version from its files and its git tags. None of its code is run."""

import configparser
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from imagesmith.config.git_checkout import Checkout
from imagesmith.config.setup_script import setup_arguments
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.model.source import GitVersion

NO_VERSION = "0.0.0"  # what a package is built with if nothing tells its version
_VERSION_IN_TAG = r"^(?:.*[-/])??[vV]?(?P<version>\d+(?:\.\d+)*[^+/]*)(?:\+.*)?$"
_POST_RELEASE_TOOLS = ("poetry-dynamic-versioning", "uv-dynamic-versioning")


class VersionSettings:
    """What the files in a project's folder say about its version."""

    def __init__(self, folder: Path) -> None:
        """Reads the folder's pyproject.toml, if it has one."""
        self._folder = folder
        path = folder / "pyproject.toml"
        self._file = read_toml(path) if path.is_file() else TomlFile(path, "", {})

    def written_version(self) -> str:
        """Returns the version that the files state, or '' if only git or a build can tell."""
        with self._file.well_formed():
            return next(filter(None, self._written_versions()), "")

    def asks_git(self) -> bool:
        """Returns True if the package's build takes its version from git."""
        with self._file.well_formed():
            tools = self._file.table("tool")
            requires = str(self._file.table("build-system").get("requires"))
            uses_a_tool = (
                self._is_post_release_tool()
                or "setuptools_scm" in tools
                or self._file.table("tool", "pdm", "version").get("source") == "scm"
                or re.search(r"(setuptools|flit)[-_]scm|hatch[-_]vcs", requires)
                or "use_scm_version" in self._text_of("setup.py")
            )
        return bool(uses_a_tool) and not self.written_version()

    def git_version(self, checkout: Checkout, is_dirty: bool) -> GitVersion | None:
        """Returns the version that the project's tool would work out, or None with no version tag.

        A project with no such tool gets the version that setuptools-scm would give it.
        """
        with self._file.well_formed():
            options = self._scm_options()
            tag, distance = checkout.describe(_tag_pattern(options))
            release = _release_in(tag or "", options.get("tag_regex", _VERSION_IN_TAG))
        if release is None:
            return None
        if not distance and not is_dirty:
            return GitVersion(str(release), str(release))
        if self._is_post_release_tool():
            current = _post_release(release, distance, checkout.commit)
        else:
            current = _next_release(release, distance, str(options.get("version_scheme")))
            if options.get("local_scheme") != "no-local-version":
                current += _local_part(checkout.commit, is_dirty)
        return GitVersion(str(Version(current)), str(release))

    def untagged_version(self, checkout: Checkout | None, is_dirty: bool) -> GitVersion:
        """Returns the version for a package that asks git, where git has no version tag."""
        with self._file.well_formed():
            fallback = str(self._scm_options().get("fallback_version", NO_VERSION))
        if checkout is None:
            return GitVersion(fallback, fallback)
        commit_count = checkout.describe("").distance
        local_part = _local_part(checkout.commit, is_dirty)
        return GitVersion(f"0.1.dev{commit_count}{local_part}", NO_VERSION)

    def _is_post_release_tool(self) -> bool:
        """Returns True if the project's tool counts on from the last release, as Dunamai does."""
        tools = self._file.table("tool")
        if any(tools[name].get("enable", True) for name in _POST_RELEASE_TOOLS if name in tools):
            return True
        return self._file.table("tool", "hatch", "version").get("source") in _POST_RELEASE_TOOLS

    def _scm_options(self) -> dict[str, Any]:
        """Returns the project's options for setuptools-scm, wherever its backend keeps them."""
        hatch = self._file.table("tool", "hatch", "version")
        options = dict(self._file.table("tool", "setuptools_scm"))
        options |= self._file.table("tool", "pdm", "version")
        options |= hatch.get("raw-options", {})
        for hatch_name, name in (
            ("tag-pattern", "tag_regex"),
            ("fallback-version", "fallback_version"),
        ):
            if hatch_name in hatch:
                options[name] = hatch[hatch_name]
        return options

    def _written_versions(self) -> Iterator[str]:
        """Yields what each place that may state the version says, or '' where it says nothing."""
        file = self._file
        yield str(file.table("project").get("version", ""))
        if not self._is_post_release_tool():  # for that, Poetry's version is only a placeholder
            yield str(file.table("tool", "poetry").get("version", ""))
        for backend in ("hatch", "pdm"):
            table = file.table("tool", backend, "version")
            if "path" in table:
                yield _assigned_text(self._text_of(table["path"]), "__version__|VERSION")
        yield self._setuptools_version(file.table("tool", "setuptools", "dynamic", "version"))
        if "flit_core" in file.table("build-system").get("build-backend", ""):
            module = file.table("tool", "flit", "module") or file.table("project")
            yield self._attribute(module.get("name", "").replace("-", "_") + ".__version__")
        if script := self._text_of("setup.py"):
            version = (setup_arguments(script.encode()) or {}).get("version")
            if isinstance(version, str):
                yield version
            elif version is ...:  # the script works it out, as a rule from the package's own code
                yield self._version_in_packages()
        yield self._setup_cfg_version()

    def _version_in_packages(self) -> str:
        """Returns the `__version__` of the project's top-level packages, if they agree on one."""
        versions = set()
        for pattern in ("*/__init__.py", "src/*/__init__.py"):
            for path in self._folder.glob(pattern):
                for module in ("__init__", "version", "_version", "__version__", "__about__"):
                    text = self._text_of(path.with_stem(module).relative_to(self._folder))
                    versions.add(_assigned_text(text, "__version__"))
        versions.discard("")
        return versions.pop() if len(versions) == 1 else ""

    def _setup_cfg_version(self) -> str:
        """Returns the version that setup.cfg states or points to, or ''."""
        parser = configparser.ConfigParser(interpolation=None)
        with suppress(configparser.Error):
            parser.read_string(self._text_of("setup.cfg"))
        text = parser.get("metadata", "version", fallback="")
        kind, colon, place = text.partition(":")
        if colon:
            return self._setuptools_version({kind: place.strip()})
        return text

    def _setuptools_version(self, directive: Mapping[str, Any]) -> str:
        """Returns the version that a `file` or `attr` of setuptools points to, or ''."""
        if "attr" in directive:
            return self._attribute(directive["attr"])
        names = directive.get("file", [])
        if isinstance(names, str):
            names = [names]
        return "".join(map(self._text_of, names)).strip()

    def _attribute(self, dotted_name: str) -> str:
        """Returns the string that a module of the project assigns to a name, or ''."""
        module, _, name = dotted_name.rpartition(".")
        path = module.replace(".", "/")
        for file in (f"{path}.py", f"{path}/__init__.py"):
            if text := self._text_of(file) or self._text_of(f"src/{file}"):
                return _assigned_text(text, re.escape(name))
        return ""

    def _text_of(self, name: str | Path) -> str:
        """Returns the text of a file in the project, or '' if the project has no such file."""
        path = (self._folder / name).resolve()
        if not path.is_file() or not path.is_relative_to(self._folder.resolve()):
            return ""
        return path.read_text("utf-8-sig", "replace")


def _assigned_text(code: str, name_pattern: str) -> str:
    """Returns the version that a line at the top level of Python code assigns to a name, or ''."""
    assignment = rf"""^(?:{name_pattern})\s*(?::\s*str\s*)?=\s*(['"])v?(\d[\w.!+-]*)\1\s*(#.*)?$"""
    match = re.search(assignment, code, re.MULTILINE)
    return match[2] if match else ""


def _tag_pattern(options: Mapping[str, Any]) -> str:
    """Returns the glob for the project's version tags. A `describe` command is read, not run."""
    newer_place = options.get("scm", {}).get("git", {})
    command = newer_place.get("describe_command") or options.get("git_describe_command", [])
    words = shlex.split(command) if isinstance(command, str) else command
    match = re.search(r"--match[= ](\S+)", " ".join(words))
    if match:
        return match[1]
    return str(options.get("tag_filter", "*[0-9]*"))


def _release_in(tag: str, pattern: str) -> Version | None:
    """Returns the version in a git tag, or None if the tag holds none."""
    with suppress(InvalidVersion, re.error, IndexError):
        if match := re.match(pattern, tag):
            return Version(match.groupdict().get("version") or match[1])
    return None


def _next_release(release: Version, distance: int, scheme: str) -> str:
    """Returns the public version of a commit after a release, by a scheme of setuptools-scm."""
    if scheme == "only-version":
        return str(release)
    if scheme == "post-release":
        return f"{_before_post(release)}.post{distance}"
    if scheme == "no-guess-dev":
        return f"{_before_post(release)}.post1.dev{distance}"
    coming, is_dev, _ = release.public.partition(".dev")
    if not is_dev:
        coming = re.sub(r"\d+$", lambda number: str(int(number[0]) + 1), coming)
    return f"{coming}.dev{distance}"


def _post_release(release: Version, distance: int, commit: str) -> str:
    """Returns the version of a commit after a release, as Dunamai writes it."""
    if not distance:
        return str(release)
    return f"{_before_post(release)}.post{distance}.dev0+{commit[:7]}"


def _before_post(release: Version) -> str:
    """Returns a release without its `.post` and `.dev` parts, so that new ones can follow."""
    return re.sub(r"\.(post|dev).*", "", release.public)


def _local_part(commit: str, is_dirty: bool) -> str:
    """Returns what setuptools-scm writes after `+`: the commit, and the date if it is dirty."""
    if is_dirty:
        return f"+g{commit[:9]}.d{datetime.now(UTC):%Y%m%d}"
    return f"+g{commit[:9]}"
