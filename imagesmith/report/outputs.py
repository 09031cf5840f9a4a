"""Finds what the failing steps of a run printed."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from imagesmith._util.text import without_tokens
from imagesmith.model.record import Outcome, Record
from imagesmith.store.certificate import Certificate

_FAULTY_STATUSES = ("failed", "jit-only", "error")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class Output:
    """A text that one or more failing steps printed."""

    steps: list[str]
    text: str


def failing_outputs(certificate: Certificate) -> list[Output]:
    """Returns the stored output of each step that went wrong. Equal texts are listed once."""
    faulty = {check.name for check in certificate.checks if check.status in _FAULTY_STATUSES}
    record = certificate.record
    steps_by_text: dict[str, list[str]] = {}
    for step, text in [*_suite_outputs(record, faulty), *_command_outputs(record, faulty)]:
        plain_text = without_tokens(_COLOUR.sub("", text)).replace("\r\n", "\n").strip("\n")
        if not plain_text.strip():
            continue
        steps = steps_by_text.setdefault(plain_text, [])
        if step not in steps:
            steps.append(step)
    return [Output(steps, text) for text, steps in steps_by_text.items()]


def _suite_outputs(record: Record, faulty: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yields the name and the output of each failed check, process and import of the suite."""
    seen = set()
    for attempt in record.attempts:
        fault = (attempt.check, attempt.status, attempt.detail)  # a retry often ends the same way
        if attempt.check in faulty and _went_wrong(attempt) and fault not in seen:
            seen.add(fault)
            yield attempt.check, _text_of(attempt)
    for process in record.processes:
        if _went_wrong(process):
            yield f"starting {process.framework or 'CUDA'}", _text_of(process)
    if record.listed and _went_wrong(record.listed):
        yield "listing the packages", _text_of(record.listed)
    for load in record.loads:
        if _went_wrong(load):
            yield f"importing {load.package}", _text_of(load)


def _command_outputs(record: Record, faulty: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yields the name and the output of the image's own command and of each failed workload."""
    if record.start:
        yield "the image's own command", record.start.output or record.start.refusal
    for run in record.workloads:
        name = f"workload.{run.name}"
        if name not in faulty:
            continue
        yield f"{name}, with JIT on" if run.jit else name, run.output
        if run.exercise:
            yield f"the exercise of {name}", run.exercise.output


def _went_wrong(outcome: Outcome) -> bool:
    """Returns True if the step neither passed nor was skipped."""
    return outcome.status not in ("passed", "inapplicable")


def _text_of(outcome: Outcome) -> str:
    """Returns what a step printed, followed by the suite's remark if the output lacks it."""
    if outcome.detail in outcome.output:
        return outcome.output
    return f"{outcome.output.rstrip()}\n{outcome.detail}"
