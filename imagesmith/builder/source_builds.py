"""Plans the side stages that build from source, so that compilers stay out of the image. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from imagesmith.builder.application import remove_metadata
from imagesmith.builder.settings import (
    arch_env,
)
from imagesmith.builder.stage_inputs import StageInputs, copy_conda_environment
from imagesmith.builder.steps import (
    BUILD_TOOLS,
    VENV,
    BuildExtension,
    BuildPackage,
    BuildTorch,
    Copy,
    InstallDebs,
    InstallJetPack,
    InstallWheels,
    LinkToolkit,
    SetEnv,
    Stage,
    Step,
)
from imagesmith.builder.wheel_sets import system_packages, wheel_sets
from imagesmith.compat.libraries import library_facts
from imagesmith.config.extras import Extension
from imagesmith.config.packages import LocalPackage
from imagesmith.config.project_version import NO_VERSION
from imagesmith.frameworks.torch import source_build
from imagesmith.model.arch import dotted
from imagesmith.resolve.local import local_packages
from imagesmith.resolve.lockfile import Package
from imagesmith.resolve.needs import Compiles


class SourceBuild(NamedTuple):
    """A side stage that builds from source, and the image's steps that follow it."""

    name: str
    steps: list[Step]  # if empty, there is nothing to build and no such stage
    following_steps: list[Step]
    preceding_steps: Sequence[Step] = ()  # of the image, before the side stage starts from it


