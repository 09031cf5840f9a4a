"""Turns a locked cell into a build plan. Pure.

What changes least comes first in an image, and the user's own code comes last. Source is compiled
in side stages, so that compilers and build tools stay out of the image.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from imagesmith.builder.application import code_steps, remove_metadata, start_steps, user_steps
from imagesmith.builder.conda_environment import environment_steps
from imagesmith.builder.settings import (
    arch_env,
    description_of,
    image_env,
    image_labels,
    libraries_env,
)
from imagesmith.builder.steps import (
    ANY_USER,
    BASE,
    BUILD_TOOLS,
    SITE_PACKAGES,
    VENV,
    BuildExtension,
    BuildPackage,
    BuildPlan,
    BuildTorch,
    Copy,
    InstallBuiltWheel,
    InstallConda,
    InstallDebs,
    InstallJetPack,
    InstallUv,
    InstallWheels,
    LinkToolkit,
    LoadExtensions,
    RunScript,
    SetEnv,
    SetLabels,
    SetUser,
    Stage,
    Step,
)
from imagesmith.builder.wheel_sets import WheelSet, system_packages, wheel_sets
from imagesmith.compat.libraries import library_facts
from imagesmith.config.extras import Extension
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import LocalPackage
from imagesmith.config.project_version import NO_VERSION
from imagesmith.frameworks.registry import recipes
from imagesmith.frameworks.torch import source_build
from imagesmith.model.arch import dotted
from imagesmith.model.labels import BASE_DIGEST_LABEL, CHECKS_FOLDER
from imagesmith.plan.base_image import MOUNTED_DRIVER, BaseImage
from imagesmith.resolve import sources
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.local import local_packages
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import Layer, Package
from imagesmith.resolve.needs import Compiles

SHARED_STAGE = "cuda"
_TOOLS = "/out/opt/tools"


def plan_build(
    cell: Cell,
    pins: Pins,
    matrix: Matrix,
    base: BaseImage,
    offline: bool,
    libraries: InstallDebs | None = None,
    capabilities: Sequence[str] = (),
) -> BuildPlan:
    """Returns the stages and steps that build the cell's image on `base`.

    `libraries` installs the system libraries that the cell's wheels link to, and
    `capabilities` are the entries of NVIDIA_DRIVER_CAPABILITIES that they need.
    """
    planner = _StagePlanner(cell, pins, matrix, base, offline, libraries, capabilities)
    stages = planner.helper_stages() + planner.image_stages()
    return BuildPlan(description_of(cell), base, offline, stages)


def sibling_stage(sibling: str, cell: Cell, pins: Pins, matrix: Matrix) -> Stage | None:
    """Returns a stage that makes the cell's image from `sibling`, an image for another arch.

    The stage only sets variables and labels. Returns None if any file may depend on the arch.
    """
    extras = cell.extras
    runs_user_steps = (
        extras.application.setup or extras.application.has_commands or extras.dockerfile
    )
    if cell.compiles_cuda or cell.base or _framework_scripts(cell, "warm") or runs_user_steps:
        return None
    env = arch_env(cell) | dict(extras.packages.env) | matrix.env
    return Stage(None, sibling, [SetEnv(env), SetLabels(image_labels(cell, pins, matrix.name))])


def _framework_scripts(cell: Cell, kind: str) -> list[Step]:
    """Returns a step for each of the cell's frameworks that has the script KIND.py.

    A framework's prepare.py runs once the framework is installed, and its warm.py runs last.
    """
    steps: list[Step] = []
    for recipe, _ in cell.recipes:
        path = recipe.plugin.folder / f"{kind}.py"
        if path.exists():
            steps.append(RunScript(f"{kind}_{recipe.name}.py", path))
    return steps


def _copy_conda_environment(role: str) -> Step:
    """Returns the step that copies a conda environment from its helper stage."""
    return Copy(["/out/"], "/", stage=role)


class _SourceBuild(NamedTuple):
    """A side stage that builds from source, and the image's steps that follow it."""

    name: str
    steps: list[Step]  # if empty, there is nothing to build and no such stage
    following_steps: list[Step]
    preceding_steps: Sequence[Step] = ()  # of the image, before the side stage starts from it


