"""What an image holds. A plan, a label, a certificate and a request all say it with this type."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

Release = tuple[str, str]  # a framework and its version


@dataclass(frozen=True)
class Contents:
    """An empty version is unknown or, in a request, stands for any."""

    releases: tuple[Release, ...] = ()  # the main framework comes first
    cuda: str = ""
    cudnn: str | None = None
    python: str = ""
    _: KW_ONLY
    l4t: str | None = None  # the release of Jetson Linux that the image is for
    other_cudas: tuple[tuple[str, str], ...] = ()  # of each framework that does not use `cuda`
    own_dockerfile: bool = False  # the versions were only the arguments of a user's Dockerfile

    @property
    def framework(self) -> str:
        """The main one. It is empty if the image has none."""
        return self.releases[0][0] if self.releases else ""

    @property
    def framework_version(self) -> str:
        return self.releases[0][1] if self.releases else ""

    @property
    def frameworks(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.releases)

    def version_of(self, framework: str) -> str:
        return dict(self.releases)[framework]

    def cuda_of(self, framework: str) -> str:
        return dict(self.other_cudas).get(framework, self.cuda)


def stored_form(contents: Contents) -> dict[str, Any]:
    """Returns it as format 1 of a certificate spells what an image declares."""
    return {
        "framework": contents.framework or None,
        "framework_version": contents.framework_version or None,
        "cuda": contents.cuda,
        "cudnn": contents.cudnn,
        "python": contents.python,
        "others": contents.releases[1:],
        "l4t": contents.l4t,
        **({"own_dockerfile": True} if contents.own_dockerfile else {}),
    }


def from_stored_form(fields: Mapping[str, Any]) -> Contents:
    releases = [(fields["framework"], fields["framework_version"])] if fields["framework"] else []
    releases += [(name, version) for name, version in fields.get("others", ())]
    versions = (fields["cuda"], fields["cudnn"], fields["python"])
    is_own = bool(fields.get("own_dockerfile"))
    return Contents(tuple(releases), *versions, l4t=fields.get("l4t"), own_dockerfile=is_own)
