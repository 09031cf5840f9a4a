"""Apache TVM, with NVRTC and the CUDA headers, and a default arch for when no GPU answers."""

from collections.abc import Sequence

from imagesmith.frameworks.recipe import Build, Recipe, toolkit_wheels
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major


class Tvm(Recipe):
    """TVM compiles every kernel to a cubin with NVRTC."""

    distribution = "apache-tvm"
    aliases = ("apache-tvm",)
    compiles_at_run_time = True
    uses_cudnn = False
    needs_cuda_headers = True
    needs_cuda_home = True

    def requirements(self, build: Build) -> list[str]:
        """Lists TVM, the CUDA bindings, NVRTC and the CUDA headers."""
        return [
            f"apache-tvm[cuda,popen-pool]=={build.version}.*",
            f"cuda-bindings=={major(build.cuda)}.*",
            toolkit_wheels(build.cuda, "cccl,crt,cudart,nvrtc"),
        ]

    def env(self, build: Build, archs: Sequence[int]) -> dict[str, str]:
        """Returns the variables that give TVM its toolkit and its arch."""
        return {"CUDA_PATH": "/usr/local/cuda", "TVM_CUDA_ARCH": f"sm_{archs[0]}"}

    def blockers(self, build: Build, archs: Sequence[int]) -> list[Finding]:
        """Returns a finding if the image is for more than one arch."""
        if len(archs) == 1:
            return []
        message = (
            "With no GPU present, TVM compiles for one arch, so an image cannot serve several."
        )
        return [Finding("arch-undetected", message, "Do not combine archs for TVM.")]

    def needs_compiler(self, build: Build) -> bool:
        """Returns True, as TVM needs a linker for the libraries that it exports."""
        return True
