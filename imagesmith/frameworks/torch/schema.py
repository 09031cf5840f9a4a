"""What a user may write in a row of this framework's releases."""

from typing import Self

from pydantic import model_validator

from imagesmith.compat.user.schema import ReleaseRow, Row, require_distinct
from imagesmith.compat.user.values import Arch, BadFactError, Cuda, Cudnn, Some
from imagesmith.model.versions import numbers


class TorchBuild(Row):
    """One wheel of a torch release."""

    cuda: Cuda
    cudnn: Cudnn
    sass: Some[Arch] | None = None
    gaps: list[Arch] | None = None
    sass_unconfirmed: bool | None = None
    unconfirmed: bool | None = None


class Release(ReleaseRow):
    """A row of torch releases, with their builds."""

    default: Cuda
    builds: Some[TorchBuild]

    @model_validator(mode="after")
    def _check_builds(self) -> Self:
        """Sorts the builds, and refuses two for one toolkit or a default that is not among them."""
        self.builds.sort(key=lambda build: numbers(build.cuda))
        toolkits = [build.cuda for build in self.builds]
        require_distinct("the build for CUDA", toolkits)
        if self.default not in toolkits:
            problem = f"the default, CUDA {self.default}, is not among the builds"
            raise BadFactError(problem, "Add that build, or correct the default.")
        return self
