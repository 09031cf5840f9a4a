"""What to install for cuda.core. This runs on the host."""

from imagesmith.frameworks import Build, Recipe, toolkit_wheels


class CudaCore(Recipe):
    distribution = "cuda-core"
    compiles_at_run_time = True
    uses_cudnn = False

    def requirements(self, build: Build) -> list[str]:
        nvrtc = toolkit_wheels(build.cuda, "nvrtc")
        return [f"cuda-core=={build.version}", "cuda-bindings==13.*", nvrtc]
