"""Puts the facts and the symptoms of a log together, and ranks the causes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from imagesmith.diagnose.explain.arch_rules import causes_from_facts
from imagesmith.diagnose.explain.cause import SUREST_FIRST, Cause, Confidence, at_most
from imagesmith.diagnose.explain.fact_check import checked, has_working_gpu
from imagesmith.diagnose.explain.library_rules import hidden_by_system_cuda
from imagesmith.diagnose.explain.log_ends import LogEnds
from imagesmith.diagnose.explain.log_file import Piece, piece_of
from imagesmith.diagnose.explain.matching import Quote, find
from imagesmith.diagnose.explain.published_code import WheelLookup, causes_in_wheels
from imagesmith.diagnose.explain.rules import RULES, check_driver, known_bugs
from imagesmith.diagnose.explain.setup import Setup, fact_patterns, read_setup
from imagesmith.diagnose.explain.symptoms import Case, Symptom, read_symptoms, symptom_patterns
from imagesmith.diagnose.explain.wording import guessed_symptoms
from imagesmith.model.finding import Finding

_MOST_QUOTES = 5  # for one cause
_MOST_GUESSES = 3
# NCCL marks its errors with WARN.
_WARNING = re.compile(
    r"Warning:|(?<!NCCL )\bWARN(ING)?\b|\bwarning:|\[warning\]|(^|\d: )[WI] \w+/|^[WI]\d{4} "
)
_FALLS_BACK = re.compile(r"fall(ing|s)?.?back to (the )?cpu|(using|running on) cpu", re.IGNORECASE)
# For each code of a scan: the code that `explain` gives it, and the other codes that it explains.
_SCAN_CODES = {
    "arch-not-built": ("arch-not-built", ("arch-dropped", "toolkit-too-old")),
    "ptx-jit": ("ptx-jit", ()),
    "driver-too-old": ("driver-too-old", ()),
    "cpu-only-build": ("cpu-only-build", ()),
    "library-missing": ("library-missing", ()),
    "library-mismatch": ("library-mismatch", ("library-missing",)),
    "abi-mismatch": ("library-mismatch", ()),
}
# Programs often print these as warnings, and go on.
_OFTEN_HARMLESS = ("library-missing", "library-mismatch", "gpu-not-visible", "not-environment")


class ScannedImage(Protocol):
    """What a scan of the failed program's image can tell the diagnosis."""

    def setup(self, framework: str | None) -> Setup:
        """Returns the versions in the image. `framework` is the one that the log names, if any."""

    def faults(self, setup: Setup) -> Sequence[Finding]:
        """Returns the faults that the scan finds in the image, for the GPUs of `setup`."""


@dataclass(frozen=True)
class Diagnosis:
    """The answer of `explain` for one log."""

    setup: Setup
    causes: tuple[Cause, ...]  # the likeliest first; empty if no cause was found
    collect: tuple[str, ...]  # what the user could add to get a surer answer

    @property
    def errors(self) -> list[Cause]:
        """Returns the causes that an error in the log shows, and that are likely or certain."""
        return [cause for cause in self.causes if _is_shown_by_error(cause)]


def diagnose(
    pieces: Iterable[Piece],
    stated: Setup | None = None,
    image: ScannedImage | None = None,
    wheels: WheelLookup | None = None,
) -> Diagnosis:
    """Reads a log, and returns its setup and the possible causes of its error, likeliest first.

    A fact in `stated` wins over the scan of the program's `image`, and the scan wins over the log.
    Without an image, `wheels` is asked about the packages of an error that names no cause.
    """
    patterns = list(dict.fromkeys(fact_patterns() + symptom_patterns()))
    ends = LogEnds()
    sightings = find(patterns, ends.keep_from(pieces))
    stated = stated or Setup()
    if image:
        framework = read_setup(sightings, stated).framework
        stated = replace(image.setup(framework), **stated.known())
    last_symptoms = read_symptoms(find(patterns, [ends.ending]))
    at_the_end = frozenset(symptom.name for symptom in last_symptoms)
    case = Case(read_setup(sightings, stated), read_symptoms(sightings), at_the_end)

    causes = _demote_consequences(list(_causes_in_log(case)))
    if not any(_is_shown_by_error(cause) for cause in causes):
        causes = _with_guesses(causes, case, ends)
    if image:
        causes = _weigh_scan(image.faults(case.setup), causes, case)
    elif wheels and not any(_is_settled(cause) for cause in causes):
        causes = [*causes_in_wheels(case, ends, wheels), *causes]
    causes.sort(key=_rank)
    causes = [_with_quotes_of_facts(cause, case.setup) for cause in causes]
    causes = _merge_by_code(causes)
    if causes and causes[0].confidence == "certain":
        return Diagnosis(case.setup, tuple(causes), ())
    return Diagnosis(case.setup, tuple(causes), tuple(_what_to_collect(case)))


