"""Gets the conda environment of an image: from the lock where that is current, or by solving."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from imagesmith import __version__
from imagesmith.config.conda_request import CondaRequest, Spec
from imagesmith.model.errors import ImagesmithError, UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.model.versions import numbers
from imagesmith.resolve.asked import digest_of
from imagesmith.resolve.conda import fit
from imagesmith.resolve.conda.channels import Channels
from imagesmith.resolve.conda.contents import lock_entry
from imagesmith.resolve.conda.question import Question
from imagesmith.resolve.conda.wheelhouse import lock_in
from imagesmith.resolve.lockfile import Choice, ProjectEnvironment, Refusal
from imagesmith.resolve.session import Session
from imagesmith.scan.cache import rules_hash

if TYPE_CHECKING:  # slow to import, and a current lock needs no solver
    from imagesmith.resolve.conda.solver import Solver


@dataclass(frozen=True)
class Answer:
    """The environment for a question, or why its GPU code allows none."""

    key: str  # of the environment in the lock
    locked: ProjectEnvironment | None
    choice: tuple[str, Choice] | None = None  # with its key; None if the code was not judged
    reasons: Sequence[Finding] = ()


@dataclass
class Environments:
    """Finds and solves environments, and remembers the answers of this run."""

    session: Session
    _solved: dict[tuple[str, str], ProjectEnvironment | ImagesmithError] = field(
        default_factory=dict
    )
    _judged: dict[tuple[str, str], Answer] = field(default_factory=dict)
    new_refusals: dict[str, Refusal] = field(default_factory=dict)  # by their keys for the lock

    def get(self, question: Question, host_driver: str | None) -> Answer:
        """Returns the environment for a question, and prefers one that `host_driver` runs."""
        anywhere = self._locked(question)
        if not host_driver:
            return anywhere or self._new(question)
        archs = question.wanted.image_archs
        if anywhere and not (anywhere.locked and fit.blockers(anywhere.locked, archs, host_driver)):
            return anywhere
        for_host = replace(question, driver=host_driver)
        with suppress(UnsatisfiableError):
            answer = self._locked(for_host) or self._new(for_host)
            if answer.locked:
                return answer
        return anywhere or self._new(question)

    def channels(self, request: CondaRequest) -> Channels:
        """Returns where the packages of an environment come from."""
        return Channels(request.all_channels, self.session.network, self.session.wheelhouse)

    def solver(self, question: Question) -> "Solver":
        """Returns a solver for the question's system."""
        from imagesmith.resolve.conda.solver import Solver

        request, platform = question.request, question.base.platform
        return Solver(request, self.channels(request), platform, question.glibc, question.cuda)

    def _locked(self, question: Question) -> Answer | None:
        """Returns the lock's answer to a question, if that is current."""
        lock, key = self.session.lock, question.choice_key
        choice = lock.get(lambda held: held.choices, key)
        if choice:
            of_environment = question.key_with(choice.needs)
            environment = self._stored(question, of_environment)
            if environment and digest_of_packages(environment) == choice.asked:
                return Answer(of_environment, environment, (key, choice))
        refusal = lock.get(lambda held: held.refusals, key)
        if refusal and self._still_holds(refusal, question):
            return Answer(question.key, None, reasons=refusal.reasons)
        environment = self._stored(question, question.key)
        return Answer(question.key, environment) if environment and lock.frozen else None

    def _still_holds(self, refusal: Refusal, question: Question) -> bool:
        """Returns True if a locked refusal counts. Only a frozen lock outlasts new rules."""
        if refusal.asked != question.asked or not self.session.refuses_unfit_code:
            return False
        return self.session.lock.frozen or refusal.rules == _rules_digest(question)

    def _stored(self, question: Question, key: str) -> ProjectEnvironment | None:
        """Returns the lock's environment with this key, if it was made for the same request."""
        environment = self.session.lock.get(lambda lock: lock.environments, key)
        return environment if environment and question.is_answered_by(environment) else None

    def _new(self, question: Question) -> Answer:
        """Solves an environment, and has the scan judge it for the image's GPUs."""
        if self.session.lock.frozen:
            raise self.session.lock.outdated(f"{question.request.source} ({question.key})")
        environment = self._stored(question, question.key) or self._by_metadata(question)
        task = (question.choice_key, question.base.name)
        if task not in self._judged:
            self._judged[task] = self._by_gpu_code(question, environment)
        return self._judged[task]

    def _by_gpu_code(self, question: Question, first: ProjectEnvironment) -> Answer:
        """Returns the answer with the newest releases that run natively, or else a refusal."""
        from imagesmith.resolve.conda.gpu_code import CodeSearch  # slow to import

        session, key = self.session, question.choice_key
        solver = self.solver(question)
        outdated = session.lock.get(lambda lock: lock.choices, key)
        earlier = self._earlier_files(question.key_with(outdated.needs)) if outdated else []
        solve = partial(_solved, question, solver, earlier or [p.name for p in first.packages])
        search = CodeSearch(session, question, solver, solve)
        if session.wheelhouse:
            fitted = search.best_of(first, lock_in(session.wheelhouse).environments.values())
        else:
            fitted = search.starting_from(first)
        if fitted is None:  # the cell says what is wrong with that CUDA
            return Answer(question.key, first)
        if fitted.reasons:
            self.new_refusals[key] = Refusal(
                asked=question.asked,
                rules=_rules_digest(question),
                releases=(),
                cuda="",
                python="",
                reasons=fitted.reasons,
            )
            return Answer(question.key, None, reasons=fitted.reasons)
        choice = Choice(asked=digest_of_packages(fitted.environment), needs=fitted.needs)
        return Answer(question.key_with(fitted.needs), fitted.environment, (key, choice))

    def _earlier_files(self, key: str) -> list[str]:
        """Names the files of the lock's environment with this key, whether it is current or not."""
        outdated = self.session.lock.get(lambda lock: lock.environments, key)
        return [package.name for package in outdated.packages] if outdated else []

    def _by_metadata(self, question: Question) -> ProjectEnvironment:
        """Solves an environment once in a run. Offline, the wheelhouse's environment is taken."""
        session, key = self.session, question.key
        if session.wheelhouse:
            return _best_of(question, lock_in(session.wheelhouse).environments.values())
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
        return answer

    def _solve(self, question: Question) -> ProjectEnvironment:
        """Solves an environment as conda would, keeping the versions of an outdated lock."""
        request, solver = question.request, self.solver(question)
        if request.listed:
            environment = lock_entry(question.asked, solver.complete(request.listed))
            _require_fit(question, environment)
            return environment

        return _solved(question, solver, self._earlier_files(question.key), ())


