"""What a user may write in a row of this framework's releases."""

from typing import Self

from pydantic import model_validator

from imagesmith.compat.user.schema import ReleaseRow, Row, require_distinct
from imagesmith.compat.user.values import Arch, BadFactError, Cuda, Cudnn, Some
from imagesmith.model.versions import numbers


class TorchBuild(Row):
    cuda: Cuda
    cudnn: Cudnn
    sass: Some[Arch] | None = None
    gaps: list[Arch] | None = None
    sass_unconfirmed: bool | None = None
    unconfirmed: bool | None = None


class Release(ReleaseRow):
    default: Cuda
    builds: Some[TorchBuild]

    @model_validator(mode="after")
    def _one_build_for_each_toolkit(self) -> Self:
        self.builds.sort(key=lambda build: numbers(build.cuda))
        toolkits = [build.cuda for build in self.builds]
        require_distinct("the build for CUDA", toolkits)
        if self.default not in toolkits:
            problem = f"the default, CUDA {self.default}, is not among the builds"
            raise BadFactError(problem, "Add that build, or correct the default.")
        return self
