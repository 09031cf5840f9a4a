"""Judges one check from its attempts. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from imagesmith.certify.causes import blames_jit, cause_of, describe, setup_of
from imagesmith.compat import plugins
from imagesmith.compat.tables import runtime_ptx
from imagesmith.model.packages import jit_waived_packages
from imagesmith.model.record import Attempt, Outcome, Process
from imagesmith.model.verdict import (
    CheckResult,
    CheckStatus,
    Question,
    Violation,
    violation,
    warning,
)
from imagesmith.suite.catalog import GIB, CheckSpec, why_not

_LITTLE_MEMORY = GIB  # libraries that cannot start in less do not always say why


@dataclass(frozen=True)
class _Conclusion:
    """The status of a check, with the detail for its result, and the violation if there is one."""

    status: CheckStatus
    detail: str
    violation: Violation | None = None


def judge_check(
    check: CheckSpec,
    attempts: Sequence[Attempt],
    processes: Mapping[int, Process],
    question: Question,
) -> tuple[CheckResult, Violation | None]:
    """Returns the result of one check, and its violation if any. The check is the subject."""
    seconds = attempts[0].seconds if attempts else 0.0
    if not attempts:
        conclusion = _not_run(check, "it was not run")
    elif attempts[0].status == "inapplicable":
        conclusion = _judge_skip(check, attempts[0], processes[attempts[0].process], question)
    else:
        conclusion = _judge_attempts(check, attempts, processes)
        framework = processes[attempts[0].process].framework
        if conclusion.status == "jit-only" and _may_use_jit(check, framework, question):
            conclusion = _Conclusion("runtime-ptx", "it passes with the JIT, which is waived")
    result = CheckResult(check.name, conclusion.status, seconds, conclusion.detail)
    if conclusion.violation is None:
        return result, None
    return result, conclusion.violation.about(check.name)


def _may_use_jit(check: CheckSpec, framework: str | None, question: Question) -> bool:
    """Returns True if a waiver lets the check's library, or the framework under it, use the JIT."""
    waived = jit_waived_packages(question.policy.waive)
    owner = check.name.partition(".")[0]
    return framework in waived or plugins.is_among(owner, waived)


def _not_run(check: CheckSpec, why: str, remedy: str = "Certify again.") -> _Conclusion:
    """Returns the `error` conclusion for a check that gave no usable answer."""
    return _Conclusion("error", why, violation("error", "not-run", f"{check.name}: {why}.", remedy))


def _judge_skip(
    check: CheckSpec, attempt: Attempt, process: Process, question: Question
) -> _Conclusion:
    """Judges a check that the suite skipped: not applicable with a valid reason, else an error."""
    reason = _skip_reason(check, attempt, process)
    if reason is None:
        return _not_run(check, "it was skipped without a valid reason")
    if not attempt.lacks:
        return _Conclusion("not-applicable", reason)
    if not _may_lack_part(check, attempt.lacks, question):
        return _not_run(check, reason, "Add that part.")
    message = f"{check.name}: not checked, because {reason}."
    not_checked = warning("not-checked", message, "Add that part if you need it.")
    return _Conclusion("not-applicable", reason, not_checked)


def _judge_attempts(
    check: CheckSpec, attempts: Sequence[Attempt], processes: Mapping[int, Process]
) -> _Conclusion:
    """Judges a check that ran: it passed, it passes only with JIT on, or it shows a fault.

    A check must pass with JIT off, unless its component uses JIT by design. After a failure, the
    suite tries the check again with JIT on.
    """
    jit_off = [attempt for attempt in attempts if not processes[attempt.process].jit]
    jit_on = [attempt for attempt in attempts if processes[attempt.process].jit]
    uses_jit_by_design = check.component in runtime_ptx()
    if uses_jit_by_design:
        required_attempts, retries_with_jit = jit_on, []
    else:
        required_attempts, retries_with_jit = jit_off, jit_on
    if required_attempts and _all_passed(attempts):
        return _passed(check, attempts[0].detail, uses_jit_by_design)

    faults = _faults(attempts, processes)
    if not faults:
        return _not_run(check, "it was not run with JIT off")
    is_intermittent = any(attempt.status == "passed" for attempt in required_attempts)
    if _passes_only_with_jit(check, faults, retries_with_jit, is_intermittent):
        why = "it passes only when the driver may compile PTX"
        remedy = "Build that code with machine code for this arch, not PTX alone."
        needs_jit = violation("jit-only", "ptx-jit", f"{check.name}: {why}.", remedy)
        return _Conclusion("jit-only", why, needs_jit)

    # With JIT on, a fault shows its real cause, and not just that JIT is off.
    fault = faults[-1] if blames_jit(faults[0]) else faults[0]
    return _judge_fault(check, fault, processes[attempts[0].process], is_intermittent)


