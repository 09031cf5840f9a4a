"""Finds out what a source package needs, without running any of its code on this host."""

import email
import hashlib
import re
import sysconfig
import tomllib
import venv
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from imagesmith._util import disk_cache
from imagesmith.config.packages import Packages
from imagesmith.config.requirements_file import with_marker
from imagesmith.config.setup_script import setup_arguments
from imagesmith.model.errors import HostError, UnsatisfiableError

REFUSAL = re.compile(r"imagesmith refuses to build in (.+)")
# uv asks a Python about itself with -I. Any other start of that Python exits at once.
_GUARD = (
    'import os, sys; sys.flags.isolated and "get_interpreter_info" in " ".join(sys.orig_argv) or '
    '(os.write(2, b"\\nimagesmith refuses to build in " + os.getcwdb() + b"\\n"), os._exit(1))\n'
)
_METADATA_FILES = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "*requirements*.txt",
    "requirements/*",
)

# Returns the METADATA that a folder's build backend writes. `system.setup_runner` does that.
RunSetup = Callable[[Path], str]


class SourceNotReadError(UnsatisfiableError):
    """A resolution needs the metadata of a source archive, and was told not to read any."""


@dataclass(frozen=True)
class Metadata:
    """A package's name, version and requirements."""

    name: str
    version: str
    requires: tuple[str, ...]


@dataclass
class SourceMetadata:
    """What is known so far of the packages that uv would have to build."""

    run_setup: RunSetup | None = None
    known: list[Metadata] = field(default_factory=list)

    def learn(self, folder: Path) -> Metadata:
        """Returns the metadata of the source in a folder. Its setup script is the last resort."""
        try:
            raw = _read_pkg_info(folder) or _read_literal_setup(folder) or self._run_setup(folder)
            requires = tuple(str(Requirement(text)) for text in raw.requires)
            name = canonicalize_name(raw.name, validate=True)
            version = Version(raw.version)
        except (ValueError, TypeError) as error:
            message = f"The metadata of the source in {folder} is malformed: {error}."
            raise UnsatisfiableError(
                message, "Use another release of it.", "unresolvable"
            ) from None
        return Metadata(name, str(version), requires)

    def _run_setup(self, folder: Path) -> Metadata:
        """Has the folder's setup script run in a container, unless the cache has its result."""
        digest = hashlib.sha256(f"{folder} {fingerprint(folder)}".encode()).hexdigest()
        key = f"fetched/metadata/{digest}"
        text = (disk_cache.load(key) or b"").decode()
        if not text:
            if self.run_setup is None:
                raise needs_an_engine(folder, "")
            text = self.run_setup(folder)
            disk_cache.store(key, text.encode())
        fields = email.message_from_string(text)
        return Metadata(
            fields["Name"], fields["Version"], tuple(fields.get_all("Requires-Dist", []))
        )


def stated_name(folder: Path, files: Packages) -> str | None:
    """Returns the name in a folder's setup.py, if uv's `dependency-metadata` has that package."""
    script = folder / "setup.py"
    if not (files.uv_tables and script.is_file()):
        return None
    name = canonicalize_name(str((setup_arguments(script.read_bytes()) or {}).get("name")))
    for entry in tomllib.loads("\n".join(files.uv_tables))["dependency-metadata"]:
        if canonicalize_name(entry.get("name", "")) == name:
            return name
    return None


def needs_an_engine(folder: Path, why: str) -> HostError:
    """Returns the error that a setup script must run, and there is no container engine."""
    return HostError(
        f"Only its setup script can tell what the source in {folder} needs, and imagesmith runs "
        f"that in a container. {why}".strip(),
        "Start Docker or install Podman, or run `imagesmith build`, which fetches an engine.",
        "engine-error",
    )


def guarded_python(folder: Path) -> Path:
    """Makes a Python that uv can ask for its version, and that runs nothing else."""
    venv.create(folder, symlinks=True)
    site = sysconfig.get_path("purelib", "venv", {"base": str(folder)})
    Path(site, "guard.pth").write_text(_GUARD)
    return folder / "bin/python"


def fingerprint(folder: Path) -> str:
    """Hashes the files in which a folder may say what it needs."""
    paths: list[Path] = []
    for pattern in _METADATA_FILES:
        paths += folder.glob(pattern)
    digest = hashlib.sha256()
    for path in sorted(paths):
        if path.is_file():
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _read_pkg_info(folder: Path) -> Metadata | None:
    """Returns the metadata that the publisher's own build left in a source archive, if complete."""
    if not (folder / "PKG-INFO").is_file():
        return None
    top = PathDistribution(folder)
    # From format 2.2 on, a file with no requirements means that the package has none.
    has_requirements = bool(top.metadata.get_all("Requires-Dist"))
    # A stub has nothing but its wheel's metadata, and a pyproject.toml.
    is_stub = {path.name for path in folder.iterdir()} <= {"PKG-INFO", "pyproject.toml"}
    if has_requirements or is_stub or Version(top.metadata["Metadata-Version"]) >= Version("2.2"):
        return Metadata(top.name, top.version, tuple(top.requires or ()))
    for egg_info in (*folder.glob("*.egg-info"), *folder.glob("*/*.egg-info")):
        if canonicalize_name(egg_info.stem) == canonicalize_name(top.name):
            return Metadata(top.name, top.version, tuple(PathDistribution(egg_info).requires or ()))
    return None


def _read_literal_setup(folder: Path) -> Metadata | None:
    """Returns the metadata in a setup.py, if that is all literals and no other file adds to it."""
    script = folder / "setup.py"
    if not script.is_file() or _has_declarative_metadata(folder):
        return None
    arguments = setup_arguments(script.read_bytes())
    if not arguments or "**" in arguments:
        return None
    name, version = arguments.get("name"), arguments.get("version")
    install_requires = arguments.get("install_requires", [])
    extras = arguments.get("extras_require", {})
    if not (isinstance(name, str) and isinstance(version, str) and isinstance(extras, dict)):
        return None
    if not isinstance(install_requires, list | tuple) or any(":" in extra for extra in extras):
        return None
    requires = list(install_requires)
    for extra, texts in extras.items():
        requires += with_marker(Packages(tuple(texts)), f"extra == '{extra}'").requirements
    return Metadata(name, version, tuple(requires))


def _has_declarative_metadata(folder: Path) -> bool:
    """Returns True if setup.cfg or pyproject.toml has a section that may hold requirements."""
    for path in (folder / "setup.cfg", folder / "pyproject.toml"):
        if path.is_file() and re.search(rb"^\[(options|project)", path.read_bytes(), re.MULTILINE):
            return True
    return False
