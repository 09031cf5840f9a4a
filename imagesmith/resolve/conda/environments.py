"""Gets the conda environment of an image: from the lock where that is current, or by solving."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from imagesmith.config.conda_request import CondaRequest, Spec
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.errors import ImagesmithError, UnsatisfiableError
from imagesmith.model.versions import numbers, series
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.asked import digest_of
from imagesmith.resolve.conda import fit
from imagesmith.resolve.conda.channels import Channels
from imagesmith.resolve.conda.contents import TOOLKIT_PACKAGES, lock_entry
from imagesmith.resolve.conda.wheelhouse import lock_in
from imagesmith.resolve.lockfile import ProjectEnvironment
from imagesmith.resolve.session import Session

if TYPE_CHECKING:  # slow to import, and a current lock needs no solver
    from imagesmith.resolve.conda.solver import Solver

Keyed = tuple[str, ProjectEnvironment]  # an environment, and its key in the lock


@dataclass(frozen=True)
class Question:
    """An environment, and the image that it is wanted for."""

    request: CondaRequest
    wanted: Axes
    base: BaseImage
    driver: str | None

    @property
    def cuda(self) -> str:
        """Returns the `__cuda` to solve with. A pixi project has only the CUDA that it declares."""
        cuda = fit.newest_cuda(self.wanted.image_archs, self.driver)
        if self.request.pixi:
            return min(cuda, self.request.pixi.cuda, key=numbers)
        return cuda

    @property
    def glibc(self) -> str:
        """Returns the `__glibc` to solve with."""
        if self.request.pixi and not self.request.listed:
            return min(self.base.glibc, self.request.pixi.glibc, key=numbers)
        return self.base.glibc

    @property
    def key(self) -> str:
        """Returns the key in the lock, which images share if they ask conda for the same."""
        key = self.wanted.stack or "any"
        if self.request.listed:
            return key
        # Only the oldest GPUs narrow the choice by more than their CUDA.
        oldest = min(self.wanted.image_archs)
        if fit.newest_cuda([oldest], None) != fit.newest_cuda([], None):
            key += f"-sm{oldest}"
        return f"{key}@cuda{self.cuda}" if self.cuda else key

    @property
    def asked(self) -> str:
        """Hashes what the files and the matrix ask for. A lock is current while this holds."""
        return digest_of([self.request, self.matrix_limits, self.base.platform.conda])

    @property
    def matrix_limits(self) -> list[str]:
        """Returns constraints for the versions that the matrix gives."""
        wanted = self.wanted
        versions = {"python": wanted.python, "cudnn": wanted.cudnn or ""}
        if numbers(wanted.cuda):
            versions |= dict.fromkeys(TOOLKIT_PACKAGES, series(wanted.cuda))
        for framework, version in wanted.releases:
            recipe = recipes()[framework]
            versions |= dict.fromkeys([recipe.package, *recipe.aliases], version)
        return [f"{name} {version}.*" for name, version in versions.items() if numbers(version)]

    def is_answered_by(self, environment: ProjectEnvironment) -> bool:
        """Returns True if an environment was made from the same files, and runs on the base."""
        runs_on_base = numbers(environment.glibc) <= numbers(self.base.glibc)
        return environment.asked == self.asked and runs_on_base


@dataclass
class Environments:
    """Finds and solves environments, and remembers the answers of this run."""

    session: Session
    _solved: dict[tuple[str, str], ProjectEnvironment | ImagesmithError] = field(
        default_factory=dict
    )

    def get(self, question: Question, host_driver: str | None) -> Keyed:
        """Returns the environment for a question, and prefers one that `host_driver` runs."""
        if not host_driver:
            return self._locked(question) or self._new(question)
        for_host = replace(question, driver=host_driver)
        anywhere = self._locked(question)
        if anywhere and not fit.blockers(anywhere[1], question.wanted.image_archs, host_driver):
            return anywhere
        with suppress(UnsatisfiableError):
            return self._locked(for_host) or self._new(for_host)
        return anywhere or self._new(question)

    def channels(self, request: CondaRequest) -> Channels:
        """Returns where the packages of an environment come from."""
        return Channels(request.all_channels, self.session.network, self.session.wheelhouse)

    def solver(self, question: Question) -> "Solver":
        """Returns a solver for the question's system."""
        from imagesmith.resolve.conda.solver import Solver

        request, platform = question.request, question.base.platform
        return Solver(request, self.channels(request), platform, question.glibc, question.cuda)

    def _locked(self, question: Question) -> Keyed | None:
        """Returns the lock's environment for a question, if that is current."""
        environment = self.session.lock.get(lambda lock: lock.environments, question.key)
        if environment and question.is_answered_by(environment):
            return question.key, environment
        return None

    def _new(self, question: Question) -> Keyed:
        """Solves an environment once in a run. Offline, the wheelhouse's environment is taken."""
        session, key = self.session, question.key
        if session.lock.frozen:
            raise session.lock.outdated(f"{question.request.source} ({key})")
        if session.wheelhouse:
            return key, _best_of(question, lock_in(session.wheelhouse).environments.values())
        task = (key, question.base.name)
        if task not in self._solved:
            name = question.request.source
            if question.cuda:
                name += f" (CUDA up to {question.cuda})"
            session.progress.stage(name, "resolving")
            try:
                self._solved[task] = self._solve(question)
                session.progress.done(name, "resolved")
            except ImagesmithError as error:
                self._solved[task] = error
                session.progress.done(name, "error")
        answer = self._solved[task]
        if isinstance(answer, ImagesmithError):
            raise answer
        return key, answer

    def _solve(self, question: Question) -> ProjectEnvironment:
        """Solves an environment as conda would, keeping the versions of an outdated lock."""
        request, solver = question.request, self.solver(question)
        if request.listed:
            environment = lock_entry(question.asked, solver.complete(request.listed))
            _require_fit(question, environment)
            return environment

        specs = list(request.specs)
        if numbers(question.wanted.python):
            specs.append(Spec("python"))
        outdated = self.session.lock.get(lambda lock: lock.environments, question.key)
        earlier = [package.name for package in outdated.packages] if outdated else []
        environment = lock_entry(
            question.asked, solver.solve(specs, question.matrix_limits, earlier)
        )
        for limit in fit.better_limits(environment, question.wanted.image_archs, question.cuda):
            with suppress(UnsatisfiableError):
                environment = _with_limit(question, solver, specs, environment, limit)
        return environment


