"""TensorFlow, with the toolkit from NVIDIA's wheels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from imagesmith.compat.archs import sass_runs_on
from imagesmith.compat.tables import table
from imagesmith.compat.toolkits import known_toolkits
from imagesmith.frameworks.recipe import (
    Build,
    Recipe,
    Wheel,
    python_range,
    toolkits_in,
    unlisted_doubt,
)
from imagesmith.frameworks.xla import cudnn_for, cudnn_limit, cudnn_too_new, xla_wheels
from imagesmith.model.finding import Finding
from imagesmith.model.versions import numbers, series


class TensorFlow(Recipe):
    """TensorFlow's builds list no archs, as an arch with only PTX is a flaw and not a blocker."""

    aliases = ("tf",)
    compiles_at_run_time = True
    stands_in_for = ("tensorflow-gpu",)

    def builds(self, version: str, cuda: str | None = None) -> list[Build]:
        """Lists a build for each toolkit that the release allows, newest first."""
        listed = self.nearest_release(version)
        if listed is None:
            return []
        row = self.releases[listed]
        oldest, newest = map(numbers, row["cuda"])
        pythons = python_range(row, open_ended=listed != version)
        doubt = unlisted_doubt("TensorFlow", version, listed)
        builds = []
        for toolkit in reversed(known_toolkits()):
            if oldest <= numbers(toolkit) <= newest:
                cudnn = row.get("cudnn") or cudnn_for(toolkit)
                builds.append(Build(self.name, version, toolkit, cudnn, pythons, doubt=doubt))
        is_newer = numbers(version) > numbers(self.newest_release)
        if cuda and is_newer and numbers(cuda) > newest:
            builds.append(replace(builds[0], cuda=cuda, on_request=True))
        return builds

    def builds_in(self, wheels: Sequence[Wheel]) -> list[Build]:
        """Lists the builds for which a wheelhouse has TensorFlow and NVIDIA's wheels."""
        runtimes = set()
        for wheel in wheels:
            if wheel.name.startswith("nvidia-cuda-runtime"):
                runtimes.add(series(wheel.version))
        own_wheels = [wheel for wheel in wheels if wheel.name == self.name]
        builds = []
        for cuda in sorted(runtimes, key=numbers, reverse=True):
            for wheel in own_wheels:
                for build in self.builds_on_toolkit(wheel.version, cuda, wheel.pythons):
                    if self._toolkit_pins(build) is not None or cuda in toolkits_in(wheels):
                        builds.append(build)
        return builds

    def wheels_that_name_cuda(self, version: str, assumed: Sequence[Build]) -> dict[str, str]:
        """Returns the requirement for the release's only wheel, with the extra that brings CUDA."""
        return {"": f"tensorflow[and-cuda]=={version}"}

    def requirements(self, build: Build) -> list[str]:
        """Lists TensorFlow, and what holds NVIDIA's wheels to the build's toolkit."""
        pins = self._toolkit_pins(build)
        if pins is None:
            pins = xla_wheels(build.cuda, "curand")
        return [f"tensorflow[and-cuda]=={build.version}", *pins]

    def limits(self, build: Build) -> list[str]:
        """Holds NumPy below 2.6, with which TensorFlow 2.22 and earlier cannot be imported."""
        return ["numpy<2.6"] if numbers(build.version) < (2, 23) else []

    def on_arm(self, build: Build) -> Build | None:
        """Returns None, as TensorFlow's arm64 wheels are built without CUDA."""
        return None

    def blockers(self, build: Build, archs: Sequence[int]) -> list[Finding]:
        """Lists the archs that are too old for the build's cuDNN, or for its machine code."""
        sass = self._row(build)["sass"]
        blockers = []
        for arch in archs:
            dropped = cudnn_too_new(build, arch)
            if dropped:
                blockers.append(dropped)
        for arch in archs:
            if arch < min(sass):
                built_for = ", ".join(map(str, sass))
                message = f"{build} has no code for sm_{arch}; it is built for {built_for}."
                blockers.append(Finding("arch-not-built", message, "Use another release."))
        return blockers

    def flaws(self, build: Build, arch: int) -> list[Finding]:
        """Returns a finding if the build has most of its kernels for this arch only as PTX."""
        row = self._row(build)
        if arch < row["ptx"] or any(sass_runs_on(str(target), arch) for target in row["sass"]):
            return []
        verb = "has" if build.version in self.releases else "may have"
        message = f"{build} {verb} most kernels for sm_{arch} as PTX alone, which is jit-only."
        remedy = f"Build it from source with sm_{arch}, or add the waiver jit:tensorflow."
        return [Finding("ptx-jit", message, remedy, package="tensorflow")]

    def _row(self, build: Build) -> Mapping[str, Any]:
        """Returns the row of data for the build's release, or for the release nearest to it."""
        return self.releases[self.nearest_release(build.version) or self.newest_release]

    def _toolkit_pins(self, build: Build) -> list[str] | None:
        """Lists the pins that hold NVIDIA's wheels to the toolkit.

        Returns None where the package `cuda-toolkit` can do that.
        """
        if "cudnn" in self._row(build):  # such a release pins them itself
            return []
        versions = table(self.name)["toolkit_wheels"].get(build.cuda)
        if versions is None:
            return None
        pins = [f"{name}=={version}" for name, version in versions.items()]
        return pins + cudnn_limit(build.cuda)
