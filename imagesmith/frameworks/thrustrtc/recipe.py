"""ThrustRTC, with NVRTC at the one path where it looks."""

from imagesmith.frameworks.recipe import Build, Recipe, toolkit_wheels


class ThrustRtc(Recipe):
    """ThrustRTC compiles every kernel to PTX with NVRTC."""

    compiles_at_run_time = True
    imports_without_driver = False
    uses_cudnn = False
    needs_cuda_home = True

    def requirements(self, build: Build) -> list[str]:
        """Lists ThrustRTC and the toolkit's NVRTC."""
        return [f"thrustrtc=={build.version}", toolkit_wheels(build.cuda, "nvrtc")]

    def on_arm(self, build: Build) -> Build | None:
        """Returns None, as ThrustRTC has a wheel only for x86-64."""
        return None
