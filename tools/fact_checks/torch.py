"""Checks PyTorch's rows against its wheels."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from imagesmith.compat.archs import sass_runs_on
from imagesmith.frameworks.recipe import Build
from imagesmith.model.platform import AMD64, ARM64, Platform
from imagesmith.model.versions import at_least, series, starts_with
from tools.fact_checks.outcomes import Outcome, compare
from tools.fact_checks.published import (
    File,
    UncheckedError,
    pinned_version,
    pythons_of,
    requirements,
)
from tools.fact_checks.release import Release, library_in, span, wheel_in


class TorchRelease(Release):
    """Checks or drafts the row of one release of PyTorch."""

    def check_row(self) -> Iterator[Outcome]:
        """Compares the row's Pythons, default CUDA and builds with the wheels."""
        builds = self.recipe.builds(self.version)
        arm_builds = []
        for build in builds:
            if arm_build := self.recipe.on_arm(build):
                arm_builds.append(arm_build)
        arm_cudas_on_pypi = [build.cuda for build in arm_builds if not build.local]
        arm_default = arm_cudas_on_pypi[0] if arm_cudas_on_pypi else None

        yield self.check_pythons("python", self.files)
        yield compare("default", self.row["default"], self._default_cuda)
        yield compare("arm64 default", arm_default, self._default_cuda_on_arm)
        for build in builds:
            yield from self._check_build(build, AMD64)
        for build in arm_builds:
            yield from self._check_build(build, ARM64)

    def draft(self) -> dict[str, Any]:
        """Returns a row of data for this release, with only the build that is on PyPI."""
        wheel, cuda = wheel_in(self.files()), self._default_cuda()
        if cuda is None:
            raise UncheckedError("its wheel is built without CUDA")
        nearest_cudnn = self.recipe.builds(self.version)[0].cudnn
        cudnn = self.or_assumed("cudnn", partial(self._pinned_cudnn, wheel), nearest_cudnn)
        build = {"cuda": cuda, "cudnn": cudnn}
        with suppress(UncheckedError):  # with no `sass`, the toolkit decides
            build["sass"] = self._sass(wheel)
            if gaps := self._gaps(wheel, build["sass"]):
                build["gaps"] = gaps
        return {"python": span(pythons_of(self.files())), "default": cuda, "builds": [build]}

    def _check_build(self, build: Build, platform: Platform) -> Iterator[Outcome]:
        """Compares one build's cuDNN and archs with its wheel for a platform."""
        name = f"cuda {build.cuda}" if platform == AMD64 else f"arm64 cuda {build.cuda}"
        files = partial(self.files, platform=platform, local=build.local)
        if build.local:
            exists = compare(f"{name} published", True, lambda: bool(files()))
            yield exists
            if exists.status != "agrees":
                return

        def wheel() -> File:
            """Fetches the build's wheel. It is called inside `compare`, which catches a failure."""
            return wheel_in(files())

        if platform == AMD64:
            yield compare(
                f"{name} cudnn", build.cudnn, lambda: self._pinned_cudnn(wheel()), _is_prefix_of
            )
        archs = list(build.sass or ())
        if not archs:
            return
        yield compare(f"{name} sass", archs, lambda: self._comparable_sass(wheel(), archs))
        if platform == AMD64:
            yield compare(f"{name} gaps", list(build.gaps), lambda: self._gaps(wheel(), archs))

    def _default_cuda(self) -> str | None:
        """Returns the CUDA version of PyPI's x86-64 wheel, or None if it is built without CUDA."""
        needs = requirements(self.metadata())
        if version := pinned_version(needs, r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?"):
            return series(version)
        return self._cuda_in_version_file(wheel_in(self.files()))

    def _default_cuda_on_arm(self) -> str | None:
        """Returns the CUDA version of PyPI's arm64 wheel, or None if no such wheel has CUDA."""
        files = self.files(platform=ARM64)
        if not files:
            return None
        return self._cuda_in_version_file(wheel_in(files))

    def _cuda_in_version_file(self, wheel: File) -> str | None:
        """Returns the CUDA version in a wheel's torch/version.py, or None for a CPU build."""
        text = self.index.member(wheel, "torch/version.py")
        if match := re.search(r"""^cuda\b.*= *(?:None|['"](\d+\.\d+))""", text, re.MULTILINE):
            return match[1]
        raise UncheckedError("torch/version.py does not state it")

    def _pinned_cudnn(self, wheel: File) -> str:
        """Returns the first three numbers of the cuDNN version that a wheel requires."""
        needs = requirements(self.index.metadata(wheel))
        if version := pinned_version(needs, r"nvidia-cudnn(-cu\d+)?"):
            return ".".join(version.split(".")[:3])
        raise UncheckedError("the wheel asks for no cuDNN package")

    def _sass(self, wheel: File) -> list[int]:
        """Returns the archs for which the wheel's main CUDA library has machine code."""
        libraries = self.index.gpu_code(wheel)
        return list(library_in(libraries, "libtorch_cuda_cu", "libtorch_cuda").sass)

    def _comparable_sass(self, wheel: File, stated: Sequence[int]) -> list[int]:
        """Returns the wheel's archs with machine code, for comparing with the `stated` archs.

        Before 1.13, NVIDIA's libraries are linked in, and a scan sees their archs too. For such a
        release, it returns only those of the stated archs that the wheel's code runs on.
        """
        scanned = self._sass(wheel)
        if at_least(self.version, "1.13"):
            return scanned
        return [arch for arch in stated if _runs_on(scanned, arch)]

    def _gaps(self, wheel: File, archs: Sequence[int]) -> list[int]:
        """Returns those of `archs` for which the wheel's linear algebra library has no code."""
        linalg = self.index.gpu_code(wheel).get("libtorch_cuda_linalg")
        if linalg is None:
            return []
        return [arch for arch in archs if not _runs_on(linalg.sass, arch)]


def _runs_on(sass: Sequence[int], arch: int) -> bool:
    """Returns whether machine code for any of the archs in `sass` runs on `arch`."""
    return any(sass_runs_on(str(built), arch) for built in sass)


def _is_prefix_of(stated: str, published: str) -> bool:
    """Returns whether a published version starts with the stated version, as 9.1.0 does with 9."""
    return starts_with(published, stated)
