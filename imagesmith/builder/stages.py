"""Turns a locked cell into a build plan. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from imagesmith.builder.layers import WheelSet, system_packages, wheel_sets
from imagesmith.builder.settings import arch_env, description_of, image_env, image_labels
from imagesmith.builder.steps import (
    BASE,
    VENV,
    BuildExtension,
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
    MakeVenv,
    RunScript,
    SetCommand,
    SetEnv,
    SetLabels,
    SetUser,
    Stage,
    Step,
)
from imagesmith.config.matrix import Matrix
from imagesmith.frameworks.torch import source_build
from imagesmith.lock import sources
from imagesmith.lock.locker import Pins
from imagesmith.lock.lockfile import Layer
from imagesmith.model.arch import dotted
from imagesmith.model.labels import CHECKS_FOLDER
from imagesmith.plan.base_image import BaseImage
from imagesmith.plan.cell import Cell

SHARED_STAGE = "cuda"
_TOOLS = "/out/opt/tools"


def plan_build(cell: Cell, pins: Pins, matrix: Matrix, base: BaseImage, offline: bool) -> BuildPlan:
    stages = _Stages(cell, pins, matrix, base, offline)
    return BuildPlan(description_of(cell), base, offline, [*stages.helpers(), *stages.image()])


def sibling_stage(sibling: str, cell: Cell, matrix: Matrix) -> Stage | None:
    """Makes the image from that of another arch. None if anything is compiled for the arch."""
    if cell.extras.extensions or cell.base or _scripts(cell, "warm"):
        return None
    labels = image_labels(cell, matrix.name)
    return Stage(None, sibling, [SetEnv(arch_env(cell) | matrix.env), SetLabels(labels)])


def _scripts(cell: Cell, kind: str) -> list[Step]:
    """A framework's prepare.py runs once it is installed, and its warm.py runs last."""
    steps: list[Step] = []
    for recipe, _ in cell.recipes:
        if (path := recipe.plugin.folder / f"{kind}.py").exists():
            steps.append(RunScript(f"{kind}_{recipe.name}.py", path))
    return steps


