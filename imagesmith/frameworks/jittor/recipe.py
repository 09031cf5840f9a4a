"""Jittor, with the compilers and headers that it needs, and its compile cache."""

from collections.abc import Sequence

from imagesmith.frameworks.recipe import Build, Recipe, Wheel, toolkit_wheels
from imagesmith.model.finding import Finding
from imagesmith.model.versions import at_least, major

HOME = "/opt/jittor"


class Jittor(Recipe):
    compiles_at_run_time = True
    needs_cuda_headers = True
    needs_cuda_home = True
    needs_nvcc = True
    source_packages = ("jittor", "jittor-offline")
    cache_folder = HOME

    def builds_in(self, wheels: Sequence[Wheel]) -> list[Build]:
        versions = [wheel.version.removesuffix(".0") for wheel in wheels if wheel.name == self.name]
        return [build for version in versions for build in self.builds(version)]

    def requirements(self, build: Build) -> list[str]:
        # jittor-offline holds cuTT, which Jittor would download.
        packages = [f"jittor=={build.version}", "jittor-offline==0.0.7", "setuptools", "wheel"]
        packages += ["astunparse", "numpy<2", "pillow", "tqdm"]
        if major(build.cuda) < 11:  # its base has the libraries
            return packages
        parts = "cublas,cudart,cufft,curand,cusparse,nvrtc"
        parts += ",nvjitlink" if major(build.cuda) >= 12 else ""
        cudnn = f"nvidia-cudnn-cu{major(build.cuda)}=={build.cudnn}.*"
        libraries = [toolkit_wheels(build.cuda, parts)] if at_least(build.cuda, "11.8") else []
        return [*packages, *libraries, cudnn]

    def env(self, build: Build, archs: Sequence[int]) -> dict[str, str]:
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
        return None  # cuDNN 8 has no wheel for it

    def blockers(self, build: Build, archs: Sequence[int]) -> list[Finding]:
        found = []
        cap = self.releases[self.nearest_release(build.version) or ""]["newest_arch"]
        if major(build.cuda) >= 13:
            message = f"Jittor {build.version} does not compile against CUDA {build.cuda}."
            found.append(Finding("library-mismatch", message, "Use CUDA 12."))
        for arch in (arch for arch in archs if arch > cap):
            message = f"Jittor {build.version} compiles for sm_{cap} at most, not for sm_{arch}."
            found.append(Finding("arch-not-built", message, "Use another framework on this GPU."))
        return found

    def needs_compiler(self, build: Build) -> bool:
        return True
