"""The rows of JAX and TensorFlow against their wheels."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from packaging.requirements import Requirement

from imagesmith.frameworks.recipe import Build
from imagesmith.model.platform import AMD64, ARM64, Platform
from imagesmith.model.versions import major, numbers, series, starts_with
from tools.fact_checks.nvidia import cudnn_releases, suiting_toolkits
from tools.fact_checks.outcomes import Outcome, compare, unchecked
from tools.fact_checks.published import (
    File,
    GpuCode,
    Index,
    UncheckedError,
    final,
    header,
    pin,
    pythons_of,
    requirements,
)
from tools.fact_checks.release import Release, library_in, span, wheel_in

Needs = Mapping[str, Requirement]


class JaxRelease(Release):
    def check_row(self) -> Iterator[Outcome]:
        plugins = {major(plugin["built_with"]): plugin for plugin in self.row["plugins"]}
        yield compare("plugins", list(plugins), self._majors)
        for cuda, plugin in plugins.items():
            name = f"cuda {cuda}"
            builds = [b for b in self.recipe.builds(self.version) if major(b.cuda) == cuda]
            yield self.check_pythons(f"{name} python", partial(self._part, cuda, "plugin"))
            yield compare(f"{name} arm64", self.has_arm(), partial(self._on_arm, cuda))
            stated = sorted((build.cuda for build in builds), key=numbers)
            yield compare(f"{name} toolkits", stated, partial(self._toolkits, cuda), _among)
            yield _check_cudnn(f"{name} cudnn", self.index, builds, partial(self._needs, cuda))
            yield compare(f"{name} sass", plugin["sass"], partial(self._sass, cuda))
        yield unchecked("built_with", "only running the plugin shows it")

    def draft(self) -> dict[str, Any]:
        known = {major(plugin["built_with"]): plugin for plugin in self.row["plugins"]}
        plugins = []
        for cuda in self._majors():
            toolkits = span(self._toolkits(cuda))
            like = known.get(cuda) or self.row["plugins"][0] | {"built_with": toolkits[0]}
            sass = self.or_assumed("sass", partial(self._sass, cuda), like["sass"])
            plugins.append({"built_with": like["built_with"], "cuda": toolkits, "sass": sass})
        if not plugins:
            raise UncheckedError("it has no CUDA plugin")
        self.assumed.append("built_with")
        newest = self._majors()[0]
        arm = {} if self._on_arm(newest) else {"arm": False}
        return {"python": span(pythons_of(self._part(newest, "plugin"))), **arm, "plugins": plugins}

    def _majors(self) -> list[int]:
        extras = header(self.index.metadata(wheel_in(self.files())), "Provides-Extra")
        named = [int(extra[4:]) for extra in extras if re.fullmatch(r"cuda\d+", extra)]
        return sorted((cuda for cuda in named if self._part(cuda, "plugin")), reverse=True)

    def _part(self, cuda: int, part: str, platform: Platform = AMD64) -> list[File]:
        """The plugin or pjrt wheels of the newest version that this release accepts."""
        needs = requirements(self.index.metadata(wheel_in(self.files())), f"cuda{cuda}")
        if (plugin := needs.get(f"jax-cuda{cuda}-plugin")) is None:
            return []
        files = final(self.index.files(f"jax-cuda{cuda}-{part}"), platform)
        accepted = [file for file in files if file.version in plugin.specifier]
        return [file for file in accepted if file.version == accepted[-1].version]

    def _on_arm(self, cuda: int) -> bool:
        return bool(self._part(cuda, "plugin", ARM64))

    def _needs(self, cuda: int) -> Needs:
        return requirements(self.index.metadata(wheel_in(self._part(cuda, "plugin"))), "with-cuda")

    def _toolkits(self, cuda: int) -> list[str]:
        return suiting_toolkits(self.index, self._needs(cuda), cuda)

    def _sass(self, cuda: int) -> list[int]:
        scans = (self.index.gpu_code(wheel_in(self._part(cuda, p))) for p in ("plugin", "pjrt"))
        return sorted({arch for scan in scans for code in scan.values() for arch in code.sass})


class TensorFlowRelease(Release):
    def check_row(self) -> Iterator[Outcome]:
        builds = self.recipe.builds(self.version)[::-1]
        yield self.check_pythons("python", self.files)
        yield compare("toolkits", [build.cuda for build in builds], self._toolkits, _among)
        yield compare("pinned cudnn", self.row.get("cudnn"), self._pinned_cudnn)
        if "cudnn" not in self.row:
            yield _check_cudnn("cudnn", self.index, builds, self._needs)
        yield compare("sass", self.row["sass"], self._sass)
        yield compare("ptx", self.row["ptx"], self._ptx)

    def draft(self) -> dict[str, Any]:
        return {
            "python": span(pythons_of(self.files())),
            "cuda": span(self._toolkits()),
            **({"cudnn": cudnn} if (cudnn := self._pinned_cudnn()) else {}),
            "sass": self.or_assumed("sass", self._sass, self.row["sass"]),
            "ptx": self.or_assumed("ptx", self._ptx, self.row["ptx"]),
        }

    def _needs(self) -> Needs:
        return requirements(self.index.metadata(wheel_in(self.files())), "and-cuda")

    def _toolkits(self) -> list[str]:
        needs = self._needs()
        if runtime := pin(needs, r"nvidia-cuda-runtime(-cu\d+)?"):
            return [series(runtime)]
        if not (cudnn := [name for name in needs if re.fullmatch(r"nvidia-cudnn-cu\d+", name)]):
            raise UncheckedError("the wheel asks for no CUDA packages")
        return suiting_toolkits(self.index, needs, int(cudnn[0].rpartition("cu")[2]))

    def _pinned_cudnn(self) -> str | None:
        pinned = pin(self._needs(), r"nvidia-cudnn-cu\d+")
        return pinned and ".".join(pinned.split(".")[:3])

    def _code(self) -> GpuCode:
        return library_in(self.index.gpu_code(wheel_in(self.files())), "libtensorflow_cc")

    def _sass(self) -> list[int]:
        return list(self._code().sass)

    def _ptx(self) -> int:
        if not self._code().ptx:
            raise UncheckedError("the scan found no PTX")
        return self._code().ptx[-1]


def _check_cudnn(
    fact: str, index: Index, builds: Sequence[Build], needs: Callable[[], Needs]
) -> Outcome:
    """Each cuDNN that the recipe pairs with a toolkit has a release that the wheel accepts."""
    paired = sorted({build.cudnn or "" for build in builds})

    def accepted() -> list[str]:
        cuda = major(builds[0].cuda)
        if (cudnn := needs().get(f"nvidia-cudnn-cu{cuda}")) is None:
            raise UncheckedError("the wheel asks for no cuDNN package")
        releases = list(cudnn.specifier.filter(cudnn_releases(index, cuda)))
        return [each for each in paired if any(starts_with(found, each) for found in releases)]

    return compare(fact, paired, accepted)


def _among(stated: Sequence[str], allowed: Sequence[str]) -> bool:
    """The facts may know of trouble with a toolkit that the metadata allows."""
    return set(stated) <= set(allowed)