@dataclass(frozen=True)
class _Stages:
    cell: Cell
    pins: Pins
    matrix: Matrix
    base: BaseImage
    offline: bool

    def helpers(self) -> Iterator[Stage]:
        """Yields the stages that fetch Python, the compiler and the installer."""
        if self.pins.conda:
            steps = self._debs(["bzip2", "ca-certificates", "curl"])
            steps.append(Copy(["scripts/", "locks/micromamba.sha256"], "/opt/conda/"))
            yield self._from_base("conda", steps)
        for role in ("python", "nvcc"):
            if role in self.pins.conda:
                yield Stage(role, "conda", [InstallConda(role)])
        comment = "The installer is mounted where it is needed, and stays out of the image."
        scripts = Copy(["scripts/"], f"{_TOOLS}/")
        if self.offline:
            yield Stage("tools", "scratch", [Copy(["uv"], f"{_TOOLS}/bin/"), scripts], comment)
        elif "tools" in self.pins.conda:
            yield Stage("tools", "conda", [InstallConda("tools"), scripts], comment)
        else:
            yield self._from_base("tools", [InstallUv(self._tools_python()), scripts], comment)

    def image(self) -> Iterator[Stage]:
        """Yields the stages that lead to the image, and those that compile for it."""
        cell = self.cell
        yield self._cuda()
        parent, steps = SHARED_STAGE, self._venv()
        if cell.source_edits is not None:
            yield Stage("venv", parent, steps)
            yield self._torch_from_source(cell.source_edits)
            parent, steps = "venv", [InstallBuiltWheel("torch")]
        elif cell.wheel:
            steps.append(InstallBuiltWheel(None))
        steps += self._toolkit_and_extras()
        if cell.extras.extensions:
            yield Stage("runtime", parent, steps)
            yield self._extensions()
            parent, steps = "runtime", [Copy(["/opt/built"], VENV, "extensions")]
            if not all(extension.folder for extension in cell.extras.extensions):
                steps.append(Copy(["locks/extension-*.txt"], "/opt/locks/"))
        yield Stage(None, parent, steps + self._finish())

    def _cuda(self) -> Stage:
        system = ["ca-certificates", *self.base.lacks]
        if self.cell.needs_compiler:
            system.append("g++")
        if self.base.has_apt and not self.base.jetpack:
            system += dict.fromkeys(
                n for recipe, _ in self.cell.recipes for n in recipe.optional_debs
            )
        steps = [] if self.offline else self._debs(system)
        steps += [InstallWheels(each, self._tools_python()) for each in self._wheel_sets("cuda")]
        comment = (
            "Nothing in this stage depends on the Python version or the arch, so cells share its "
            "layers.\nA step ends in the hash of its lock, for engines that do not look into "
            "mounts when they cache."
        )
        return self._from_base(SHARED_STAGE, steps, comment)

    def _venv(self) -> list[Step]:
        steps: list[Step] = []
        if "python" in self.pins.conda:
            steps.append(Copy(["/out/"], "/", "python"))
        of_base = sources.base_python(self.cell, self.base, self.offline)
        python = of_base.path if of_base else "/opt/python/bin/python"
        steps.append(MakeVenv(python, self.cell.axes.python))
        return steps + self._wheels("framework") + self._wheels("source")

    def _torch_from_source(self, edits: Sequence[str]) -> Stage:
        version = self.cell.axes.framework_version
        steps = self._toolchain(source_build.APT_BUILD)
        steps.append(SetEnv({"TORCH_CUDA_ARCH_LIST": arch_env(self.cell)["TORCH_CUDA_ARCH_LIST"]}))
        steps.append(BuildTorch(version, source_build.commit_of(version), edits))
        comment = "This takes hours, and only its wheel reaches the image."
        return Stage("torch", "venv", steps, comment)

    def _toolkit_and_extras(self) -> list[Step]:
        steps: list[Step] = []
        if self.cell.needs_nvcc and "nvcc" in self.pins.conda:
            steps.append(Copy(["/out/"], "/", "nvcc"))
        if any(recipe.needs_cuda_home for recipe, _ in self.cell.recipes):
            steps.append(LinkToolkit())
        steps += _scripts(self.cell, "prepare")
        return steps + self._debs(self.matrix.apt) + self._wheels("extras")

    def _extensions(self) -> Stage:
        cell = self.cell
        has_compiler = cell.needs_compiler or self.offline
        steps = self._toolchain([] if has_compiler else system_packages(["g++"], self.base))
        if "nvcc" in self.pins.conda and not cell.needs_nvcc:
            steps.append(Copy(["/out/"], "/", "nvcc"))
        torch_archs = ";".join(map(dotted, cell.axes.image_archs))
        steps += [LinkToolkit(), SetEnv({"TORCH_CUDA_ARCH_LIST": torch_archs} | arch_env(cell))]
        steps += self._users_env()
        steps += [BuildExtension(extension) for extension in cell.extras.extensions]
        comment = "The compiler and the sources stay in this stage."
        return Stage("extensions", "runtime", steps, comment)

    def _finish(self) -> list[Step]:
        cell = self.cell
        steps: list[Step] = []
        if cell.extras.checks:
            steps.append(Copy(["checks"], CHECKS_FOLDER))
        path = [f"{VENV}/bin", "/usr/local/cuda/bin"] if cell.needs_nvcc else [f"{VENV}/bin"]
        steps.append(SetEnv({"VIRTUAL_ENV": VENV} | image_env(cell, self.base), path))
        steps += self._users_env() + _scripts(cell, "warm")
        if cell.extras.extensions and not self._mounts_cuda():
            modules = [r.plugin.module for r, _ in cell.recipes if r.imports_without_driver]
            steps.append(LoadExtensions(modules, [each.name for each in cell.extras.extensions]))
        steps.append(SetLabels(image_labels(cell, self.matrix.name), with_base_name=True))
        if self.base.user:
            steps.append(SetUser(self.base.user))
        return [*steps, SetCommand(["python"])]

    def _from_base(self, name: str, steps: list[Step], comment: str = "") -> Stage:
        return Stage(name, BASE, [SetUser("root"), *steps] if self.base.user else steps, comment)

    def _toolchain(self, packages: Sequence[str]) -> list[Step]:
        """Returns the first steps of every stage that compiles."""
        steps: list[Step] = []
        if self.base.jetpack and self._mounts_cuda():
            steps.append(InstallJetPack(self.base.jetpack.l4t, self.cell.axes.cuda, packages))
        elif packages:
            steps.append(InstallDebs(packages))
        return steps + self._wheels("build")

    def _mounts_cuda(self) -> bool:
        return bool(self.base.jetpack and self.base.jetpack.mounts_cuda)

    def _debs(self, wanted: Sequence[str]) -> list[Step]:
        lacking = system_packages(wanted, self.base)
        return [InstallDebs(lacking)] if lacking else []

    def _users_env(self) -> list[Step]:
        return [SetEnv({name: value}) for name, value in self.matrix.env.items()]

    def _wheels(self, layer: Layer) -> list[Step]:
        return [InstallWheels(each) for each in self._wheel_sets(layer)]

    def _wheel_sets(self, layer: Layer) -> list[WheelSet]:
        every = wheel_sets(self.pins, self.cell, self.base, self.offline)
        return [each for each in every if each.layer == layer]

    def _tools_python(self) -> str:
        if self.offline:  # the same one for every cell, so that they share the CUDA layer
            return next(iter(self.base.pythons.values())).path
        with_pip = sources.python_with_pip(self.base)
        return with_pip.path if with_pip else "/run/tools/bin/python"
