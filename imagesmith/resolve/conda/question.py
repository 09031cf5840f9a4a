"""What one image asks of conda, and the keys under which the lock has the answer. Pure."""

from dataclasses import dataclass

from imagesmith.config.conda_request import CondaRequest
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.versions import numbers, series
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.asked import digest_of
from imagesmith.resolve.conda import fit
from imagesmith.resolve.conda.contents import TOOLKIT_PACKAGES
from imagesmith.resolve.lockfile import ProjectEnvironment
from imagesmith.resolve.needs import Needs
from imagesmith.resolve.wheel_code.judge import ImageSetting


@dataclass(frozen=True)
class Question:
    """An environment, and the image that it is wanted for."""

    request: CondaRequest
    wanted: Axes
    base: BaseImage
    driver: str | None
    setting: ImageSetting  # for the scan; its drivers are the named ones, and never this host's

    @property
    def cuda(self) -> str:
        """Returns the `__cuda` to solve with. A pixi project has only the CUDA that it declares."""
        cuda = fit.newest_cuda(self.wanted.image_archs, self.driver)
        if self.request.pixi:
            return min(cuda, self.request.pixi.cuda, key=numbers)
        return cuda

    @property
    def glibc(self) -> str:
        """Returns the `__glibc` to solve with."""
        if self.request.pixi and not self.request.listed:
            return min(self.base.glibc, self.request.pixi.glibc, key=numbers)
        return self.base.glibc

    @property
    def key(self) -> str:
        """Returns the key in the lock, which images share if they ask conda for the same."""
        key = self.wanted.stack or "any"
        if self.request.listed:
            return key
        # Only the oldest GPUs narrow the choice by more than their CUDA.
        oldest = min(self.wanted.image_archs)
        if fit.newest_cuda([oldest], None) != fit.newest_cuda([], None):
            key += f"-sm{oldest}"
        return f"{key}@cuda{self.cuda}" if self.cuda else key

    def key_with(self, needs: Needs) -> str:
        """Returns the key of the environment in which the scan has had some builds replaced."""
        return self.key + needs.suffix.replace("~", "-")

    @property
    def choice_key(self) -> str:
        """Returns the lock's key for what the scan made of the environment on these GPUs."""
        gpus = []
        for arch, driver in self.setting.drivers.items():
            gpus.append(f"sm{arch}@{driver}" if driver else f"sm{arch}")
        return f"conda:{self.key}:{','.join(gpus)}"

    @property
    def asked(self) -> str:
        """Hashes what the files and the matrix ask for. A lock is current while this holds."""
        return digest_of([self.request, self.matrix_limits, self.base.platform.conda])

    @property
    def matrix_limits(self) -> list[str]:
        """Returns constraints for the versions that the matrix gives."""
        wanted = self.wanted
        versions = {"python": wanted.python, "cudnn": wanted.cudnn or ""}
        if numbers(wanted.cuda):
            versions |= dict.fromkeys(TOOLKIT_PACKAGES, series(wanted.cuda))
        for framework, version in wanted.releases:
            recipe = recipes()[framework]
            versions |= dict.fromkeys([recipe.package, *recipe.aliases], version)
        return [f"{name} {version}.*" for name, version in versions.items() if numbers(version)]

    def is_answered_by(self, environment: ProjectEnvironment) -> bool:
        """Returns True if an environment was made from the same files, and runs on the base."""
        runs_on_base = numbers(environment.glibc) <= numbers(self.base.glibc)
        return environment.asked == self.asked and runs_on_base
