"""Where the user's code in an image comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from imagesmith.model.labels import REVISION_LABEL, SOURCE_LABEL, VERSION_LABEL

DIRTY = "-dirty"  # follows a commit's hash if the image has changes that are not committed


class GitVersion(NamedTuple):
    """The version of a package whose build asks git for it."""

    current: str
    last_release: str  # stays the same from one commit to the next, until there is a new tag


@dataclass(frozen=True)
class Source:
    """The version, commit and repository of the user's code. Each is empty if it is not known."""

    version: str = ""
    revision: str = ""
    url: str = ""
    git_versions: Mapping[str, GitVersion] = field(default_factory=dict, hash=False)  # by package
    # Whether a package at the top of the project may lack a module that its build writes.
    hides_version_file: bool = False
    sets_labels: bool = True

    @property
    def labels(self) -> dict[str, str]:
        """Returns the standard OCI labels. An empty label hides what the base says of itself."""
        if not self.sets_labels:
            return {}
        return {VERSION_LABEL: self.version, REVISION_LABEL: self.revision, SOURCE_LABEL: self.url}
