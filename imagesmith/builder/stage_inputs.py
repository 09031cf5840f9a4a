"""What the stages of one image are planned from, and the steps that many stages have. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from imagesmith.builder.steps import (
    Copy,
    InstallDebs,
    InstallWheels,
    SetEnv,
    Step,
)
from imagesmith.builder.wheel_sets import WheelSet, system_packages, wheel_sets
from imagesmith.config.matrix import Matrix
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import Layer


def copy_conda_environment(role: str) -> Step:
    """Returns the step that copies a conda environment from its helper stage."""
    return Copy(["/out/"], "/", stage=role)


@dataclass(frozen=True)
class StageInputs:
    """A locked cell with its matrix and its base."""

    cell: Cell
    pins: Pins
    matrix: Matrix
    base: BaseImage
    offline: bool

    def host_mounts_cuda(self) -> bool:
        """Returns True on a JetPack whose containers get CUDA from the host, only at run time."""
        return bool(self.base.jetpack and self.base.jetpack.mounts_cuda)

    def apt_steps(self, debs: Sequence[str]) -> list[Step]:
        """Returns a step that installs those of `debs` that the base lacks, or no step."""
        missing = system_packages(debs, self.base)
        return [InstallDebs(missing)] if missing else []

    def user_env_steps(self) -> list[Step]:
        """Returns a step for each variable that the user's project or matrix sets."""
        env = dict(self.cell.extras.packages.env) | self.matrix.env
        return [SetEnv({name: value}) for name, value in env.items()]

    def install_steps(self, layer: Layer) -> list[Step]:
        """Returns the steps that install the locked packages of one layer into the venv."""
        return [InstallWheels(wheels) for wheels in self.wheel_sets_in(layer)]

    def wheel_sets_in(self, layer: Layer) -> list[WheelSet]:
        """Returns the sets of locked packages in one layer, without any package's build tools."""
        all_sets = wheel_sets(self.pins, self.cell, self.base, self.offline)
        return [wheels for wheels in all_sets if wheels.layer == layer and not wheels.tools_of]
