"""Finds out what a source package needs, without running any of it on this host."""

import email
import hashlib
import re
import sysconfig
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
# uv asks a Python about itself with -I. Whatever else is started there ends before it begins.
_GUARD = (
    'import os, sys; sys.flags.isolated and "get_interpreter_info" in " ".join(sys.orig_argv) or '
    '(os.write(2, b"\\nimagesmith refuses to build in " + os.getcwdb() + b"\\n"), os._exit(1))\n'
)
_DESCRIBING = ("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "requirements/*")

RunSetup = Callable[[Path], str]  # builds a folder's METADATA, in a container with no secrets


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires: tuple[str, ...]


@dataclass
class SourceMetadata:
    """What is known so far of the packages that uv would have to build."""

    run_setup: RunSetup | None = None
    known: list[Metadata] = field(default_factory=list)

    def learn(self, folder: Path) -> Metadata:
        try:
            found = _of_sdist(folder) or _of_literal_setup(folder) or self._by_running(folder)
            requires = tuple(str(Requirement(text)) for text in found.requires)
            name, version = canonicalize_name(found.name, validate=True), Version(found.version)
        except (ValueError, TypeError) as error:
            message = f"The metadata of the source in {folder} is malformed: {error}."
            raise UnsatisfiableError(
                message, "Use another release of it.", "unresolvable"
            ) from None
        return Metadata(name, str(version), requires)

    def _by_running(self, folder: Path) -> Metadata:
        key = (
            "fetched/metadata/"
            + hashlib.sha256(f"{folder} {fingerprint(folder)}".encode()).hexdigest()
        )
        if not (text := (disk_cache.load(key) or b"").decode()):
            if self.run_setup is None:
                raise needs_an_engine(folder, "")
            text = self.run_setup(folder)
            disk_cache.store(key, text.encode())
        fields = email.message_from_string(text)
        return Metadata(
            fields["Name"], fields["Version"], tuple(fields.get_all("Requires-Dist", []))
        )


def needs_an_engine(folder: Path, why: str) -> HostError:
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
    files = sorted(path for glob in _DESCRIBING for path in folder.glob(glob) if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _of_sdist(folder: Path) -> Metadata | None:
    """Takes what the publisher's own build wrote down."""
    if not (folder / "PKG-INFO").is_file():
        return None
    top = PathDistribution(folder)
    if top.metadata.get_all("Requires-Dist") or Version(
        top.metadata["Metadata-Version"]
    ) >= Version("2.2"):
        return Metadata(top.name, top.version, tuple(top.requires or ()))
    for info in (*folder.glob("*.egg-info"), *folder.glob("*/*.egg-info")):
        if canonicalize_name(info.stem) == canonicalize_name(top.name):
            return Metadata(top.name, top.version, tuple(PathDistribution(info).requires or ()))
    return None


def _of_literal_setup(folder: Path) -> Metadata | None:
    """Reads a setup.py that spells all of it out, where no other file adds to that."""
    script = folder / "setup.py"
    given = setup_arguments(script.read_bytes()) if script.is_file() else None
    for path in filter(Path.is_file, (folder / "setup.cfg", folder / "pyproject.toml")):
        if re.search(rb"^\[(options|project)", path.read_bytes(), re.MULTILINE):
            return None
    if not given or "**" in given:
        return None
    name, version = given.get("name"), given.get("version")
    requires, extras = given.get("install_requires", []), given.get("extras_require", {})
    if not (isinstance(name, str) and isinstance(version, str) and isinstance(extras, dict)):
        return None
    if not isinstance(requires, list | tuple) or any(":" in extra for extra in extras):
        return None
    found = list(requires)
    for extra, texts in extras.items():
        marked = with_marker(Packages(tuple(texts)), f"extra == '{extra}'")
        found += marked.requirements
    return Metadata(name, version, tuple(found))
