"""A cell is one image on one arch."""

from dataclasses import dataclass

from imagesmith.model.contents import Contents
from imagesmith.model.versions import AUTO, LATEST


@dataclass(frozen=True)
class Axes(Contents):
    """The versions and the arch that name a cell.

    Until the cell is planned, a version may be `auto`, `latest` or a prefix.
    """

    arch: int = 0
    archs: tuple[int, ...] = ()  # all the archs of the image, if it has several
    variant: str = ""  # arm64, or a JetPack such as jp6.1; empty on amd64

    @property
    def contents(self) -> Contents:
        """Returns the versions that the cell's image holds, without the arch."""
        return Contents(
            self.releases,
            self.cuda,
            self.cudnn,
            self.python,
            l4t=self.l4t,
            has_conda=self.has_conda,
            own_dockerfile=self.own_dockerfile,
        )

    @property
    def image_archs(self) -> tuple[int, ...]:
        """Returns every arch that the cell's image is built for."""
        return self.archs or (self.arch,)

    @property
    def stack(self) -> str:
        """Returns the id without the arch. Cells with the same stack install the same packages."""
        parts = [name + version.replace(LATEST, "") for name, version in self.releases]
        for prefix, version in (("cuda", self.cuda), ("cudnn", self.cudnn), ("py", self.python)):
            if version and version not in (AUTO, LATEST):
                parts.append(prefix + version)
        if self.variant:
            parts.append(self.variant)
        return "-".join(parts)

    @property
    def id(self) -> str:
        """Returns the cell's name, such as 'torch2.11.0-cuda13.0-py3.12-sm90'."""
        return f"{self.stack}-sm{self.arch}".lstrip("-")

    @property
    def image(self) -> str:
        """Returns the name of the cell's image: the id, unless other archs share the image."""
        arch_names = [f"sm{arch}" for arch in self.image_archs]
        return "-".join([self.stack, *arch_names]).lstrip("-")
