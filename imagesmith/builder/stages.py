"""Turns a locked cell into a build plan. Pure."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from imagesmith.builder.application import code_steps, start_steps, user_steps
from imagesmith.builder.settings import (
    arch_env,
    description_of,
    image_env,
    image_labels,
    libraries_env,
)
from imagesmith.builder.steps import (
    BASE,
    BUILD_TOOLS,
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


def plan_build(cell: Cell, pins: Pins, matrix: Matrix, base: BaseImage, offline: bool) -> BuildPlan:
    stages = _Stages(cell, pins, matrix, base, offline)
    return BuildPlan(description_of(cell), base, offline, [*stages.helpers(), *stages.image()])


def sibling_stage(sibling: str, cell: Cell, pins: Pins, matrix: Matrix) -> Stage | None:
    """Makes the image from that of another arch. None if any step may depend on the arch."""
    own = cell.extras
    if (
        cell.compiles_cuda
        or cell.base
        or _scripts(cell, "warm")
        or own.application.run
        or own.dockerfile
    ):
        return None
    env = arch_env(cell) | dict(own.packages.env) | matrix.env
    return Stage(None, sibling, [SetEnv(env), SetLabels(image_labels(cell, pins, matrix.name))])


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
            steps.append(
                Copy(["scripts/", "steps/install-conda", "locks/micromamba.sha256"], "/opt/conda/")
            )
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
        for name, building, following in self._builds():
            if building:
                before = f"before-{name}"
                yield Stage(before, parent, steps)
                yield Stage(
                    name, before, building, "Only what this stage builds reaches the image."
                )
                parent, steps = before, [Copy(["/opt/built"], VENV, name)]
            steps = steps + following
        yield Stage(None, parent, steps)

    def _builds(self) -> Iterator[tuple[str, list[Step], list[Step]]]:
        """Yields each stage that builds from source, and the steps that follow what it has built.

        What changes least comes first, and the user's own code last.
        """
        cell, built = (
            self.cell,
            [each for each in self.pins.stack.packages if each.layer == "built"],
        )
        for_arch = [each for each in built if each.compiles == "cuda" and self._has_nvcc()]
        others = [each for each in built if each not in for_arch]
        building = self._compilers({each.compiles for each in others})
        yield "packages", building + self._from_source(others), []

        building = self._from_source(for_arch) + list(map(self._extension, cell.extras.extensions))
        locks = ["locks/built.txt"] if built else []
        if not all(extension.folder for extension in cell.extras.extensions):
            locks.append("locks/extension-*.txt")
        following: list[Step] = [Copy(locks, "/opt/locks/")] if locks else []
        yield (
            "extensions",
            building and self._compilers({"cuda"}) + building,
            following + self._settings(),
        )

        building = self._compilers(set(self.pins.folders.values()))
        own = local_packages(cell.extras.packages)
        building += [step for each in own for step in self._tools_of(each.name)]
        building += [
            BuildPackage(each.name, each.name, each.version or "0.0.0", None, {}) for each in own
        ]
        yield "project", building, self._application()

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
        comment = "Every Python and arch shares this stage. A lock's hash is for Podman's cache."
        return self._from_base(SHARED_STAGE, steps, comment)

    def _venv(self) -> list[Step]:
        steps: list[Step] = []
        if "python" in self.pins.conda:
            steps.append(Copy(["/out/"], "/", "python"))
        of_base = sources.base_python(self.cell, self.base, self.offline)
        python = of_base.path if of_base else "/opt/python/bin/python"
        first, *others = self._wheel_sets("framework") or [WheelSet("framework", None, ())]
        steps += [InstallWheels(first, new_venv=python), *map(InstallWheels, others)]
        return steps + self._wheels("source")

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
        if self.cell.needs_nvcc or any(recipe.needs_cuda_home for recipe, _ in self.cell.recipes):
            steps.append(LinkToolkit())
        steps += _scripts(self.cell, "prepare")
        apt = [*self.matrix.apt, *self.cell.extras.packages.apt, *self.cell.needs.apt]
        return (
            steps
            + self._debs([] if self.offline else list(dict.fromkeys(apt)))
            + self._wheels("extras")
        )

    def _has_nvcc(self) -> bool:
        return self.cell.compiles_cuda or bool(self.base.jetpack)

    def _compilers(self, kinds: Collection[Compiles | None]) -> list[Step]:
        """Returns the first steps of a stage that builds source of these kinds."""
        cell = self.cell
        if not {"c", "cuda"} & set(kinds):
            return self._users_env() if kinds else []
        debs = [] if cell.needs_compiler or self.offline else system_packages(["g++"], self.base)
        if not ("cuda" in kinds and self._has_nvcc()):
            return [*self._debs(debs), *self._users_env()]
        steps = self._toolchain(debs)
        if "nvcc" in self.pins.conda and not cell.needs_nvcc:
            steps.append(Copy(["/out/"], "/", "nvcc"))
        torch_archs = ";".join(map(dotted, cell.axes.image_archs))
        steps += [LinkToolkit(), SetEnv({"TORCH_CUDA_ARCH_LIST": torch_archs} | arch_env(cell))]
        return steps + self._users_env()

    def _from_source(self, packages: Sequence[Package]) -> list[Step]:
        steps: list[Step] = []
        for each in packages:
            source, env = each.file_names[0], self._switches(each.name)
            steps += self._tools_of(each.name)
            steps.append(BuildPackage(each.name, source, each.version, each.subdirectory, env))
        return steps

    def _tools_of(self, name: str) -> list[Step]:
        every = wheel_sets(self.pins, self.cell, self.base, self.offline)
        python, folder = f"{VENV}/bin/python", f"{BUILD_TOOLS}/{name}"
        return [InstallWheels(each, python, folder) for each in every if each.tools_of == name]

    def _extension(self, extension: Extension) -> Step:
        env = self._switches(extension.name) | dict(extension.env)
        return BuildExtension(replace(extension, env=tuple(env.items())))

    def _switches(self, package: str) -> dict[str, str]:
        """Returns the variables that make a library compile for the archs. The matrix's own win."""
        known = library_facts(package).source
        env = known.env_for(self.cell.axes.image_archs) if known else {}
        if (
            "CMAKE_ARGS" in env and "CMAKE_ARGS" in self.matrix.env
        ):  # of two flags, the later one holds
            return env | {"CMAKE_ARGS": f"{env['CMAKE_ARGS']} {self.matrix.env['CMAKE_ARGS']}"}
        return {name: value for name, value in env.items() if name not in self.matrix.env}

    def _settings(self) -> list[Step]:
        cell = self.cell
        steps: list[Step] = []
        if cell.extras.checks:
            steps.append(Copy(["checks"], CHECKS_FOLDER))
        path = [f"{VENV}/bin", "/usr/local/cuda/bin"] if cell.needs_nvcc else [f"{VENV}/bin"]
        env = image_env(cell, self.base) | libraries_env(cell, self.pins, self.base)
        libraries = (
            [MOUNTED_DRIVER] if self.base.lacks_mounted_driver and not self.base.jetpack else []
        )
        steps.append(SetEnv({"VIRTUAL_ENV": VENV} | env, path, libraries))
        steps += self._users_env() + _scripts(cell, "warm")
        if cell.extras.extensions and not self._mounts_cuda():
            modules = [r.plugin.module for r, _ in cell.recipes if r.imports_without_driver]
            steps.append(LoadExtensions(modules, [each.name for each in cell.extras.extensions]))
        return steps + user_steps(cell.extras.application)

    def _application(self) -> list[Step]:
        application = self.cell.extras.application
        user = application.user or self.base.user or None
        is_compiled = bool(set(self.pins.folders.values()) - {"python"})
        labels = image_labels(self.cell, self.pins, self.matrix.name)
        if self.base.digest and "@" not in self.base.name:
            labels[BASE_DIGEST_LABEL] = self.base.digest
        steps = [
            *code_steps(application, user, is_compiled),
            SetLabels(labels, with_base_name=True),
        ]
        return steps + start_steps(application, user)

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
        return [
            SetEnv({name: value})
            for name, value in (dict(self.cell.extras.packages.env) | self.matrix.env).items()
        ]

    def _wheels(self, layer: Layer) -> list[Step]:
        return [InstallWheels(each) for each in self._wheel_sets(layer)]

    def _wheel_sets(self, layer: Layer) -> list[WheelSet]:
        every = wheel_sets(self.pins, self.cell, self.base, self.offline)
        return [each for each in every if each.layer == layer and not each.tools_of]

    def _tools_python(self) -> str:
        if self.offline:  # the same one for every cell, so that they share the CUDA layer
            return next(iter(self.base.pythons.values())).path
        with_pip = sources.python_with_pip(self.base)
        return with_pip.path if with_pip else "/run/tools/bin/python"
