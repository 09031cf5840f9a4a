"""ThrustRTC, with NVRTC at the one path where it looks."""

from imagesmith.frameworks.recipe import Build, Recipe, toolkit_wheels


class ThrustRtc(Recipe):
    compiles_at_run_time = True
    imports_without_driver = False
    uses_cudnn = False
    needs_cuda_home = True

    def requirements(self, build: Build) -> list[str]:
        return [f"thrustrtc=={build.version}", toolkit_wheels(build.cuda, "nvrtc")]

    def on_arm(self, build: Build) -> Build | None:
        return None
