"""What a user may write in a row of this framework's releases."""

from typing import Self

from pydantic import model_validator

from imagesmith.compat.user.schema import ReleaseRow, Row, Toolkits
from imagesmith.compat.user.values import Arch, BadFactError, Cuda, Some
from imagesmith.model.versions import major


class CudaPlugin(Row):
    """JAX's plugin for one major version of CUDA."""

    built_with: Cuda
    cuda: Toolkits
    sass: Some[Arch]

    @model_validator(mode="after")
    def _check_major_version(self) -> Self:
        """Refuses a plugin whose toolkits belong to more than one major version of CUDA."""
        if len({major(toolkit) for toolkit in (self.built_with, *self.cuda)}) > 1:
            problem = "built_with and cuda are not of one major version"
            raise BadFactError(problem, "Give each major version of CUDA a plugin of its own.")
        return self


class Release(ReleaseRow):
    """A row of JAX releases, with their plugins."""

    plugins: Some[CudaPlugin]
    arm: bool | None = None