def _all_passed(attempts: Sequence[Attempt]) -> bool:
    """Returns True if none of the attempts failed."""
    return all(attempt.status == "passed" for attempt in attempts)


def _passed(check: CheckSpec, remark: str, uses_jit_by_design: bool) -> _Conclusion:
    """Returns the conclusion for a check that passed. A remark of the check becomes a warning."""
    status: CheckStatus = "runtime-ptx" if uses_jit_by_design else "native"
    if not remark:
        return _Conclusion(status, remark)
    remedy = "See whether that holds for your program."
    return _Conclusion(status, remark, warning("check-warning", f"{check.name}: {remark}.", remedy))


def _faults(attempts: Sequence[Attempt], processes: Mapping[int, Process]) -> list[Outcome]:
    """Returns the failed attempts, or else the processes that failed to start with JIT off.

    The second case is a framework that needs JIT even to start.
    """
    faults: list[Outcome] = [attempt for attempt in attempts if attempt.status != "passed"]
    if faults:
        return faults
    for process in processes.values():
        if process.status != "passed" and not process.jit:
            faults.append(process)
    return faults


def _passes_only_with_jit(
    check: CheckSpec,
    faults: Sequence[Outcome],
    retries_with_jit: Sequence[Attempt],
    is_intermittent: bool,
) -> bool:
    """Returns True if turning JIT on is what made a failed check pass.

    Returns False if the pass may be luck, or if the host may have caused one of the faults.
    """
    if not retries_with_jit or not _all_passed(retries_with_jit):
        return False
    if is_intermittent and not blames_jit(faults[0]):
        return False
    return all(cause_of(fault, check.name).verdict == "failed" for fault in faults)


def _judge_fault(
    check: CheckSpec, fault: Outcome, process: Process, is_intermittent: bool
) -> _Conclusion:
    """Returns `failed` for a check's fault if the image caused it, and `error` if the host did."""
    detail = describe(fault)
    if fault.status in ("raised", "crashed") and _was_short_of_gpu_memory(fault):
        message = f"{check.name}: too little GPU memory was free ({detail})."
        remedy = "Stop the other programs on this GPU."
        return _Conclusion("error", detail, violation("error", "gpu-memory", message, remedy))
    cause = cause_of(fault, check.name, setup=setup_of(process))
    if cause.verdict == "error":
        return _Conclusion("error", detail, cause)
    if is_intermittent:
        message = f"{cause.finding.message} It passed on another try, so the fault is intermittent."
        cause = Violation("failed", replace(cause.finding, message=message))
    return _Conclusion("failed", detail, cause)


def _optional_part(check: CheckSpec, part: str) -> Mapping[str, Any]:
    """Returns what the check's plugin says of a part that an image may lack, such as a compiler."""
    plugin_name = check.name.partition(".")[0]
    parts = plugins.data_of(plugin_name).get("optional_parts", {})
    return dict(parts.get(part, {}))


def _may_lack_part(check: CheckSpec, part: str, question: Question) -> bool:
    """Returns True if the image can be certified without an optional part that a check needs.

    --strict demands every part. An image that imagesmith built must have what its recipe installs,
    except on a Jetson or with a conda environment.
    """
    if question.policy.strict:
        return False
    declared = question.declared
    if not declared or not declared.releases or declared.l4t or declared.own_dockerfile:
        return True
    return declared.has_conda or not _optional_part(check, part).get("in_recipe")


def _skip_reason(check: CheckSpec, attempt: Attempt, process: Process) -> str | None:
    """Returns the reason why a skipped check does not apply, or None if there is no valid reason.

    The judge works the reason out again, and does not take the suite's word for it.
    """
    if attempt.lacks in check.needs:
        part = _optional_part(check, attempt.lacks)
        return str(part.get("absent", f"the image has no {attempt.lacks}"))
    if process.sweep:  # only the framework knows its operators
        return attempt.detail or None
    if process.gpu is None:
        return None
    version, cuda = "0", ""
    if process.versions:
        version, cuda = process.versions.version, process.versions.cuda or ""
    return why_not(check, version, cuda, process.gpu.arch, process.gpu.total_memory)


def _was_short_of_gpu_memory(fault: Outcome) -> bool:
    """Returns True if the fault is an attempt that ran with too little GPU memory free."""
    if not isinstance(fault, Attempt) or fault.free_memory is None:
        return False
    return fault.free_memory < _LITTLE_MEMORY