class SourceBuilds(StageInputs):
    """Plans how one cell's torch, source packages, extensions and project are built."""

    def torch_source_stage(self, edits: Sequence[str]) -> Stage:
        """Returns the side stage that builds a wheel of torch from source, with these edits."""
        version = self.cell.axes.framework_version
        steps = self._toolchain_steps(source_build.APT_BUILD)
        steps.append(SetEnv({"TORCH_CUDA_ARCH_LIST": arch_env(self.cell)["TORCH_CUDA_ARCH_LIST"]}))
        steps.append(BuildTorch(version, source_build.commit_of(version), edits))
        comment = "This takes hours, and only its wheel reaches the image."
        return Stage("torch", "venv", steps, comment)

    def packages_build(self) -> SourceBuild:
        """Returns the build of the source packages that are the same for every arch."""
        packages = [package for package in self._source_packages() if not self._uses_nvcc(package)]
        steps = self._compiler_steps({package.compiles for package in packages})
        steps += self._source_package_steps(packages)
        return SourceBuild("packages", steps, following_steps=[])

    def extensions_build(self, settings_steps: list[Step]) -> SourceBuild:
        """Returns the build of all that compiles CUDA, followed by the image's settings."""
        extensions = self.cell.extras.extensions
        source_packages = self._source_packages()
        cuda_packages = [package for package in source_packages if self._uses_nvcc(package)]
        steps = self._source_package_steps(cuda_packages)
        steps += [self._extension_step(extension) for extension in extensions]
        if steps:
            steps = self._compiler_steps({"cuda"}) + steps

        locks = []
        if source_packages:
            locks.append("locks/built.txt")
        if not all(extension.folder for extension in extensions):
            locks.append("locks/extension-*.txt")
        following_steps: list[Step] = []
        if locks:
            following_steps.append(Copy(locks, "/opt/locks/"))
        following_steps += settings_steps
        return SourceBuild("extensions", steps, following_steps)

    def project_build(self, code_steps: list[Step]) -> SourceBuild:
        """Returns the build of the packages in the user's folders, followed by the user's code."""
        packages = local_packages(self.cell.extras.packages)
        steps = self._compiler_steps(set(self.pins.folders.values()))
        for package in packages:
            steps += self._build_tool_steps(package.name)
        for package in packages:
            version, _ = self._versions_of(package)
            steps.append(self._local_package_step(package.name, version, {}))
        return SourceBuild("project", steps, code_steps)

    def version_build(self, last_steps: list[Step]) -> SourceBuild:
        """Returns the build that gives packages their version from git, and the last steps.

        That version changes with each commit. So such a package was first built with the version
        of its last release, and the files that differ now go into a small layer at the very end.
        """
        removals: list[Step] = []
        steps: list[Step] = []
        for package in local_packages(self.cell.extras.packages):
            first_version, version = self._versions_of(package)
            if version == first_version:
                continue
            removals.append(remove_metadata(package.name, first_version))
            steps += self._build_tool_steps(package.name)
            steps.append(self._local_package_step(package.name, version, {"ONLY_CHANGES": "1"}))
        return SourceBuild("version", steps, last_steps, removals)

    def _local_package_step(self, name: str, version: str, more_env: dict[str, str]) -> Step:
        """Returns the step that builds a package from one of the user's folders."""
        packages = self.cell.extras.packages
        env = packages.build_variables_of(name) | more_env
        return BuildPackage(name, name, version, None, env, packages.config_settings_of(name))

    def _versions_of(self, package: LocalPackage) -> tuple[str, str]:
        """Returns the version that a local package is first built with, and its final version."""
        source = self.cell.extras.source
        git_version = source.git_versions.get(package.name) if source else None
        if git_version is None:
            version = package.version or NO_VERSION
            return version, version
        if self.pins.folders.get(package.name) != "python":  # compiling twice would take too long
            return git_version.current, git_version.current
        return git_version.last_release, git_version.current

    def _source_packages(self) -> list[Package]:
        """Returns the locked packages that are built from source in a side stage."""
        return [package for package in self.pins.stack.packages if package.layer == "built"]

    def _uses_nvcc(self, package: Package) -> bool:
        """Returns True if the package has CUDA source, and this build can compile it."""
        return package.compiles == "cuda" and self._has_nvcc()

    def _has_nvcc(self) -> bool:
        """Returns True if a side stage can have the CUDA compiler."""
        return self.cell.compiles_cuda or bool(self.base.jetpack)

    def _compiler_steps(self, kinds: Collection[Compiles | None]) -> list[Step]:
        """Returns the steps that set up compilers and variables, to build source of these kinds."""
        cell = self.cell
        if not kinds:
            return []
        if "c" not in kinds and "cuda" not in kinds:
            return self.user_env_steps()

        debs: Sequence[str] = []
        if not cell.needs_compiler and not self.offline:
            debs = system_packages(["g++"], self.base)
        if "cuda" not in kinds or not self._has_nvcc():
            return self.apt_steps(debs) + self.user_env_steps()

        steps = self._toolchain_steps(debs)
        if "nvcc" in self.pins.conda and not cell.needs_nvcc:  # else the image already has it
            steps.append(copy_conda_environment("nvcc"))
        torch_archs = ";".join(map(dotted, cell.axes.image_archs))
        steps += [LinkToolkit(), SetEnv({"TORCH_CUDA_ARCH_LIST": torch_archs} | arch_env(cell))]
        return steps + self.user_env_steps()

    def _toolchain_steps(self, debs: Sequence[str]) -> list[Step]:
        """Returns the steps that install `debs` and the wheels needed to compile CUDA code."""
        steps: list[Step] = []
        if self.base.jetpack and self.host_mounts_cuda():
            steps.append(InstallJetPack(self.base.jetpack.l4t, self.cell.axes.cuda, debs))
        elif debs:
            steps.append(InstallDebs(debs))
        return steps + self.install_steps("build")

    def _source_package_steps(self, packages: Sequence[Package]) -> list[Step]:
        """Returns the steps that install each package's build tools, and then build it."""
        steps = []
        for package in packages:
            steps += self._build_tool_steps(package.name)
            archive = package.file_names[0]
            env = self._build_env_of(package.name)
            settings = self.cell.extras.packages.config_settings_of(package.name)
            steps.append(
                BuildPackage(
                    package.name, archive, package.version, package.subdirectory, env, settings
                )
            )
        return steps

    def _build_tool_steps(self, package_name: str) -> list[Step]:
        """Returns the steps that install a source package's build tools in their own folder."""
        folder = f"{BUILD_TOOLS}/{package_name}"
        steps: list[Step] = []
        for wheels in wheel_sets(self.pins, self.cell, self.base, self.offline):
            if wheels.tools_of == package_name:
                steps.append(InstallWheels(wheels, f"{VENV}/bin/python", folder))
        return steps

    def _extension_step(self, extension: Extension) -> Step:
        """Returns the step that compiles an extension for the cell's archs."""
        env = self._build_env_of(extension.name) | dict(extension.env)
        settings = self.cell.extras.packages.config_settings_of(extension.name)
        return BuildExtension(replace(extension, env=tuple(env.items())), settings)

    def _build_env_of(self, package_name: str) -> dict[str, str]:
        """Returns the variables for one package's build: ours for its archs, then the project's."""
        ours = self._arch_env_of(package_name)
        theirs = self.cell.extras.packages.build_variables_of(package_name)
        if "CMAKE_ARGS" in ours and "CMAKE_ARGS" in theirs:
            theirs["CMAKE_ARGS"] = f"{ours['CMAKE_ARGS']} {theirs['CMAKE_ARGS']}"
        return ours | theirs

    def _arch_env_of(self, package_name: str) -> dict[str, str]:
        """Returns the variables that make a known library compile for the cell's archs.

        A variable that the matrix sets itself wins.
        """
        source_facts = library_facts(package_name).source
        if not source_facts:
            return {}
        env = source_facts.env_for(self.cell.axes.image_archs)
        if "CMAKE_ARGS" in env and "CMAKE_ARGS" in self.matrix.env:
            # CMake takes the later of two flags, so the matrix's come last.
            return env | {"CMAKE_ARGS": f"{env['CMAKE_ARGS']} {self.matrix.env['CMAKE_ARGS']}"}
        return {name: value for name, value in env.items() if name not in self.matrix.env}
