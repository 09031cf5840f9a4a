"""Makes the cell of a project with a conda environment: conda's packages first, and then pip's."""

from collections.abc import Callable
from dataclasses import replace

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.toolkits import driver_floor_of
from imagesmith.config.conda_request import CondaRequest, Spec, joined
from imagesmith.config.packages import Packages, name_in
from imagesmith.model.cell import Axes
from imagesmith.model.errors import HostError, ImagesmithError, InputError
from imagesmith.model.finding import Finding
from imagesmith.model.packages import PACKAGE_WAIVER
from imagesmith.model.versions import major, numbers, series
from imagesmith.plan.base_image import BasePython
from imagesmith.resolve.candidates.planner import Planner
from imagesmith.resolve.cell import Cell, Environment, Excluded
from imagesmith.resolve.conda import fit
from imagesmith.resolve.conda.activation import activated
from imagesmith.resolve.conda.contents import cuda_of, frameworks_of, has_nvcc
from imagesmith.resolve.conda.distributions import CondaDistributions
from imagesmith.resolve.conda.environments import Environments, digest_of_packages
from imagesmith.resolve.conda.question import Question
from imagesmith.resolve.lockfile import ProjectEnvironment, Refusal
from imagesmith.resolve.needs import Chosen, Needs
from imagesmith.resolve.session import Session
from imagesmith.resolve.wheel_code.judge import ImageSetting
from imagesmith.resolve.wheel_code.of_cell import drivers_by_arch

PlanPipPart = Callable[[Planner, Axes], Cell | Excluded]
_PYTHON = "/opt/venv/bin/python"


class CondaCells:
    """Plans the cells of one command whose files have a conda environment."""

    def __init__(self, session: Session) -> None:
        self._environments = Environments(session)
        self._planners: dict[tuple[str, str], Planner] = {}  # by the environment's key and base

    @property
    def new_refusals(self) -> dict[str, Refusal]:
        """Returns what this run has refused for its GPU code, by the key for the lock."""
        return self._environments.new_refusals

    def cell(self, planner: Planner, wanted: Axes, plan_pip_part: PlanPipPart) -> Cell | Excluded:
        """Returns the cell of one combination. If conda fails, the cell carries the error."""
        if is_tegra(wanted.arch):
            message = "A Jetson's image takes its CUDA from JetPack, and has no conda environment."
            return Excluded(wanted, (Finding("no-such-build", message, "List them under `pip`."),))
        request = joined(planner.extras.packages.conda)
        driver = planner.driver_in_effect(wanted, planner.named_driver(wanted))
        host_driver = planner.host_driver(wanted)
        question = Question(
            request, wanted, planner.base, driver, _setting(planner, wanted, request)
        )
        try:
            answer = self._environments.get(question, host_driver)
            key, locked = answer.key, answer.locked
            if locked is None:
                return Excluded(wanted, tuple(answer.reasons))
            blockers = fit.blockers(locked, wanted.image_archs, driver)
            if blockers:
                return Excluded(replace(wanted, cuda=cuda_of(locked)), tuple(blockers))
            pip_planner = self._pip_planner(planner, request, key, locked)
            cell = _plan_beside(locked, pip_planner, wanted, plan_pip_part)
            if isinstance(cell, Excluded):
                return cell
            locked = _with_distributions(locked, cell)
        except InputError:
            raise
        except ImagesmithError as error:
            warnings = (error.finding,) if isinstance(error, HostError) else ()
            return Cell(wanted, (), None, planner.extras, warnings, unresolved=error)

        archs = wanted.image_archs
        findings = fit.blockers(locked, archs, host_driver)
        findings += fit.warnings(locked, archs, driver or host_driver, bool(request.pixi))
        needs = answer.choice[1].needs if answer.choice else Needs()
        findings += needs.warnings
        environment = Environment(
            key,
            locked,
            request,
            self._environments.channels(request),
            stack=cell.stack,
            python=_python_of(locked),
            choice=answer.choice,
            chosen=_chosen(request, locked, needs.chosen),
        )
        cell = _with_environment(cell, environment, findings)
        checks = planner.extras.for_image(cell.axes.frameworks, False)[0].checks
        return replace(cell, extras=replace(cell.extras, checks=checks))

    def _pip_planner(
        self, planner: Planner, request: CondaRequest, key: str, locked: ProjectEnvironment
    ) -> Planner:
        """Returns a planner for which the environment's Python and packages are already there."""
        if (key, planner.base.name) in self._planners:
            return self._planners[key, planner.base.name]
        digest = digest_of_packages(locked)
        channels = self._environments.channels(request)
        installed = CondaDistributions(
            locked,
            channels,
            key,
            digest,
            may_be_replaced=not request.pixi,
            has_cuda=bool(cuda_of(locked)),
            has_nvcc=has_nvcc(locked),
            is_settled=bool(request.pixi and request.listed),
        )
        packages = planner.extras.packages + Packages(installed=installed)
        base = planner.base
        if python := _python_of(locked):
            packages = replace(packages, python=(f"=={series(python.version)}.*",))
            base = replace(base, pythons={series(python.version): python})
        if has_nvcc(locked):  # it comes with a GCC that it accepts
            base = replace(base, commands=base.commands | {"nvcc"}, gcc=None)
        in_conda = dict(_frameworks_in(locked))
        frameworks = {n: v for n, v in planner.matrix.frameworks.items() if n not in in_conda}
        matrix = planner.matrix.model_copy(update={"frameworks": frameworks})
        extensions = []
        for extension in planner.extras.extensions:
            is_for_conda = not in_conda.keys().isdisjoint(extension.frameworks)
            extensions.append(replace(extension, frameworks=()) if is_for_conda else extension)
        extras = replace(planner.extras, packages=packages, extensions=tuple(extensions))
        pip_planner = Planner(matrix, base, planner.offer.wheels, planner.host, extras)
        self._planners[key, planner.base.name] = pip_planner
        return pip_planner


