"""Holds packages to the hashes that the user's files list, as pip does."""

import hashlib
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagesmith._util.network import Network
from imagesmith.config.packages import ListedHashes, Packages, applies
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.resolve.fetch import fetch_file
from imagesmith.resolve.lockfile import LockedFile, Package


class HashRules:
    """The hashes that hold in one image, by package. A file must satisfy every list for it."""

    def __init__(self, files: Packages, machine: str, python: str) -> None:
        self._lists: dict[str, list[ListedHashes]] = {}
        for listed in files.all_listed_hashes:
            requirement = Requirement(listed.requirement)
            if applies(requirement, machine, python):
                self._lists.setdefault(canonicalize_name(requirement.name), []).append(listed)

    def covers(self, name: str) -> bool:
        """Returns True if any hash is listed for the package."""
        return name in self._lists

    def allowed_files(
        self, name: str, version: str, files: dict[str, LockedFile], network: Network
    ) -> dict[str, LockedFile]:
        """Returns the `files`, by address, whose hashes are listed.

        For any other hash than SHA-256, the file has to be downloaded.
        """
        allowed = dict(files)
        for listed in self._lists_for(name, version):
            for address, file in files.items():
                if not _matches(listed, address, file, network):
                    allowed.pop(address, None)
        return allowed

    def allows(self, packages: Iterable[Package]) -> bool:
        """Returns False if a locked package has a file whose SHA-256 is not listed.

        A lock holds no other kind of hash. Those are part of a stack's settings instead, so a
        stack is resolved again when they change.
        """
        for package in packages:
            if package.layer == "build":  # pip does not check the tools of a build either
                continue
            for listed in self._lists_for(package.name, package.version):
                hashes = {f"sha256:{file.sha256}" for file in package.files}
                if package.stub:  # the user's files list the stub, and not the wheel behind it
                    hashes = {f"sha256:{package.stub}"}
                if listed.is_all_sha256 and not hashes <= set(listed.hashes):
                    return False
        return True

    def mismatch(self, name: str, version: str, files: Iterable[LockedFile]) -> UnsatisfiableError:
        """Returns the error for a package none of whose `files` has a listed hash."""
        places = ", ".join(listed.place for listed in self._lists_for(name, version))
        offered = ", ".join(f"{file.name} (sha256:{file.sha256})" for file in files)
        return UnsatisfiableError(
            f"No file of {name} {version} has a hash that {places} lists. On offer: {offered}.",
            "Find out why the file differs. If it is the right one, list its hash.",
            "hash-mismatch",
        )

    def _lists_for(self, name: str, version: str) -> list[ListedHashes]:
        """Returns the lists of hashes that hold for one release."""
        return [listed for listed in self._lists.get(name, []) if listed.version in ("", version)]


def _matches(listed: ListedHashes, address: str, file: LockedFile, network: Network) -> bool:
    """Returns True if the file has one of the listed hashes."""
    if f"sha256:{file.sha256}" in listed.hashes:
        return True
    for algorithm in {text.partition(":")[0] for text in listed.hashes} - {"sha256"}:
        with fetch_file(address, file.name, file.sha256, network).open("rb") as content:
            digest = hashlib.file_digest(content, algorithm).hexdigest()
        if f"{algorithm}:{digest}" in listed.hashes:
            return True
    return False
