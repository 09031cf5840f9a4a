"""A cell is one image on one arch."""

from dataclasses import dataclass

from imagesmith.model.contents import Contents
from imagesmith.model.versions import AUTO, LATEST


@dataclass(frozen=True)
class Axes(Contents):
    """What names a cell. Until it is planned, a version may be `auto`, `latest` or a prefix."""

    arch: int = 0
    archs: tuple[int, ...] = ()  # all that the image is for, if it is for several
    variant: str = ""  # arm64, or a JetPack such as jp6.1; empty on amd64

    @property
    def contents(self) -> Contents:
        versions = (self.cuda, self.cudnn, self.python)
        return Contents(self.releases, *versions, l4t=self.l4t, own_dockerfile=self.own_dockerfile)

    @property
    def image_archs(self) -> tuple[int, ...]:
        return self.archs or (self.arch,)

    @property
    def stack(self) -> str:
        """The id without the arch. Cells that share it install the same packages."""
        parts = [name + version.replace(LATEST, "") for name, version in self.releases]
        for prefix, version in (("cuda", self.cuda), ("cudnn", self.cudnn), ("py", self.python)):
            if version and version not in (AUTO, LATEST):
                parts.append(prefix + version)
        if self.variant:
            parts.append(self.variant)
        return "-".join(parts)

    @property
    def id(self) -> str:
        return f"{self.stack}-sm{self.arch}".lstrip("-")

    @property
    def image(self) -> str:
        """The name of its image. That is the id, unless other archs share the image."""
        return "-".join([self.stack, *(f"sm{arch}" for arch in self.image_archs)]).lstrip("-")