def diagnose_text(text: str, stated: Setup | None = None) -> Diagnosis:
    """Returns the diagnosis of a log that is given as a string."""
    return diagnose([piece_of(text)], stated)


def _causes_in_log(case: Case) -> Iterator[Cause]:
    """Yields every cause that the log's symptoms or its setup suggest, before any ranking."""
    yield from known_bugs(case)
    yield from hidden_by_system_cuda(case)
    for symptom in case.symptoms:
        for claim in _causes_of_symptom(symptom, case):
            for cause in checked(claim, symptom, case):
                yield _with_evidence(cause, symptom, case)
    yield from _causes_in_setup(case)


def _with_guesses(causes: list[Cause], case: Case, ends: LogEnds) -> list[Cause]:
    """Adds guesses from the wording of unknown lines. They come before any cause of last resort."""
    known_lines = {
        s.quote.line for s in case.symptoms if s.is_known_message or s.row.get("is_vague")
    }
    unknown_lines = [line for line in ends.last_lines() if line.line not in known_lines]
    guesses = []
    for symptom in guessed_symptoms(unknown_lines):
        for cause in checked(symptom.default_cause(), symptom, case):
            guesses.append(replace(at_most(cause, "possible"), evidence=(symptom.quote,)))
    last_resorts = [cause for cause in causes if cause.is_last_resort]
    others = [cause for cause in causes if not cause.is_last_resort]
    return others + guesses[:_MOST_GUESSES] + last_resorts


def _causes_of_symptom(symptom: Symptom, case: Case) -> Iterable[Cause]:
    """Returns what the symptom's rule concludes, or else the cause that its row states, if any."""
    if "rule" in symptom.row:
        rule = RULES[symptom.row["rule"]]
        return rule(symptom, case)
    if "code" in symptom.row:
        return [symptom.default_cause()]
    return []


def _with_evidence(cause: Cause, symptom: Symptom, case: Case) -> Cause:
    """Returns the cause with the symptom's quote, and less sure where that evidence is weak.

    A warning, a bare error number, and a line after which the program went on are weak evidence.
    """
    is_fallback = symptom.row.get("fallback") or _FALLS_BACK.search(symptom.quote.text)
    evidence = (symptom.quote, *cause.evidence)
    cause = replace(
        cause,
        evidence=evidence,
        is_fallback=bool(is_fallback),
        is_last_resort=symptom.is_last_resort,
    )
    is_often_harmless = cause.finding.code in _OFTEN_HARMLESS or symptom.is_general
    may_be_harmless = is_often_harmless and _is_warning(symptom, case)
    if symptom.row.get("warning") or may_be_harmless:
        cause = replace(cause, from_error=False)
        if case.shows("traceback"):  # the program went on, and something else may have stopped it
            cause = at_most(cause, "possible")
    if symptom.by_number or symptom.is_general or may_be_harmless:
        cause = at_most(cause, "likely")
    if _ended_in_another_error(symptom, case):
        cause = at_most(cause, "possible" if symptom.is_general else "likely")
    return cause


def _ended_in_another_error(symptom: Symptom, case: Case) -> bool:
    """Returns True if the program went on after the symptom, and a later error stopped it."""
    if symptom.name in case.at_the_end or "fatal" in symptom.quote.text.lower():
        return False
    return "any-error" in case.at_the_end


def _is_settled(cause: Cause) -> bool:
    """Returns True if an error in the log shows the cause for certain."""
    return cause.from_error and cause.confidence == "certain"


def _causes_in_setup(case: Case) -> Iterator[Cause]:
    """Yields the faults of the setup itself. Beside an unrelated error, each is only possible."""
    causes = []
    if case.setup.cuda and not has_working_gpu(case):
        old_driver = check_driver(case.setup)
        if old_driver:
            causes.append(Cause(old_driver, "likely", ("driver", "driver_cuda", "cuda")))
    causes += causes_from_facts(case)

    has_other_error = case.shows("any-error") and not case.vague_error
    for cause in causes:
        if has_other_error:
            cause = at_most(cause, "possible")
        yield replace(cause, from_error=False)


def _is_shown_by_error(cause: Cause) -> bool:
    """Returns True if an error in the log shows the cause, and the cause is likely or certain."""
    return cause.from_error and cause.confidence != "possible"


def _demote_consequences(causes: list[Cause]) -> list[Cause]:
    """Lowers a cause such as "falling back to cpu" to "possible" if an error came before it."""
    error_lines = []
    for cause in causes:
        if cause.evidence and _is_shown_by_error(cause) and not cause.is_fallback:
            error_lines.append(cause.evidence[0].line)
    if not error_lines:
        return causes
    first_error_line = min(error_lines)
    weighed = []
    for cause in causes:
        if cause.is_fallback and first_error_line <= cause.evidence[0].line:
            cause = at_most(cause, "possible")
        weighed.append(cause)
    return weighed


