"""CuPy, with the CUDA libraries from NVIDIA's wheels."""

import re
from collections.abc import Sequence

from imagesmith.compat.toolkits import OLDEST_TOOLKIT_WHEELS, toolkits_with
from imagesmith.frameworks.recipe import (
    Build,
    Recipe,
    Wheel,
    python_range,
    toolkit_wheels,
    toolkits_in,
    unlisted_doubt,
)
from imagesmith.model.versions import major, numbers


class CuPy(Recipe):
    """CuPy has one package for each major version of CUDA, and compiles its kernels with NVRTC."""

    compiles_at_run_time = True
    uses_cudnn = False
    needs_cuda_headers = True
    runs_on_jetson = True
    stands_in_for = ("cupy",)  # the source package

    def is_package(self, name: str) -> bool:
        """Returns True for `cupy`, and for its wheels such as cupy-cuda12x."""
        return bool(re.fullmatch(r"cupy(-cuda\d+x?)?", name))

    def builds(self, version: str, cuda: str | None = None) -> list[Build]:
        """Lists a build for each toolkit that the release may work with, newest first."""
        listed = self.nearest_release(version)
        if listed is None:
            return []
        row = self.releases[listed]
        oldest, newest = row["cuda"]
        pythons = python_range(row, open_ended=listed != version)
        builds = []
        for toolkit in reversed(toolkits_with(cuda)):
            if numbers(toolkit) < max(numbers(oldest), OLDEST_TOOLKIT_WHEELS):
                continue
            if major(toolkit) > major(newest) and listed == version:
                continue
            is_untested = numbers(toolkit) > numbers(newest)
            doubt = unlisted_doubt("CuPy", version, listed)
            if is_untested and not doubt:
                doubt = f"CuPy {version} is known to support CUDA up to {newest}"
            builds.append(
                Build(
                    self.name, version, toolkit, None, pythons, on_request=is_untested, doubt=doubt
                )
            )
        return builds

    def builds_in(self, wheels: Sequence[Wheel]) -> list[Build]:
        """Lists the builds for which a wheelhouse has both a toolkit and CuPy's wheel for it."""
        builds = []
        for cuda in toolkits_in(wheels):
            for wheel in wheels:
                if wheel.name == _package_for(cuda):
                    builds += self.builds_on_toolkit(wheel.version, cuda, wheel.pythons)
        return builds

    def requirements(self, build: Build) -> list[str]:
        """Lists CuPy's wheel, and the parts of the toolkit that CuPy opens."""
        parts = "cublas,cudart,cufft,curand,cusolver,cusparse,nvrtc"
        if major(build.cuda) >= 12:
            parts += ",nvjitlink"
        return [f"{_package_for(build.cuda)}=={build.version}", toolkit_wheels(build.cuda, parts)]

    def env(self, build: Build, archs: Sequence[int]) -> dict[str, str]:
        """Returns the variable that sets the archs for code that CuPy compiles with nvcc."""
        targets = [f"arch=compute_{arch},code=sm_{arch}" for arch in archs]
        return {"CUPY_NVCC_GENERATE_CODE": ";".join(targets)}


def _package_for(cuda: str) -> str:
    """Returns the name of CuPy's package for a toolkit, such as cupy-cuda12x."""
    return f"cupy-cuda{major(cuda)}x"
