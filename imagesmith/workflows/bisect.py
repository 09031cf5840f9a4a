"""The steps of `bisect`."""

from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from imagesmith._util.text import some
from imagesmith.frameworks.registry import aliases
from imagesmith.history.search import (
    Observation,
    Outcome,
    Symptom,
    next_release,
    remaining_range,
    symptom_of,
)
from imagesmith.model.answers import upgrading as answers
from imagesmith.model.answers.testing import Result
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Progress
from imagesmith.model.versions import starts_with
from imagesmith.options.cells import Cells
from imagesmith.options.testing import Testing
from imagesmith.workflows.diff import diff
from imagesmith.workflows.releases import releases
from imagesmith.workflows.trials import Trials


def bisect(
    *,
    name: str,
    good: str,
    bad: str,
    cells: Cells,
    testing: Testing,
    engine_name: str,
    progress: Progress,
) -> answers.Bisection:
    """Builds and tests releases of `name` between `good` and `bad`, to find the first bad one."""
    name = canonicalize_name(name)
    name = aliases().get(name, name)
    trials = Trials(name, cells, testing, engine_name, progress)
    all_releases = releases(trials.selection, name)
    good = _find_release("good", good, name, all_releases)
    bad = _find_release("bad", bad, name, all_releases)
    if good == bad:
        raise InputError(f"--good and --bad are both {good}.", "Give two releases.")
    if all_releases.index(good) > all_releases.index(bad):
        all_releases = all_releases[::-1]
    good_to_bad = all_releases[all_releases.index(good) : all_releases.index(bad) + 1]
    return _Search(trials, good_to_bad, progress).run()


def _find_release(flag: str, text: str, name: str, all_releases: list[str]) -> str:
    """Returns the release that equals the flag's version, else the newest that starts with it."""
    try:
        version = Version(text)
    except InvalidVersion:
        message = f"--{flag}: '{text}' is not a version."
        raise InputError(message, "Give one such as 2.9.1.") from None
    matches = [release for release in all_releases if Version(release) == version]
    if not matches:
        matches = [release for release in all_releases if starts_with(release, str(version))]
    if matches:
        return matches[-1]
    remedy = "Check the name."
    if all_releases:
        remedy = f"The newest are {some(reversed(all_releases), 6)}."
    raise InputError(f"--{flag}: {name} has no release {text}.", remedy)


class _Search:
    """One bisection, with the releases that it has tried so far."""

    def __init__(self, trials: Trials, good_to_bad: list[str], progress: Progress) -> None:
        """Sets up a search. `good_to_bad` starts with the good release, and ends with the bad."""
        self._trials = trials
        self._releases = good_to_bad
        self._progress = progress
        self._steps: dict[str, answers.BisectStep] = {}

    def run(self) -> answers.Bisection:
        """Confirms the bad and the good release, then halves the range until nothing is untried."""
        good, bad = self._releases[0], self._releases[-1]
        result = self._trials.result_of(bad)
        symptom = symptom_of(_observation_of(result), self._trials.own_checks)
        if symptom is None:
            self._record_step(bad, "good" if result.verdict == "certified" else "skipped", result)
            return self._give_up(bad, "--bad", None)
        self._record_step(bad, "bad", result)
        if self._try_release(good, symptom) != "good":
            return self._give_up(good, "--good", symptom)
        while version := next_release(self._releases, self._outcomes()):
            self._try_release(version, symptom)
        return self._conclude(symptom)

    def _outcomes(self) -> dict[str, Outcome]:
        """Returns `good`, `bad` or `skipped` for each release that was tried, by version."""
        return {version: step.outcome for version, step in self._steps.items()}

    def _try_release(self, version: str, symptom: Symptom) -> Outcome:
        """Builds and tests one release, records the step, and returns its outcome."""
        result = self._trials.result_of(version)
        outcome = symptom.outcome_of(_observation_of(result))
        self._record_step(version, outcome, result)
        return outcome

    def _record_step(self, version: str, outcome: Outcome, result: Result) -> None:
        """Remembers a release's outcome and result, and tells the user the outcome."""
        self._steps[version] = answers.BisectStep(version=version, outcome=outcome, result=result)
        self._progress.notice(f"{self._trials.name} {version}: {outcome}")

    def _give_up(self, version: str, flag: str, symptom: Symptom | None) -> answers.Bisection:
        """Returns the answer for a --good or --bad release that is untestable, or not as stated."""
        step = self._steps[version]
        release = f"{self._trials.name} {version}"
        if step.outcome == "skipped":
            message = f"{release}, which is {flag}, could not be tested."
            remedy = f"Fix the cause below, or give another {flag}."
            findings = [Finding("could-not-run", message, remedy), *step.result.findings[:1]]
            return self._make_answer(symptom, findings, exit_code=3)
        self._trials.finish()
        message = f"{release} was given as {flag}, and is {step.outcome} here."
        remedy = f"Give another {flag}, or check that your workload or checks show the fault."
        findings = [Finding("nothing-to-bisect", message, remedy)]
        return self._make_answer(symptom, findings, exit_code=1)

    def _conclude(self, symptom: Symptom) -> answers.Bisection:
        """Returns the answer with the first bad release, and its diff against the last good one."""
        good, *untested, bad = remaining_range(self._releases, self._outcomes())
        good_image = str(self._steps[good].result.image)
        bad_image = str(self._steps[bad].result.image)
        changes = diff(good_image, bad_image, self._trials.selection.engine.name, self._progress)
        if untested:
            message = f"The first bad one may be earlier: {some(untested, 8)} could not be tested."
            finding = Finding("releases-skipped", message, "See why each was skipped.")
            answer = self._make_answer(symptom, [finding], exit_code=1)
        else:
            self._trials.finish()
            answer = self._make_answer(symptom, [], exit_code=0)
        return replace(
            answer, first_bad=bad, last_good=good, untested=tuple(untested), diff=changes
        )

    def _make_answer(
        self, symptom: Symptom | None, findings: list[Finding], exit_code: int
    ) -> answers.Bisection:
        """Returns an answer with the steps so far, which names no first bad release."""
        return answers.Bisection(
            name=self._trials.name,
            symptom=str(symptom) if symptom else None,
            steps=tuple(self._steps.values()),
            findings=tuple(findings),
            exit_code=exit_code,
        )


def _observation_of(result: Result) -> Observation:
    """Reduces a result to its verdict, the status of each check, and the codes of its findings."""
    statuses = {check.name: check.status for check in result.checks}
    codes = [finding.code for finding in result.findings]
    return Observation(result.verdict, statuses, codes)