def _weigh_scan(faults: Sequence[Finding], log_causes: list[Cause], case: Case) -> list[Cause]:
    """Returns a cause for each fault that the image's scan found, followed by the log's causes.

    If the scan found no fault, a cause in the log that blames missing code is put in doubt.
    """
    if not faults and case.setup.arch:
        return [_doubt_missing_code(cause, case.setup.arch) for cause in log_causes]
    scan_causes = []
    for fault in faults:
        if fault.code in _SCAN_CODES:
            scan_causes.append(_cause_from_scan(fault, log_causes, case))
    return scan_causes + log_causes


def _cause_from_scan(fault: Finding, log_causes: Sequence[Cause], case: Case) -> Cause:
    """Returns a scan's fault as a cause, which is certain if the log has an error of that kind."""
    code, related_codes = _SCAN_CODES[fault.code]
    finding = replace(fault, code=code)
    for cause in log_causes:
        if cause.from_error and cause.finding.code in (code, *related_codes):
            # The scan names the exact package, which an image of the bare framework would lack.
            image_helps = None if code == "driver-too-old" else False
            return replace(cause, finding=finding, confidence="certain", image_helps=image_helps)
    confidence: Confidence = "possible" if case.shows("any-error") else "likely"
    return Cause(finding, confidence, from_error=False)


def _doubt_missing_code(cause: Cause, arch: int) -> Cause:
    """Rewords an "arch-not-built" cause, and lowers it, for an image that has all its code.

    Any other cause is returned unchanged.
    """
    if cause.finding.code != "arch-not-built":
        return cause
    message = (
        f"The error says that code for this GPU is missing, but the image has all for sm_{arch}."
    )
    remedy = (
        "Check that the program ran in this image and on this GPU, and what it mounts, "
        "downloads or compiles."
    )
    finding = Finding("arch-not-built", message, remedy)
    return replace(cause, finding=finding, confidence="possible", image_helps=False)


def _is_warning(symptom: Symptom, case: Case) -> bool:
    """Returns True if the symptom's line is a warning, or names what a program only probed for."""
    for other in case.symptoms:
        if other.name == "looked-for" and other.values == symptom.values:
            return True
    return bool(_WARNING.search(symptom.quote.text))


def _rank(cause: Cause) -> tuple[int, ...]:
    """Returns a sort key: "possible" causes last; then errors before warnings; then the surest."""
    doubt = SUREST_FIRST.index(cause.confidence)
    return cause.confidence == "possible", not cause.from_error, doubt


def _with_quotes_of_facts(cause: Cause, setup: Setup) -> Cause:
    """Returns the cause with more evidence: the log's lines for the facts that it rests on."""
    quotes = [setup.quotes[fact] for fact in cause.facts if fact in setup.quotes]
    return replace(cause, evidence=cause.evidence + tuple(quotes))


def _merge_by_code(causes: list[Cause]) -> list[Cause]:
    """Keeps the first cause with each code, and gives it the evidence of the later ones."""
    merged: dict[str, Cause] = {}
    for cause in causes:
        first = merged.setdefault(cause.finding.code, cause)
        evidence = _select_quotes(first.evidence + cause.evidence)
        merged[cause.finding.code] = replace(first, evidence=evidence)
    return list(merged.values())


def _select_quotes(quotes: Sequence[Quote]) -> tuple[Quote, ...]:
    """Returns at most five of the quotes, one for each line, in the order of the log.

    Quotes that come earlier in `quotes` are preferred.
    """
    by_line = {quote.line: quote for quote in reversed(quotes)}
    kept = list(by_line.values())[-_MOST_QUOTES:]
    return tuple(sorted(kept, key=lambda quote: quote.line))


def _what_to_collect(case: Case) -> list[str]:
    """Returns advice on what the user should add to the log to get a surer answer."""
    setup = case.setup
    advice = []
    for symptom in case.symptoms:
        if symptom.error and "code" not in symptom.row and "collect" in symptom.row:
            name, side = symptom.error.names[0], symptom.error.points_to
            advice.append(f"{name} most often points to the {side}. {symptom.row['collect']}")
    for symptom in case.symptoms:
        step = symptom.row.get("collect")
        if step and not any(step in earlier for earlier in advice):
            advice.append(step)

    missing_flags = []
    if not setup.archs:
        missing_flags.append("--gpu")
    if not setup.driver_branch:
        missing_flags.append("--driver")
    if missing_flags:
        advice.append(f"Add the output of `nvidia-smi`, or give {' and '.join(missing_flags)}.")
    if not setup.toolkit or not setup.framework_version:
        tools = {"torch": "python -m torch.utils.collect_env", "cupy": "cupy.show_config()"}
        tool = tools.get(setup.framework or "", "pip list")
        advice.append(
            f"Add the output of `{tool}` and `nvcc --version`, or give --framework and --cuda."
        )
    advice.append(
        "Give the whole log, stdout and stderr, from the start: the first error tells most."
    )
    return advice
