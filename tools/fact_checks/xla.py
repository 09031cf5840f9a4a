"""Checks the rows of JAX and TensorFlow against their wheels."""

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
    pinned_version,
    pythons_of,
    requirements,
)
from tools.fact_checks.release import Release, library_in, span, wheel_in

Needs = Mapping[str, Requirement]


class JaxRelease(Release):
    """Checks or drafts the row of one release of JAX, which has a plugin for each major CUDA."""

    def check_row(self) -> Iterator[Outcome]:
        """Compares the Pythons, toolkits, cuDNN and archs of each CUDA plugin with its wheels."""
        plugins = self._plugins_in_row()
        yield compare("plugins", list(plugins), self._majors)
        all_builds = self.recipe.builds(self.version)
        for cuda, plugin in plugins.items():
            name = f"cuda {cuda}"
            builds = [build for build in all_builds if major(build.cuda) == cuda]
            toolkits = sorted([build.cuda for build in builds], key=numbers)
            yield self.check_pythons(f"{name} python", partial(self._wheels, cuda, "plugin"))
            yield compare(f"{name} arm64", self.has_arm(), partial(self._on_arm, cuda))
            yield compare(f"{name} toolkits", toolkits, partial(self._toolkits, cuda), _all_allowed)
            yield _check_cudnn(f"{name} cudnn", self.index, builds, partial(self._needs, cuda))
            yield compare(f"{name} sass", plugin["sass"], partial(self._sass, cuda))
        yield unchecked("built_with", "only running the plugin shows it")

    def draft(self) -> dict[str, Any]:
        """Returns a row of data for this release. The nearest row fills what no wheel states."""
        majors = self._majors()
        if not majors:
            raise UncheckedError("it has no CUDA plugin")
        plugins = [self._draft_plugin(cuda) for cuda in majors]
        self.assumed.append("built_with")
        newest = majors[0]
        row: dict[str, Any] = {"python": span(pythons_of(self._wheels(newest, "plugin")))}
        if not self._on_arm(newest):
            row["arm"] = False
        row["plugins"] = plugins
        return row

    def _draft_plugin(self, cuda: int) -> dict[str, Any]:
        """Returns the entry in a drafted row for the plugin of one major version of CUDA."""
        toolkits = span(self._toolkits(cuda))
        nearest = self._plugins_in_row().get(cuda)
        if nearest is None:
            nearest = self.row["plugins"][0] | {"built_with": toolkits[0]}
        sass = self.or_assumed("sass", partial(self._sass, cuda), nearest["sass"])
        return {"built_with": nearest["built_with"], "cuda": toolkits, "sass": sass}

    def _plugins_in_row(self) -> dict[int, Any]:
        """Returns the row's entries for CUDA plugins, by the major version of CUDA."""
        return {major(plugin["built_with"]): plugin for plugin in self.row["plugins"]}

    def _majors(self) -> list[int]:
        """Returns the major versions of CUDA that this release has a plugin for, newest first."""
        majors = []
        for extra in header(self.metadata(), "Provides-Extra"):
            match = re.fullmatch(r"cuda(\d+)", extra)
            if match and self._wheels(int(match[1]), "plugin"):
                majors.append(int(match[1]))
        return sorted(majors, reverse=True)

    def _wheels(self, cuda: int, part: str, platform: Platform = AMD64) -> list[File]:
        """Returns the "plugin" or "pjrt" wheels of the newest version that this release accepts."""
        plugin = requirements(self.metadata(), f"cuda{cuda}").get(f"jax-cuda{cuda}-plugin")
        if plugin is None:
            return []
        files = final(self.index.files(f"jax-cuda{cuda}-{part}"), platform)
        accepted = [file for file in files if file.version in plugin.specifier]
        return [file for file in accepted if file.version == accepted[-1].version]

    def _on_arm(self, cuda: int) -> bool:
        """Returns whether the plugin for a major version of CUDA has arm64 wheels."""
        return bool(self._wheels(cuda, "plugin", ARM64))

    def _needs(self, cuda: int) -> Needs:
        """Returns the requirements, with NVIDIA's wheels, of the plugin for a major CUDA."""
        wheel = wheel_in(self._wheels(cuda, "plugin"))
        return requirements(self.index.metadata(wheel), "with-cuda")

    def _toolkits(self, cuda: int) -> list[str]:
        """Returns the toolkits that meet the requirements of the plugin for a major CUDA."""
        return suiting_toolkits(self.index, self._needs(cuda), cuda)

    def _sass(self, cuda: int) -> list[int]:
        """Returns the archs that the wheels for a major version of CUDA have machine code for."""
        archs: set[int] = set()
        for part in ("plugin", "pjrt"):
            wheel = wheel_in(self._wheels(cuda, part))
            for code in self.index.gpu_code(wheel).values():
                archs.update(code.sass)
        return sorted(archs)


