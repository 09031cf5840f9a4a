"""PyTorch's rows against its wheels."""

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
from tools.fact_checks.published import File, UncheckedError, pin, pythons_of, requirements
from tools.fact_checks.release import Release, library_in, span, wheel_in


class TorchRelease(Release):
    def check_row(self) -> Iterator[Outcome]:
        builds = self.recipe.builds(self.version)
        on_arm = list(filter(None, map(self.recipe.on_arm, builds)))
        yield self.check_pythons("python", self.files)
        yield compare("default", self.row["default"], self._default)
        default_on_arm = next((build.cuda for build in on_arm if not build.local), None)
        yield compare("arm64 default", default_on_arm, self._default_on_arm)
        for platform, each in ((AMD64, builds), (ARM64, on_arm)):
            for build in each:
                yield from self._check_build(build, platform)

    def draft(self) -> dict[str, Any]:
        wheel, default = wheel_in(self.files()), self._default()
        if default is None:
            raise UncheckedError("its wheel is built without CUDA")
        known = self.recipe.builds(self.version)[0].cudnn
        build = {
            "cuda": default,
            "cudnn": self.or_assumed("cudnn", partial(self._cudnn, wheel), known),
        }
        with suppress(UncheckedError):  # with no `sass`, the toolkit decides
            build["sass"] = self._sass(wheel)
            build |= {"gaps": gaps} if (gaps := self._gaps(wheel, build["sass"])) else {}
        return {"python": span(pythons_of(self.files())), "default": default, "builds": [build]}

    def _check_build(self, build: Build, platform: Platform) -> Iterator[Outcome]:
        name = f"cuda {build.cuda}" if platform == AMD64 else f"arm64 cuda {build.cuda}"
        files = partial(self.files, platform=platform, local=build.local)
        if build.local:
            yield (exists := compare(f"{name} published", True, lambda: bool(files())))
            if exists.status != "agrees":
                return

        def wheel() -> File:
            return wheel_in(files())

        if platform == AMD64:
            yield compare(f"{name} cudnn", build.cudnn, lambda: self._cudnn(wheel()), _covers)
        if stated := list(build.sass or ()):
            yield compare(f"{name} sass", stated, lambda: self._own_sass(wheel(), stated))
        if stated and platform == AMD64:
            yield compare(f"{name} gaps", list(build.gaps), lambda: self._gaps(wheel(), stated))

    def _default(self) -> str | None:
        wheel = wheel_in(self.files())
        needs = requirements(self.index.metadata(wheel))
        pinned = pin(needs, r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?")
        return series(pinned) if pinned else self._built_with(wheel)

    def _default_on_arm(self) -> str | None:
        files = self.files(platform=ARM64)
        return self._built_with(wheel_in(files)) if files else None

    def _built_with(self, wheel: File) -> str | None:
        text = self.index.member(wheel, "torch/version.py")
        if found := re.search(r"""^cuda\b.*= *(?:None|['"](\d+\.\d+))""", text, re.MULTILINE):
            return found[1]
        raise UncheckedError("torch/version.py does not state it")

    def _cudnn(self, wheel: File) -> str:
        if pinned := pin(requirements(self.index.metadata(wheel)), r"nvidia-cudnn(-cu\d+)?"):
            return ".".join(pinned.split(".")[:3])
        raise UncheckedError("the wheel asks for no cuDNN package")

    def _sass(self, wheel: File) -> list[int]:
        return list(
            library_in(self.index.gpu_code(wheel), "libtorch_cuda_cu", "libtorch_cuda").sass
        )

    def _own_sass(self, wheel: File, stated: Sequence[int]) -> list[int]:
        """Before 1.13, NVIDIA's libraries are linked in, and a scan sees their archs too."""
        found = self._sass(wheel)
        return found if at_least(self.version, "1.13") else [a for a in stated if _serves(found, a)]

    def _gaps(self, wheel: File, archs: Sequence[int]) -> list[int]:
        linalg = self.index.gpu_code(wheel).get("libtorch_cuda_linalg")
        return [arch for arch in archs if linalg and not _serves(linalg.sass, arch)]


def _serves(sass: Sequence[int], arch: int) -> bool:
    return any(sass_runs_on(str(built), arch) for built in sass)


def _covers(stated: str, found: str) -> bool:
    return starts_with(found, stated)
