"""JAX with its CUDA plugin, and the toolkit from NVIDIA's wheels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from imagesmith.compat.toolkits import against_arch, is_past_bundled, known_toolkits
from imagesmith.frameworks.recipe import (
    Build,
    Recipe,
    Wheel,
    python_range,
    toolkits_in,
    unlisted_doubt,
)
from imagesmith.frameworks.xla import cudnn_for, cudnn_too_new, xla_wheels
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major, numbers

_BORROWED_PLUGINS = {"0.5.2": "0.5.1"}  # these releases have no plugin of their own


class Jax(Recipe):
    """JAX has one plugin for each major version of CUDA, which works with several toolkits."""

    compiles_at_run_time = True
    gpu_is_optional = True

    def builds(self, version: str, cuda: str | None = None) -> list[Build]:
        """Lists a build for each toolkit that one of the release's plugins works with."""
        listed = self.nearest_release(version)
        if listed is None:
            return []
        row = self.releases[listed]
        builds = []
        for plugin in row["plugins"]:
            for toolkit in _toolkits_of_plugin(plugin):
                build = Build(
                    self.name,
                    version,
                    toolkit,
                    cudnn_for(toolkit),
                    python_range(row, open_ended=listed != version),
                    sass=tuple(plugin["sass"]),
                    sass_confirmed=listed == version,
                    doubt=unlisted_doubt("JAX", version, listed),
                )
                builds.append(build)
        if cuda and is_past_bundled(cuda) and all(build.cuda != cuda for build in builds):
            newest = builds[0]
            if major(cuda) == major(newest.cuda) or numbers(version) > numbers(listed):
                builds.append(replace(newest, cuda=cuda, on_request=True))
        return builds

    def builds_in(self, wheels: Sequence[Wheel]) -> list[Build]:
        """Lists the builds for which a wheelhouse has JAX, its plugin and a toolkit."""
        by_release = {(wheel.name, wheel.version): wheel for wheel in wheels}
        builds = []
        for wheel in wheels:
            if wheel.name != "jax":
                continue
            plugin_version = _BORROWED_PLUGINS.get(wheel.version, wheel.version)
            for cuda in toolkits_in(wheels):
                plugin = by_release.get((f"jax-cuda{major(cuda)}-plugin", plugin_version))
                if plugin:
                    builds += self.builds_on_toolkit(wheel.version, cuda, plugin.pythons)
        return builds

    def requirements(self, build: Build) -> list[str]:
        """Lists JAX with its plugin, and NVIDIA's wheels from the build's toolkit."""
        return [f"jax[cuda{major(build.cuda)}]=={build.version}", *xla_wheels(build.cuda)]

    def on_arm(self, build: Build) -> Build | None:
        """Returns the build unchanged, or None if the release has no plugin for arm64."""
        row = self.releases.get(build.version, {})
        if row.get("arm", True):
            return build
        return None

    def blockers(self, build: Build, archs: Sequence[int]) -> list[Finding]:
        """Lists the archs that the toolkit or its cuDNN does not support.

        XLA needs a ptxas that knows the arch, whatever machine code the plugin has.
        """
        blockers = []
        for arch in archs:
            finding = against_arch(build.cuda, arch) or cudnn_too_new(build, arch)
            if finding:
                blockers.append(finding)
        return blockers


def _toolkits_of_plugin(plugin: Mapping[str, Any]) -> list[str]:
    """Lists the toolkits that a plugin works with, nearest first to the one it was built with."""
    oldest, newest = map(numbers, plugin["cuda"])
    built_minor = numbers(plugin["built_with"])[1]
    usable = [toolkit for toolkit in known_toolkits() if oldest <= numbers(toolkit) <= newest]
    return sorted(usable, key=lambda toolkit: abs(numbers(toolkit)[1] - built_minor))
