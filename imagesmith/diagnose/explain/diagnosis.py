"""Puts the facts and the symptoms of a log together, and ranks the causes."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import get_args

from imagesmith.diagnose.explain.arch_rules import from_facts
from imagesmith.diagnose.explain.cause import Cause, Confidence
from imagesmith.diagnose.explain.log_file import Piece, piece_of
from imagesmith.diagnose.explain.matching import find
from imagesmith.diagnose.explain.rules import RULES, against_driver, known_bugs
from imagesmith.diagnose.explain.setup import Setup, fact_patterns, read_setup
from imagesmith.diagnose.explain.symptoms import Case, Symptom, read_symptoms, symptom_patterns

_SUREST_FIRST: tuple[Confidence, ...] = get_args(Confidence)
_QUOTES = 5
_WARNING = re.compile(r"Warning:|\bWARN(ING)?\b|\bwarning:|(^|\d: )[WI] \w+/|^[WI]\d{4} ")
_OFTEN_HARMLESS = ("library-missing", "library-mismatch", "gpu-not-visible", "not-environment")


@dataclass(frozen=True)
class Diagnosis:
    setup: Setup
    causes: tuple[Cause, ...]  # the likeliest first; none when it cannot tell
    collect: tuple[str, ...]  # what would tell more

    @property
    def errors(self) -> list[Cause]:
        """The causes that an error bears out."""
        return [each for each in self.causes if each.from_error and each.confidence != "possible"]


def diagnose(pieces: Iterable[Piece], given: Setup | None = None) -> Diagnosis:
    found = find([*dict.fromkeys([*fact_patterns(), *symptom_patterns()])], pieces)
    case = Case(read_setup(found, given or Setup()), read_symptoms(found))
    ranked = sorted(_causes(case), key=_rank)
    causes = _one_for_each_code([_with_facts(each, case.setup) for each in ranked])
    is_sure = causes and causes[0].confidence == "certain"
    return Diagnosis(case.setup, causes, () if is_sure else tuple(_to_collect(case)))


def diagnose_text(text: str, given: Setup | None = None) -> Diagnosis:
    return diagnose([piece_of(text)], given)


def _causes(case: Case) -> Iterator[Cause]:
    yield from known_bugs(case)
    for symptom in case.symptoms:
        row = symptom.row
        stated = [symptom.as_stated()] if "code" in row else []
        for found in RULES[row["rule"]](symptom, case) if "rule" in row else stated:
            found = replace(found, evidence=(symptom.quote,))
            is_aside = found.finding.code in _OFTEN_HARMLESS and _is_warning(symptom, case)
            if row.get("warning") or is_aside:
                # The program went on, and what stopped it may be something else.
                most: Confidence = "possible" if case.shows("traceback") else "certain"
                found = replace(_at_most(found, most), from_error=False)
            yield _at_most(found, "likely") if symptom.by_number or is_aside else found
    is_quiet = not case.shows("any-error") or case.shows("library-failure")
    too_old = against_driver(case.setup) if case.setup.cuda else None
    of_driver = [Cause(too_old, "likely", ("driver", "driver_cuda", "cuda"))] if too_old else []
    for found in (*of_driver, *from_facts(case)):
        yield replace(found if is_quiet else _at_most(found, "possible"), from_error=False)


def _is_warning(symptom: Symptom, case: Case) -> bool:
    looked_for = (each.values for each in case.symptoms if each.name == "looked-for")
    return symptom.values in looked_for or bool(_WARNING.search(symptom.quote.text))


def _at_most(found: Cause, most: Confidence) -> Cause:
    return replace(found, confidence=max(found.confidence, most, key=_SUREST_FIRST.index))


def _rank(found: Cause) -> tuple[int, ...]:
    sure = _SUREST_FIRST.index(found.confidence)
    return found.confidence == "possible", not found.from_error, sure


def _with_facts(found: Cause, setup: Setup) -> Cause:
    quotes = (setup.quotes[fact] for fact in found.facts if fact in setup.quotes)
    return replace(found, evidence=(*found.evidence, *quotes))


def _one_for_each_code(causes: list[Cause]) -> tuple[Cause, ...]:
    merged: dict[str, Cause] = {}
    for found in causes:
        first = merged.setdefault(found.finding.code, found)
        quotes = {quote.line: quote for quote in reversed((*first.evidence, *found.evidence))}
        kept = sorted(list(quotes.values())[-_QUOTES:], key=lambda quote: quote.line)
        merged[found.finding.code] = replace(first, evidence=tuple(kept))
    return tuple(merged.values())


def _to_collect(case: Case) -> Iterator[str]:
    setup = case.setup
    yield from dict.fromkeys(s.row["collect"] for s in case.symptoms if "collect" in s.row)
    if not (setup.archs and setup.driver_branch):
        yield "Add the output of `nvidia-smi`, or give --gpu and --driver."
    if not (setup.toolkit and setup.framework_version):
        tools = {"torch": "python -m torch.utils.collect_env", "cupy": "cupy.show_config()"}
        tool = tools.get(setup.framework or "", "pip list")
        yield f"Add the output of `{tool}` and `nvcc --version`, or give --framework and --cuda."
    yield "Give the whole log, stdout and stderr, from the start: the first error tells most."
