"""Jittor, with the compilers and headers that it needs, and its compile cache."""

from collections.abc import Sequence

from imagesmith.frameworks.recipe import Build, Recipe, Wheel, toolkit_wheels
from imagesmith.model.finding import Finding
from imagesmith.model.versions import at_least, major

HOME = "/opt/jittor"


class Jittor(Recipe):
    """Jittor is published as source, and compiles itself and every kernel with nvcc."""

    compiles_at_run_time = True
    needs_cuda_headers = True
    needs_cuda_home = True
    needs_nvcc = True
    source_packages = ("jittor", "jittor-offline")
    is_warmed_by_checks = True

    def builds_in(self, wheels: Sequence[Wheel]) -> list[Build]:
        """Lists the builds of each Jittor release whose source is in a wheelhouse."""
        builds = []
        for wheel in wheels:
            if wheel.name == self.name:
                builds += self.builds(wheel.version.removesuffix(".0"))
        return builds

    def requirements(self, build: Build) -> list[str]:
        """Lists Jittor, the packages that it imports, and its CUDA libraries."""
        # jittor-offline holds cuTT, which Jittor would download.
        packages = [f"jittor=={build.version}", "jittor-offline==0.0.7", "setuptools", "wheel"]
        packages += ["astunparse", "numpy<2", "pillow", "tqdm"]
        if major(build.cuda) < 11:  # the base image has the libraries
            return packages
        parts = "cublas,cudart,cufft,curand,cusparse,nvrtc"
        if major(build.cuda) >= 12:
            parts += ",nvjitlink"
        if at_least(build.cuda, "11.8"):
            packages.append(toolkit_wheels(build.cuda, parts))
        packages.append(f"nvidia-cudnn-cu{major(build.cuda)}=={build.cudnn}.*")
        return packages

    def env(self, build: Build, archs: Sequence[int]) -> dict[str, str]:
        """Returns the variables that set Jittor's cache, archs and nvcc."""
        return {
            "JITTOR_HOME": HOME,
            "cache_name": "default",
            "cuda_archs": " ".join(map(str, archs)),
            "nvcc_path": "/usr/local/cuda/bin/nvcc",
            # Each of these would be downloaded at import.
            "use_cutlass": "0",
            "use_mkl": "0",
            "use_nccl": "0",
        }

    def on_arm(self, build: Build) -> Build | None:
        """Returns None, as cuDNN 8 has no wheel for arm64."""
        return None

    def blockers(self, build: Build, archs: Sequence[int]) -> list[Finding]:
        """Lists a toolkit or an arch that is too new for Jittor to compile for."""
        blockers = []
        cap = self.releases[self.nearest_release(build.version) or ""]["newest_arch"]
        if major(build.cuda) >= 13:
            message = f"Jittor {build.version} does not compile against CUDA {build.cuda}."
            blockers.append(Finding("library-mismatch", message, "Use CUDA 12."))
        for arch in archs:
            if arch <= cap:
                continue
            message = f"Jittor {build.version} compiles for sm_{cap} at most, not for sm_{arch}."
            blockers.append(
                Finding("arch-not-built", message, "Use another framework on this GPU.")
            )
        return blockers

    def needs_compiler(self, build: Build) -> bool:
        """Returns True, as Jittor compiles itself with g++."""
        return True
