"""What the user's packages demand of an image. The lock keeps it, as it takes an index to learn."""

import hashlib
from dataclasses import dataclass
from typing import Literal

from imagesmith.model.contents import Release
from imagesmith.model.finding import Finding

Compiles = Literal["python", "c", "cuda"]  # what it takes to build a package from its source


@dataclass(frozen=True)
class Chosen:
    """The version of a package that the user named."""

    name: str
    version: str
    newest: str | None = None  # a newer one that was passed over
    why: str | None = None


@dataclass(frozen=True)
class Needs:
    releases: tuple[Release, ...] = ()
    cuda: str = ""  # a version, or a major version
    python: str = ""
    torch_build: str = ""  # the part of torch's version after the plus, if the files fix it
    own_torch: bool = False  # it comes from an address in the files, not from PyTorch's index
    names: tuple[str, ...] = ()  # of the packages that the files give by address alone
    limits: tuple[str, ...] = ()  # constraints that keep each GPU library to a release that fits
    libraries: tuple[str, ...] = ()  # NVIDIA's wheels that packages use and do not declare
    newest_cuda: int | None = None  # the major version that any of those is built with
    uses_toolkit: bool = False  # with no framework, a toolkit is still to be chosen for them
    left_out: tuple[str, ...] = ()  # packages that would overwrite another's files
    apt: tuple[str, ...] = ()
    compiles: Compiles = "python"
    keeps_nvcc: bool = False
    chosen: tuple[Chosen, ...] = ()
    warnings: tuple[Finding, ...] = ()

    @property
    def suffix(self) -> str:
        """Tells apart the cells of one stack whose archs have led to other libraries."""
        apart = (self.limits, self.libraries, self.left_out)
        return f"~{hashlib.sha256(ascii(apart).encode()).hexdigest()[:8]}" if any(apart) else ""