@dataclass(frozen=True)
class _StagePlanner:
    """Plans the stages of one cell's image."""

    cell: Cell
    pins: Pins
    matrix: Matrix
    base: BaseImage
    offline: bool
    libraries: InstallDebs | None
    capabilities: Sequence[str]

    def helper_stages(self) -> list[Stage]:
        """Returns the stages that download Python, the CUDA compiler and the installer."""
        stages = []
        if self.pins.conda:
            steps = self._apt_steps(["bzip2", "ca-certificates", "curl"])
            conda_files = ["scripts/", "steps/install-conda", "locks/micromamba.sha256"]
            steps.append(Copy(conda_files, "/opt/conda/"))
            stages.append(self._stage_on_base("conda", steps))
        for role in ("python", "nvcc"):
            if role in self.pins.conda:
                stages.append(Stage(role, "conda", [InstallConda(role)]))
        stages.append(self._tools_stage())
        return stages

    def image_stages(self) -> list[Stage]:
        """Returns the stages that lead to the image, and the side stages that compile for it."""
        cell = self.cell
        stages = [self._cuda_stage()]
        # The image's steps gather here, until a side stage needs to start from them.
        parent = SHARED_STAGE
        steps = self._venv_steps()
        if cell.source_edits is not None:
            stages.append(Stage("venv", parent, steps))
            stages.append(self._torch_source_stage(cell.source_edits))
            parent = "venv"
            steps = [InstallBuiltWheel("torch")]
        elif cell.wheel:
            steps.append(InstallBuiltWheel(None))
        # Before anything of the user's, so that an image with extras shares every plain layer.
        steps.append(Copy([ANY_USER], f"{SITE_PACKAGES}/"))
        steps += self._toolkit_and_extras_steps()

        comment = "Only what this stage builds reaches the image."
        builds = [self._packages_build(), self._extensions_build(), self._project_build()]
        for build in (*builds, self._version_build()):
            steps += build.preceding_steps
            if build.steps:
                before = f"before-{build.name}"
                stages.append(Stage(before, parent, steps))
                stages.append(Stage(build.name, before, build.steps, comment))
                parent = before
                steps = [Copy(["/opt/built"], VENV, build.name)]
            steps += build.following_steps
        stages.append(Stage(None, parent, steps))
        return stages

    def _tools_stage(self) -> Stage:
        """Returns the stage that holds uv and our scripts, for other steps to mount."""
        comment = "The installer is mounted where it is needed, and stays out of the image."
        copy_scripts = Copy(["scripts/"], f"{_TOOLS}/")
        if self.offline:
            copy_uv = Copy(["uv"], f"{_TOOLS}/bin/")
            return Stage("tools", "scratch", [copy_uv, copy_scripts], comment)
        if "tools" in self.pins.conda:
            return Stage("tools", "conda", [InstallConda("tools"), copy_scripts], comment)
        install_uv = InstallUv(self._installer_python())
        return self._stage_on_base("tools", [install_uv, copy_scripts], comment)

    def _cuda_stage(self) -> Stage:
        """Returns the image's first stage, which installs system packages and CUDA libraries."""
        debs = ["ca-certificates", *self.base.lacks]
        if self.cell.needs_compiler:
            debs.append("g++")
        if self.base.has_apt and not self.base.jetpack:
            optional_debs: list[str] = []
            for recipe, _ in self.cell.recipes:
                optional_debs += recipe.optional_debs
            debs += dict.fromkeys(optional_debs)

        steps = [] if self.offline else self._apt_steps(debs)
        for wheels in self._wheel_sets_in("cuda"):
            steps.append(InstallWheels(wheels, self._installer_python()))
        comment = "Every Python and arch shares this stage. A lock's hash is for Podman's cache."
        return self._stage_on_base(SHARED_STAGE, steps, comment)

    def _venv_steps(self) -> list[Step]:
        """Returns the steps that add Python, make the venv and install the frameworks into it."""
        steps = environment_steps(self.cell, self.pins)
        if self.cell.conda and self.cell.conda.python:
            return steps + self._install_steps("framework") + self._install_steps("source")
        if "python" in self.pins.conda:
            steps.append(_copy_conda_environment("python"))
        base_python = sources.base_python(self.cell, self.base, self.offline)
        python = base_python.path if base_python else "/opt/python/bin/python"
        # With no framework, an empty set still makes the venv.
        first, *others = self._wheel_sets_in("framework") or [WheelSet("framework", None, ())]
        steps.append(InstallWheels(first, new_venv=python))
        steps += [InstallWheels(wheels) for wheels in others]
        return steps + self._install_steps("source")

    def _torch_source_stage(self, edits: Sequence[str]) -> Stage:
        """Returns the side stage that builds a wheel of torch from source, with these edits."""
        version = self.cell.axes.framework_version
        steps = self._toolchain_steps(source_build.APT_BUILD)
        steps.append(SetEnv({"TORCH_CUDA_ARCH_LIST": arch_env(self.cell)["TORCH_CUDA_ARCH_LIST"]}))
        steps.append(BuildTorch(version, source_build.commit_of(version), edits))
        comment = "This takes hours, and only its wheel reaches the image."
        return Stage("torch", "venv", steps, comment)

    def _toolkit_and_extras_steps(self) -> list[Step]:
        """Returns the steps that add the CUDA toolkit, and the user's apt and Python packages."""
        cell = self.cell
        steps = []
        if cell.needs_nvcc and "nvcc" in self.pins.conda:
            steps.append(_copy_conda_environment("nvcc"))
        if cell.needs_nvcc or any(recipe.needs_cuda_home for recipe, _ in cell.recipes):
            steps.append(LinkToolkit())
        steps += _framework_scripts(cell, "prepare")
        if not self.offline:
            debs = [*self.matrix.apt, *cell.extras.packages.apt, *cell.needs.apt]
            steps += self._apt_steps(list(dict.fromkeys(debs)))
        return steps + self._install_steps("extras")

    def _packages_build(self) -> _SourceBuild:
        """Returns the build of the source packages that are the same for every arch."""
        packages = [package for package in self._source_packages() if not self._uses_nvcc(package)]
        steps = self._compiler_steps({package.compiles for package in packages})
        steps += self._source_package_steps(packages)
        return _SourceBuild("packages", steps, following_steps=[])

    def _extensions_build(self) -> _SourceBuild:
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
        following_steps += self._settings_steps()
        return _SourceBuild("extensions", steps, following_steps)

    def _project_build(self) -> _SourceBuild:
        """Returns the build of the packages in the user's folders, followed by the user's code."""
        packages = local_packages(self.cell.extras.packages)
        steps = self._compiler_steps(set(self.pins.folders.values()))
        for package in packages:
            steps += self._build_tool_steps(package.name)
        for package in packages:
            version, _ = self._versions_of(package)
            steps.append(self._local_package_step(package.name, version, {}))
        return _SourceBuild("project", steps, self._code_steps())

    def _local_package_step(self, name: str, version: str, more_env: dict[str, str]) -> Step:
        """Returns the step that builds a package from one of the user's folders."""
        packages = self.cell.extras.packages
        env = packages.build_variables_of(name) | more_env
        return BuildPackage(name, name, version, None, env, packages.config_settings_of(name))

    def _version_build(self) -> _SourceBuild:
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
        return _SourceBuild("version", steps, self._last_steps(), removals)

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
            return self._user_env_steps()

        debs: Sequence[str] = []
        if not cell.needs_compiler and not self.offline:
            debs = system_packages(["g++"], self.base)
        if "cuda" not in kinds or not self._has_nvcc():
            return self._apt_steps(debs) + self._user_env_steps()

        steps = self._toolchain_steps(debs)
        if "nvcc" in self.pins.conda and not cell.needs_nvcc:  # else the image already has it
            steps.append(_copy_conda_environment("nvcc"))
        torch_archs = ";".join(map(dotted, cell.axes.image_archs))
        steps += [LinkToolkit(), SetEnv({"TORCH_CUDA_ARCH_LIST": torch_archs} | arch_env(cell))]
        return steps + self._user_env_steps()

    def _toolchain_steps(self, debs: Sequence[str]) -> list[Step]:
        """Returns the steps that install `debs` and the wheels needed to compile CUDA code."""
        steps: list[Step] = []
        if self.base.jetpack and self._host_mounts_cuda():
            steps.append(InstallJetPack(self.base.jetpack.l4t, self.cell.axes.cuda, debs))
        elif debs:
            steps.append(InstallDebs(debs))
        return steps + self._install_steps("build")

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

    def _settings_steps(self) -> list[Step]:
        """Returns the steps between the packages and the user's code: variables, user, models."""
        cell = self.cell
        steps: list[Step] = []
        if self.libraries and not self.offline:  # after the wheels, whose layers are then reused
            steps.append(self.libraries)
        if cell.extras.checks:
            steps.append(Copy(["checks"], CHECKS_FOLDER))
        if self.pins.activation:
            steps.append(SetEnv(dict(self.pins.activation)))
        steps.append(self._image_env_step())
        steps += self._user_env_steps()
        steps += _framework_scripts(cell, "warm")
        if cell.extras.extensions and not self._host_mounts_cuda():
            modules = []
            for framework in cell.axes.frameworks:  # conda's too, which have no build
                recipe = recipes()[framework]
                if recipe.imports_without_driver:
                    modules.append(recipe.plugin.module)
            extension_names = [extension.name for extension in cell.extras.extensions]
            steps.append(LoadExtensions(modules, extension_names))
        return steps + user_steps(cell.extras.application, self.pins.models)

    def _image_env_step(self) -> Step:
        """Returns the step that sets imagesmith's own variables and search paths in the image."""
        env = {"CONDA_PREFIX" if self.cell.conda else "VIRTUAL_ENV": VENV}
        env |= image_env(self.cell, self.base, self.capabilities)
        env |= libraries_env(self.cell, self.pins, self.base)
        path = [f"{VENV}/bin"]
        if self.cell.needs_nvcc:
            path.append("/usr/local/cuda/bin")
        library_path = []
        if self.base.lacks_mounted_driver and not self.base.jetpack:
            library_path.append(MOUNTED_DRIVER)
        return SetEnv(env, path, library_path)

    def _user(self) -> str | None:
        """Returns the user that runs the image, or None for root."""
        return self.cell.extras.application.user or self.base.user or None

    def _code_steps(self) -> list[Step]:
        """Returns the steps that add the user's code, and run their commands."""
        is_compiled = any(kind != "python" for kind in self.pins.folders.values())
        source = self.cell.extras.source
        hides_built_files = is_compiled or bool(source and source.hides_version_file)
        return code_steps(self.cell.extras.application, self._user(), hides_built_files)

    def _last_steps(self) -> list[Step]:
        """Returns the image's last steps: its labels, and how a container starts."""
        labels = image_labels(self.cell, self.pins, self.matrix.name)
        if self.base.digest and "@" not in self.base.name:
            labels[BASE_DIGEST_LABEL] = self.base.digest
        start = start_steps(self.cell.extras.application, self._user())
        return [SetLabels(labels, with_base_name=True), *start]

    def _stage_on_base(self, name: str, steps: list[Step], comment: str = "") -> Stage:
        """Returns a stage that starts from the base image, and runs its steps as root."""
        if self.base.user:
            steps = [SetUser("root"), *steps]
        return Stage(name, BASE, steps, comment)

    def _host_mounts_cuda(self) -> bool:
        """Returns True on a JetPack whose containers get CUDA from the host, only at run time."""
        return bool(self.base.jetpack and self.base.jetpack.mounts_cuda)

    def _apt_steps(self, debs: Sequence[str]) -> list[Step]:
        """Returns a step that installs those of `debs` that the base lacks, or no step."""
        missing = system_packages(debs, self.base)
        return [InstallDebs(missing)] if missing else []

    def _user_env_steps(self) -> list[Step]:
        """Returns a step for each variable that the user's project or matrix sets."""
        env = dict(self.cell.extras.packages.env) | self.matrix.env
        return [SetEnv({name: value}) for name, value in env.items()]

    def _install_steps(self, layer: Layer) -> list[Step]:
        """Returns the steps that install the locked packages of one layer into the venv."""
        return [InstallWheels(wheels) for wheels in self._wheel_sets_in(layer)]

    def _wheel_sets_in(self, layer: Layer) -> list[WheelSet]:
        """Returns the sets of locked packages in one layer, without any package's build tools."""
        all_sets = wheel_sets(self.pins, self.cell, self.base, self.offline)
        return [wheels for wheels in all_sets if wheels.layer == layer and not wheels.tools_of]

    def _installer_python(self) -> str:
        """Returns the path of the Python that is used to install uv and the CUDA libraries."""
        if self.offline:  # every cell takes the same Python, so that all share the CUDA layer
            first_python = next(iter(self.base.pythons.values()))
            return first_python.path
        python_with_pip = sources.python_with_pip(self.base)
        return python_with_pip.path if python_with_pip else "/run/tools/bin/python"