class TensorFlowRelease(Release):
    """Checks or drafts the row of one release of TensorFlow."""

    def check_row(self) -> Iterator[Outcome]:
        """Compares the row's Pythons, toolkits, cuDNN and archs with the wheels."""
        builds = self.recipe.builds(self.version)[::-1]
        yield self.check_pythons("python", self.files)
        yield compare("toolkits", [build.cuda for build in builds], self._toolkits, _all_allowed)
        yield compare("pinned cudnn", self.row.get("cudnn"), self._pinned_cudnn)
        if "cudnn" not in self.row:
            yield _check_cudnn("cudnn", self.index, builds, self._needs)
        yield compare("sass", self.row["sass"], self._sass)
        yield compare("ptx", self.row["ptx"], self._ptx)

    def draft(self) -> dict[str, Any]:
        """Returns a row of data for this release. The nearest row fills what no wheel states."""
        row: dict[str, Any] = {
            "python": span(pythons_of(self.files())),
            "cuda": span(self._toolkits()),
        }
        if cudnn := self._pinned_cudnn():
            row["cudnn"] = cudnn
        row["sass"] = self.or_assumed("sass", self._sass, self.row["sass"])
        row["ptx"] = self.or_assumed("ptx", self._ptx, self.row["ptx"])
        return row

    def _needs(self) -> Needs:
        """Returns the wheel's requirements with the extra `and-cuda`."""
        return requirements(self.metadata(), "and-cuda")

    def _toolkits(self) -> list[str]:
        """Returns the CUDA toolkits that meet the wheel's requirements."""
        needs = self._needs()
        if runtime := pinned_version(needs, r"nvidia-cuda-runtime(-cu\d+)?"):
            return [series(runtime)]
        for name in needs:
            if match := re.fullmatch(r"nvidia-cudnn-cu(\d+)", name):
                return suiting_toolkits(self.index, needs, int(match[1]))
        raise UncheckedError("the wheel asks for no CUDA packages")

    def _pinned_cudnn(self) -> str | None:
        """Returns the first three numbers of the cuDNN version that the wheel pins, if any."""
        version = pinned_version(self._needs(), r"nvidia-cudnn-cu\d+")
        if version is None:
            return None
        return ".".join(version.split(".")[:3])

    def _gpu_code(self) -> GpuCode:
        """Scans the wheel, and returns the GPU code of TensorFlow's main library."""
        return library_in(self.index.gpu_code(wheel_in(self.files())), "libtensorflow_cc")

    def _sass(self) -> list[int]:
        """Returns the archs that the wheel has machine code for."""
        return list(self._gpu_code().sass)

    def _ptx(self) -> int:
        """Returns the newest arch that the wheel has PTX for."""
        archs = self._gpu_code().ptx
        if not archs:
            raise UncheckedError("the scan found no PTX")
        return archs[-1]


def _check_cudnn(
    fact: str, index: Index, builds: Sequence[Build], needs: Callable[[], Needs]
) -> Outcome:
    """Checks that each cuDNN version in `builds` has a release that the wheel's `needs` accept."""
    stated = sorted({build.cudnn or "" for build in builds})

    def accepted_versions() -> list[str]:
        """Returns the stated cuDNN versions of which the wheel accepts some published release."""
        cuda = major(builds[0].cuda)
        requirement = needs().get(f"nvidia-cudnn-cu{cuda}")
        if requirement is None:
            raise UncheckedError("the wheel asks for no cuDNN package")
        releases = list(requirement.specifier.filter(cudnn_releases(index, cuda)))
        accepted = []
        for version in stated:
            if any(starts_with(release, version) for release in releases):
                accepted.append(version)
        return accepted

    return compare(fact, stated, accepted_versions)


def _all_allowed(stated: Sequence[str], allowed: Sequence[str]) -> bool:
    """Returns whether the wheel allows every stated toolkit.

    The data may list fewer, since it may know of trouble with a toolkit that the wheel allows.
    """
    return set(stated) <= set(allowed)