def _with_limit(
    question: Question,
    solver: "Solver",
    specs: Sequence[Spec],
    environment: ProjectEnvironment,
    limit: str,
) -> ProjectEnvironment:
    """Solves again under one more limit, unless a named package would lose its GPU build by it.

    The named packages keep their versions, apart from those that are numbered like the toolkit.
    """
    named = {spec.name for spec in specs}
    limits = [*(environment.limits or ()), limit]
    constraints = question.matrix_limits + limits
    for name, version in environment.versions.items():
        is_of_toolkit = name.startswith(("cuda", "libcu", "libnv")) or name == Spec(limit).name
        if name in named and not is_of_toolkit:
            constraints.append(f"{name} =={version}")
    solved = solver.solve(specs, constraints)
    limited = lock_entry(question.asked, solved).model_copy(update={"limits": limits})
    if named.intersection(environment.for_gpu) <= set(limited.for_gpu):
        return limited
    return environment


def _require_fit(question: Question, environment: ProjectEnvironment) -> None:
    """Raises an error if the packages of an exact list suit neither the base nor the matrix."""
    source, base = question.request.source, question.base
    if not question.is_answered_by(environment):
        message = f"{source} needs glibc {environment.glibc}, and {base.name} has {base.glibc}."
        raise UnsatisfiableError(message, "Use a newer base.", "unresolvable")
    for name, wanted in map(str.split, question.matrix_limits):
        version = environment.versions.get(name)
        if version and not f"{version}.".startswith(wanted.removesuffix("*")):
            message = f"{source} has {name} {version}, and the matrix asks for {wanted}."
            raise UnsatisfiableError(message, "Leave that out of the matrix.", "pin-conflict")


def _best_of(question: Question, stored: Iterable[ProjectEnvironment]) -> ProjectEnvironment:
    """Returns the environment of a wheelhouse that suits the question best."""
    current = list(filter(question.is_answered_by, stored))
    if not current:
        raise UnsatisfiableError(
            f"The wheelhouse has no conda packages for this {question.request.source} and base.",
            "Fill it with `imagesmith wheelhouse`, with the same files and flags.",
        )
    archs, driver = question.wanted.image_archs, question.driver

    def faults(environment: ProjectEnvironment) -> tuple[int, int]:
        warnings = fit.warnings(environment, archs, driver, is_pixi=False)
        return len(fit.blockers(environment, archs, driver)), len(warnings)

    return min(current, key=faults)