def digest_of_packages(environment: ProjectEnvironment) -> str:
    """Hashes the files of an environment."""
    return digest_of([package.sha256 for package in environment.packages])


def _rules_digest(question: Question) -> str:
    """Hashes what a refusal depends on, apart from the user's packages and the channels."""
    of_scan = rules_hash("imagesmith.resolve.conda.gpu_code")
    return digest_of([__version__, question.base.glibc, sorted(question.setting.waivers), of_scan])


def _solved(
    question: Question, solver: "Solver", earlier: Sequence[str], limits: Sequence[str]
) -> ProjectEnvironment:
    """Solves under `limits`, and under those that the tables give for the GPUs and the driver."""
    specs = list(question.request.specs)
    if numbers(question.wanted.python):
        specs.append(Spec("python"))
    constraints = [*question.matrix_limits, *limits]
    environment = lock_entry(question.asked, solver.solve(specs, constraints, earlier))
    for limit in fit.better_limits(environment, question.wanted.image_archs, question.cuda):
        with suppress(UnsatisfiableError):
            environment = _with_limit(solver, specs, constraints, environment, limit)
    return environment


def _with_limit(
    solver: "Solver",
    specs: Sequence[Spec],
    constraints: Sequence[str],
    environment: ProjectEnvironment,
    limit: str,
) -> ProjectEnvironment:
    """Solves again under one more limit, unless a named package would lose its GPU build by it.

    The named packages keep their versions, apart from those that are numbered like the toolkit.
    """
    named = {spec.name for spec in specs}
    limits = [*(environment.limits or ()), limit]
    constraints = [*constraints, *limits]
    for name, version in environment.versions.items():
        is_of_toolkit = name.startswith(("cuda", "libcu", "libnv")) or name == Spec(limit).name
        if name in named and not is_of_toolkit:
            constraints.append(f"{name} =={version}")
    solved = solver.solve(specs, constraints)
    limited = lock_entry(environment.asked, solved).model_copy(update={"limits": limits})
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
