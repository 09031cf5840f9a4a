"""`bisect`."""

from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from imagesmith._util.text import some
from imagesmith.api._diff import diff
from imagesmith.frameworks.registry import aliases
from imagesmith.history.search import Outcome, Seen, Symptom, narrowed, next_release, symptom_of
from imagesmith.model import answers
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Progress
from imagesmith.model.versions import starts_with
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.options.cells import Cells
from imagesmith.options.groups import read
from imagesmith.options.testing import Testing
from imagesmith.workflows.releases import releases
from imagesmith.workflows.trials import Trials


@command
def bisect(
    name: str,
    *,
    good: Word,
    bad: Word,
    matrix: File | None = None,
    arch: Words = None,
    fleet: File | None = None,
    framework: Words = None,
    cuda: Words = None,
    cudnn: Words = None,
    python: Words = None,
    driver: Word | None = None,
    only: Words = None,
    base: str | None = None,
    combine: Words = None,
    platform: str | None = None,
    jetpack: Words = None,
    wheel: Files = None,
    from_source: bool = False,
    project: File | None = None,
    extra: Words = None,
    group: Words = None,
    dockerfile: File | None = None,
    wheelhouse: File | None = None,
    lock: File | None = None,
    strict: bool = False,
    waive: Words = None,
    checks: Files = None,
    timeout: int = Testing.timeout,
    force: bool = False,
    gpu_access: str = "auto",
    on: str | None = None,
    targets: File | None = None,
    entrypoint: str = "auto",
    deep: bool = False,
    workload: Words = None,
    exercise: str | None = None,
    env: Words = None,
    mount: Words = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Bisection:
    """Finds the first bad release of a framework, a package, `cuda` or `python`."""
    cells, testing, progress = (
        read(Cells, locals()),
        read(Testing, locals()),
        progress or Progress(),
    )
    name = canonicalize_name(arguments.word("name", name))
    trials = Trials(aliases().get(name, name), cells, testing, engine_name(engine), progress)
    known = releases(trials.selection, trials.name)
    first = _release("good", arguments.word("good", good), trials.name, known)
    last = _release("bad", arguments.word("bad", bad), trials.name, known)
    if first == last:
        raise InputError(f"--good and --bad are both {first}.", "Give two releases.")
    start, end = sorted(map(known.index, (first, last)))
    between = known[start : end + 1]
    return _Search(trials, between if between[0] == first else between[::-1], progress).run()


def _release(flag: str, given: str, name: str, known: list[str]) -> str:
    """Takes the very one, or else the newest that starts so."""
    try:
        version = Version(given)
    except InvalidVersion:
        raise InputError(
            f"--{flag}: '{given}' is not a version.", "Give one such as 2.9.1."
        ) from None
    same = [each for each in known if Version(each) == version]
    found = same or [each for each in known if starts_with(each, str(version))]
    if not found:
        newest = f"The newest are {some(reversed(known), 6)}." if known else "Check the name."
        raise InputError(f"--{flag}: {name} has no release {given}.", newest)
    return found[-1]


class _Search:
    def __init__(self, trials: Trials, releases: list[str], progress: Progress) -> None:
        """`releases` lead from the good one to the bad one."""
        self._trials, self._releases, self._progress = trials, releases, progress
        self._steps: dict[str, answers.BisectStep] = {}

    @property
    def _outcomes(self) -> dict[str, Outcome]:
        return {version: step.outcome for version, step in self._steps.items()}

    def run(self) -> answers.Bisection:
        good, bad = self._releases[0], self._releases[-1]
        result = self._trials.result_of(bad)
        symptom = symptom_of(_seen(result), self._trials.own_checks)
        if symptom is None:
            self._note(bad, "good" if result.verdict == "certified" else "skipped", result)
            return self._stopped(bad, "--bad", None)
        self._note(bad, "bad", result)
        if self._try(good, symptom) != "good":
            return self._stopped(good, "--good", symptom)
        while version := next_release(self._releases, self._outcomes):
            self._try(version, symptom)
        return self._found(symptom)

    def _try(self, version: str, symptom: Symptom) -> Outcome:
        result = self._trials.result_of(version)
        self._note(version, symptom.outcome_of(_seen(result)), result)
        return self._steps[version].outcome

    def _note(self, version: str, outcome: Outcome, result: answers.Result) -> None:
        self._steps[version] = answers.BisectStep(version=version, outcome=outcome, result=result)
        self._progress.notice(f"{self._trials.name} {version}: {outcome}")

    def _stopped(self, version: str, flag: str, symptom: Symptom | None) -> answers.Bisection:
        step, release = self._steps[version], f"{self._trials.name} {version}"
        if step.outcome == "skipped":
            message = f"{release}, which is {flag}, could not be tested."
            remedy = f"Fix the cause below, or give another {flag}."
            findings = (Finding("could-not-run", message, remedy), *step.result.findings[:1])
        else:
            message = f"{release} was given as {flag}, and is {step.outcome} here."
            remedy = f"Give another {flag}, or check that your workload or checks show the fault."
            findings = (Finding("nothing-to-bisect", message, remedy),)
            self._trials.finish()
        return self._answer(symptom, findings, 3 if step.outcome == "skipped" else 1)

    def _found(self, symptom: Symptom) -> answers.Bisection:
        good, *untested, bad = narrowed(self._releases, self._outcomes)
        old, new = (str(self._steps[each].result.image) for each in (good, bad))
        changes = diff(old, new, engine=self._trials.selection.engine.name, progress=self._progress)
        findings = []
        if untested:
            message = f"The first bad one may be earlier: {some(untested, 8)} could not be tested."
            findings.append(Finding("releases-skipped", message, "See why each was skipped."))
        else:
            self._trials.finish()
        return replace(
            self._answer(symptom, tuple(findings), 1 if untested else 0),
            first_bad=bad,
            last_good=good,
            untested=tuple(untested),
            diff=changes,
        )

    def _answer(
        self, symptom: Symptom | None, findings: tuple[Finding, ...], exit_code: int
    ) -> answers.Bisection:
        return answers.Bisection(
            name=self._trials.name,
            symptom=str(symptom) if symptom else None,
            steps=tuple(self._steps.values()),
            findings=findings,
            exit_code=exit_code,
        )


def _seen(result: answers.Result) -> Seen:
    statuses = {check.name: check.status for check in result.checks}
    return Seen(result.verdict, statuses, [finding.code for finding in result.findings])
