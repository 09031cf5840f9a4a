"""Turns the entries of Poetry's and Pipenv's locks into exact requirements."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from imagesmith.config.packages import (
    PYTHONS,
    ListedHashes,
    LocalPackage,
    Packages,
    applies,
    name_in,
)
from imagesmith.model.errors import InputError

_SCP_ADDRESS = re.compile(r"^git\+([\w.-]+@[\w.-]+):(?!//)")  # such as git@host:team/repository


@dataclass(frozen=True, repr=False)  # the location may hold credentials
class LockEntry:
    """One locked package. A part that the entry lacks is empty."""

    name: str
    version: str
    marker: str
    hashes: Sequence[str]  # each as ALGORITHM:DIGEST
    location: str  # an address or a path, unless the package comes from an index
    subdirectory: str

    def is_ever_needed(self, machine: str) -> bool:
        """Returns True if the entry's marker holds for any Python in an image with this CPU."""
        requirement = Requirement(f"any{self._marker_suffix}")
        return any(applies(requirement, machine, python) for python in PYTHONS)

    def pin(self, lock: Path) -> Packages:
        """Returns the exact requirement with its hashes. Paths start from the lock's folder."""
        name = canonicalize_name(self.name, validate=True)
        version = str(Version(self.version)) if self.version else ""
        address = standard_git_address(self.location)
        if address and "://" not in address:
            path = (lock.parent / address).resolve()
            if not path.exists():
                message = f"{lock} takes {name} from {address}, which does not exist."
                raise InputError(message, "Put it there, or lock the project again.")
            if path.is_dir():
                return Packages(folders=(LocalPackage(name, path, version),))
            address = path.as_uri()
        if address and self.subdirectory:
            address += f"#subdirectory={self.subdirectory}"
        text = f"{name} @ {address}" if address else f"{name}=={version}"
        packages = Packages(locked=(str(Requirement(text + self._marker_suffix)),))
        if not self.hashes or address.startswith("git+"):
            return packages
        hashes = tuple(text.lower() for text in self.hashes)
        listed = ListedHashes(name + self._marker_suffix, hashes, str(lock), version)
        return packages + Packages(listed_hashes=(listed,))

    @property
    def _marker_suffix(self) -> str:
        """Returns ` ; MARKER`, or nothing."""
        return f" ; {self.marker}" if self.marker else ""


def standard_git_address(address: str) -> str:
    """Rewrites git+USER@HOST:PATH as git+ssh://USER@HOST/PATH. Any other text stays as it is."""
    return _SCP_ADDRESS.sub(r"git+ssh://\1/", address)


def direct_requirements(names: Iterable[str], locked: Packages) -> Packages:
    """Returns the locked packages that the project itself names, each as NAME or NAME[EXTRAS].

    They tell which frameworks the project wants on the GPU.
    """
    locked_names = set(map(name_in, locked.locked))
    texts = [text for text in dict.fromkeys(names) if name_in(text) in locked_names]
    return Packages(requirements=tuple(texts))


def out_of_date(lock: Path, declaring_file: Path, command: str) -> InputError:
    """Returns the error for a lock that was made from another state of `declaring_file`."""
    message = f"{lock} is out of date: {declaring_file.name} has changed since it was locked."
    return InputError(message, f"Run `{command}`.")