def _setting(planner: Planner, wanted: Axes, request: CondaRequest) -> ImageSetting:
    """Returns what the scan must know of an image to judge its conda packages."""
    waivers = list(planner.matrix.waive)
    if not request.pixi:  # pip may replace these, and its wheels are judged on their own
        waivers += [PACKAGE_WAIVER + name_in(text) for text in planner.extras.packages.requirements]
    return ImageSetting(
        drivers=drivers_by_arch(wanted, planner, None),
        platform=str(planner.base.platform),
        python="",
        waivers=waivers,
        env=planner.matrix.env,
        is_conda=True,
    )


def _frameworks_in(locked: ProjectEnvironment) -> list[tuple[str, str]]:
    """Lists all of an environment's frameworks, be they built for the GPU or not."""
    return frameworks_of(locked, for_gpu=True) + frameworks_of(locked, for_gpu=False)


def _python_of(locked: ProjectEnvironment) -> BasePython | None:
    """Returns the environment's own Python, if it has one."""
    version = locked.versions.get("python")
    if not version:
        return None
    return BasePython(_PYTHON, ".".join(map(str, numbers(version)[:3])), True, False)


def _plan_beside(
    locked: ProjectEnvironment, planner: Planner, wanted: Axes, plan_pip_part: PlanPipPart
) -> Cell | Excluded:
    """Plans the pip part, which need not bring the frameworks that the environment has.

    An extension of conda's torch must be compiled with the CUDA of that torch. So that CUDA is
    tried first, unless the pip part has a framework of its own.
    """
    in_conda = dict(_frameworks_in(locked))
    releases = tuple(release for release in wanted.releases if release[0] not in in_conda)
    wanted = replace(wanted, releases=releases)
    stated = planner.stated.needs(wanted)
    pip_names_frameworks = isinstance(stated, Finding) or stated.releases
    has_torch = "torch" in dict(frameworks_of(locked, for_gpu=True))
    if has_torch and cuda_of(locked) and not pip_names_frameworks:
        cell = plan_pip_part(planner, replace(wanted, cuda=cuda_of(locked)))
        if isinstance(cell, Cell) and not (cell.builds or cell.unresolved):
            return cell
    return plan_pip_part(planner, wanted)


def _with_distributions(locked: ProjectEnvironment, cell: Cell) -> ProjectEnvironment:
    """Adds the names of the environment's distributions, if other packages may replace any."""
    packages = cell.extras.packages
    has_pip_part = cell.builds or cell.extras.extensions or not packages.is_empty
    if locked.distributions is not None or cell.unresolved or not has_pip_part:
        return locked
    assert packages.installed
    names = sorted({distribution.name for distribution in packages.installed.distributions})
    return locked.model_copy(update={"distributions": names})


def _chosen(
    request: CondaRequest, locked: ProjectEnvironment, passed_over: tuple[Chosen, ...]
) -> tuple[Chosen, ...]:
    """Lists the version of each package that the files name, and of each that was held back."""
    versions = locked.versions
    chosen = {}
    for spec in request.specs:
        if spec.name in versions:
            chosen[spec.name] = Chosen(spec.name, versions[spec.name])
    for name in (Spec(limit).name for limit in locked.limits or ()):
        if name in versions:
            why = "It may need a newer GPU or driver than the image is for."
            chosen[name] = Chosen(name, versions[name], why=why)
    chosen |= {package.name: package for package in passed_over}
    return tuple(chosen.values())


def _with_environment(cell: Cell, environment: Environment, findings: list[Finding]) -> Cell:
    """Returns the cell of the pip part, with the frameworks and the CUDA that conda brings."""
    locked, axes = environment.locked, cell.axes
    releases = dict(axes.releases)
    for name, version in frameworks_of(locked, for_gpu=True):
        releases.setdefault(name, version)
    conda_cuda = cuda_of(locked)
    if conda_cuda and not cell.builds and (has_nvcc(locked) or not cell.compiles_cuda):
        cudnn = locked.versions.get("cudnn")
        axes = replace(axes, cuda=conda_cuda, cudnn=str(major(cudnn)) if cudnn else None)
    by_rank = sorted(releases.items(), key=lambda release: release[0] != "torch")
    axes = replace(axes, releases=tuple(by_rank), has_conda=True)

    floors = [cell.driver_floor]
    if conda_cuda:
        floors.append(driver_floor_of(axes.frameworks, conda_cuda, axes.arch))
    if "torch" in cell.axes.frameworks:  # pip's torch has replaced conda's build for the CPU
        findings = [finding for finding in findings if finding.code != "cpu-only-build"]
    return replace(
        cell,
        axes=axes,
        extras=replace(cell.extras, application=activated(cell.extras.application)),
        driver_floor=max(filter(None, floors), key=numbers, default=None),
        warnings=(*findings, *cell.warnings),
        conda=environment,
    )
