"""Turns a locked cell into a build plan. Pure.

What changes least comes first in an image, and the user's own code comes last. Source is compiled
in side stages, so that compilers and build tools stay out of the image.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from imagesmith.builder.application import code_steps, start_steps, user_steps
from imagesmith.builder.conda_environment import environment_steps
from imagesmith.builder.settings import (
    arch_env,
    description_of,
    image_env,
    image_labels,
    libraries_env,
)
from imagesmith.builder.source_builds import SourceBuilds
from imagesmith.builder.stage_inputs import StageInputs, copy_conda_environment
from imagesmith.builder.steps import (
    ANY_USER,
    BASE,
    SITE_PACKAGES,
    VENV,
    BuildPlan,
    Copy,
    InstallBuiltWheel,
    InstallConda,
    InstallDebs,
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
from imagesmith.builder.wheel_sets import WheelSet
from imagesmith.config.matrix import Matrix
from imagesmith.frameworks.registry import recipes
from imagesmith.model.labels import BASE_DIGEST_LABEL, CHECKS_FOLDER
from imagesmith.plan.base_image import MOUNTED_DRIVER, BaseImage
from imagesmith.resolve import sources
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.locker import Pins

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


@dataclass(frozen=True)
class _StagePlanner(StageInputs):
    """Plans the stages of one cell's image."""

    libraries: InstallDebs | None
    capabilities: Sequence[str]

    def helper_stages(self) -> list[Stage]:
        """Returns the stages that download Python, the CUDA compiler and the installer."""
        stages = []
        if self.pins.conda:
            steps = self.apt_steps(["bzip2", "ca-certificates", "curl"])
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
        from_source = SourceBuilds(cell, self.pins, self.matrix, self.base, self.offline)
        stages = [self._cuda_stage()]
        # The image's steps gather here, until a side stage needs to start from them.
        parent = SHARED_STAGE
        steps = self._venv_steps()
        if cell.source_edits is not None:
            stages.append(Stage("venv", parent, steps))
            stages.append(from_source.torch_source_stage(cell.source_edits))
            parent = "venv"
            steps = [InstallBuiltWheel("torch")]
        elif cell.wheel:
            steps.append(InstallBuiltWheel(None))
        # Before anything of the user's, so that an image with extras shares every plain layer.
        steps.append(Copy([ANY_USER], f"{SITE_PACKAGES}/"))
        steps += self._toolkit_and_extras_steps()

        comment = "Only what this stage builds reaches the image."
        builds = [
            from_source.packages_build(),
            from_source.extensions_build(self._settings_steps()),
            from_source.project_build(self._code_steps()),
            from_source.version_build(self._last_steps()),
        ]
        for build in builds:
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

        steps = [] if self.offline else self.apt_steps(debs)
        for wheels in self.wheel_sets_in("cuda"):
            steps.append(InstallWheels(wheels, self._installer_python()))
        comment = "Every Python and arch shares this stage. A lock's hash is for Podman's cache."
        return self._stage_on_base(SHARED_STAGE, steps, comment)

    def _venv_steps(self) -> list[Step]:
        """Returns the steps that add Python, make the venv and install the frameworks into it."""
        steps = environment_steps(self.cell, self.pins)
        if self.cell.conda and self.cell.conda.python:
            return steps + self.install_steps("framework") + self.install_steps("source")
        if "python" in self.pins.conda:
            steps.append(copy_conda_environment("python"))
        base_python = sources.base_python(self.cell, self.base, self.offline)
        python = base_python.path if base_python else "/opt/python/bin/python"
        # With no framework, an empty set still makes the venv.
        first, *others = self.wheel_sets_in("framework") or [WheelSet("framework", None, ())]
        steps.append(InstallWheels(first, new_venv=python))
        steps += [InstallWheels(wheels) for wheels in others]
        return steps + self.install_steps("source")

    def _toolkit_and_extras_steps(self) -> list[Step]:
        """Returns the steps that add the CUDA toolkit, and the user's apt and Python packages."""
        cell = self.cell
        steps = []
        if cell.needs_nvcc and "nvcc" in self.pins.conda:
            steps.append(copy_conda_environment("nvcc"))
        if cell.needs_nvcc or any(recipe.needs_cuda_home for recipe, _ in cell.recipes):
            steps.append(LinkToolkit())
        steps += _framework_scripts(cell, "prepare")
        if not self.offline:
            debs = [*self.matrix.apt, *cell.extras.packages.apt, *cell.needs.apt]
            steps += self.apt_steps(list(dict.fromkeys(debs)))
        return steps + self.install_steps("extras")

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
        steps += self.user_env_steps()
        steps += _framework_scripts(cell, "warm")
        if cell.extras.extensions and not self.host_mounts_cuda():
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

    def _installer_python(self) -> str:
        """Returns the path of the Python that is used to install uv and the CUDA libraries."""
        if self.offline:  # every cell takes the same Python, so that all share the CUDA layer
            first_python = next(iter(self.base.pythons.values()))
            return first_python.path
        python_with_pip = sources.python_with_pip(self.base)
        return python_with_pip.path if python_with_pip else "/run/tools/bin/python"
