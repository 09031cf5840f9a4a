"""What an image holds. A plan, a label, a certificate and a request all say it with this type."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

Release = tuple[str, str]  # a framework and its version


@dataclass(frozen=True)
class Contents:
    """The frameworks, CUDA, cuDNN and Python of an image.

    An empty version is unknown. In a request, an empty version stands for any version.
    """

    releases: tuple[Release, ...] = ()  # the main framework comes first
    cuda: str = ""
    cudnn: str | None = None
    python: str = ""
    _: KW_ONLY
    l4t: str | None = None  # the release of Jetson Linux that the image is for
    other_cudas: tuple[tuple[str, str], ...] = ()  # of each framework that does not use `cuda`
    has_conda: bool = False  # a project's conda environment, and no recipe, says what is in it
    own_dockerfile: bool = False  # the versions were only the arguments of a user's Dockerfile

    @property
    def framework(self) -> str:
        """Returns the name of the main framework, or '' if the image has no framework."""
        if not self.releases:
            return ""
        name, _ = self.releases[0]
        return name

    @property
    def framework_version(self) -> str:
        """Returns the version of the main framework, or '' if the image has no framework."""
        if not self.releases:
            return ""
        _, version = self.releases[0]
        return version

    @property
    def frameworks(self) -> tuple[str, ...]:
        """Returns the names of all the frameworks, with the main framework first."""
        return tuple(name for name, _ in self.releases)

    def version_of(self, framework: str) -> str:
        """Returns the version of a framework. Raises KeyError if the image lacks the framework."""
        return dict(self.releases)[framework]

    def cuda_of(self, framework: str) -> str:
        """Returns the CUDA version that a framework uses."""
        return dict(self.other_cudas).get(framework, self.cuda)


def stored_form(contents: Contents) -> dict[str, Any]:
    """Converts the contents to the JSON object that a certificate of format 1 stores."""
    fields: dict[str, Any] = {
        "framework": contents.framework or None,
        "framework_version": contents.framework_version or None,
        "cuda": contents.cuda,
        "cudnn": contents.cudnn,
        "python": contents.python,
        "others": contents.releases[1:],
        "l4t": contents.l4t,
    }
    if contents.own_dockerfile:
        fields["own_dockerfile"] = True
    if contents.has_conda:
        fields["has_conda"] = True
    return fields


def from_stored_form(fields: Mapping[str, Any]) -> Contents:
    """Reads the contents from the JSON object that a certificate of format 1 stores."""
    releases = []
    if fields["framework"]:
        releases.append((fields["framework"], fields["framework_version"]))
    for name, version in fields.get("others", ()):
        releases.append((name, version))
    return Contents(
        tuple(releases),
        fields["cuda"],
        fields["cudnn"],
        fields["python"],
        l4t=fields.get("l4t"),
        has_conda=bool(fields.get("has_conda")),
        own_dockerfile=bool(fields.get("own_dockerfile")),
    )
