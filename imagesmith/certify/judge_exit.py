"""Explains why a watched command did not exit with 0. Pure.

A failure is the image's, unless the way in which the command ended shows otherwise: its exit
status, the exception that ended it, or what the watcher saw. No other line of its log can.
"""

import re
import signal
from dataclasses import replace

from imagesmith._util.text import last_lines
from imagesmith.certify.causes import cause_of, host_error, host_fault_in, is_starved
from imagesmith.certify.endings import Raised, final_exception
from imagesmith.certify.failed_calls import OUT_OF_MEMORY
from imagesmith.model.record import Outcome, Status
from imagesmith.model.verdict import Violation, violation
from imagesmith.model.watched import Watched

# A command is still at work if it launched, printed or computed within this many seconds.
_BUSY_SECONDS = 5
_CANNOT_EXECUTE = (126, 127)  # the exit statuses of a shell, and of the dynamic linker
# An exception that nothing catches ends Python with 1, and C++ by SIGABRT.
_ENDED_BY_EXCEPTION = (1, -signal.SIGABRT, 128 + signal.SIGABRT)
# What the C library says when there is no network, and Python's types for that.
_NO_NETWORK = re.compile(
    r"name resolution|not resolve host|Network is unreachable|Name or service not known"
    r"|^gaierror|NameResolutionError"
)


def judge_exit(activity: str, run: Watched, exit_code: int | None, output: str) -> Violation | None:
    """Explains a command's exit code. Returns None for 0. No exit code means that time ran out."""
    if exit_code == 0:
        return None
    if exit_code is None and _was_still_busy(run):
        message = f"{activity}: it was still running after {run.seconds:.0f} s."
        return violation("error", "deadline", message, "Give a shorter run, or raise --timeout.")
    if exit_code is not None:
        error = _not_started(activity, exit_code, output)
        error = error or _not_the_images_fault(activity, run, exit_code, output)
        if error:
            return error

    status: Status = "hung" if exit_code is None else "crashed"
    outcome = Outcome(
        status=status, seconds=run.seconds, starved=run.starved, output=output, exit_code=exit_code
    )
    cause = cause_of(outcome, activity, words_may_blame_host=False)
    if cause.finding.code == "crash" and exit_code is not None and exit_code > 0:
        remedy = "Its last output is in the certificate."  # no signal ended it, so it is no crash
        if run.tried_network and not run.launch_count:
            remedy += " It tried the network, and gets none: give it its files with --mount."
        return Violation("failed", replace(cause.finding, code="workload-failed", remedy=remedy))
    return cause


def _was_still_busy(run: Watched) -> bool:
    """Returns True if a run was making progress, with enough CPU, when its time ran out."""
    if run.idle is None or is_starved(run.starved, run.seconds):
        return False
    return run.idle < min(_BUSY_SECONDS, run.seconds / 2)


def _message(activity: str, line: str) -> str:
    """Returns a finding's message that quotes a line of the program's."""
    return f"{activity}: {line[:300].rstrip('.')}."


def _not_started(activity: str, exit_code: int, output: str) -> Violation | None:
    """Returns an error if the command or its script was not found."""
    last_line = last_lines(output, 1)
    lacks_a_library = re.search("shared libraries|symbol lookup", output)
    lacks_the_program = exit_code in _CANNOT_EXECUTE and not lacks_a_library
    lacks_the_script = exit_code == 2 and re.search(r"python[\d.]*: can't open file", last_line)
    if lacks_the_program or lacks_the_script:
        return violation("error", "not-run", _message(activity, last_line), "Check the command.")
    return None


def _not_the_images_fault(
    activity: str, run: Watched, exit_code: int, output: str
) -> Violation | None:
    """Returns an error if the host, or the way of testing, ended the command."""
    if output == run.output:
        output = _printed_since_last_launch(run)
    raised = final_exception(output) if exit_code in _ENDED_BY_EXCEPTION else None
    if raised:
        return _judge_exception(activity, run, raised)
    return _judge_ending_without_exception(activity, run, last_lines(output, 1))


def _printed_since_last_launch(run: Watched) -> str:
    """Returns the end of a run's output. A program that launched a kernel had got over the rest."""
    if run.printed_since_launch is None:
        return run.output
    start = max(0, len(run.output) - run.printed_since_launch)
    return run.output[start:]


def _judge_exception(activity: str, run: Watched, raised: Raised) -> Violation | None:
    """Returns an error if the exception that ended a command, or its cause, is not the image's."""
    for exception in raised.with_causes():
        text = exception.line
        if "NCCL" in text:  # it gives its reason some lines later
            text += "\n" + exception.details
        message = _message(activity, exception.line)
        if _NO_NETWORK.search(exception.line):
            return _needs_network(message)
        if "CUPTI" in exception.line:
            remedy = "Turn its profiler off: CUPTI serves one tool at a time."
            return violation("error", "not-watched", message, remedy)
        host_code = host_fault_in(text)
        if host_code:
            return host_error(host_code, message)
    if run.tried_network and _is_unanswered_request(raised):
        return _needs_network(_message(activity, raised.line))
    return None


def _is_unanswered_request(raised: Raised) -> bool:
    """Returns True for a library's own type of network error, unless a peer in the test refused."""
    if re.search("refused|reset|aborted", raised.line, re.IGNORECASE):
        return False
    return bool(re.search("Connect|URLError", raised.type))


def _judge_ending_without_exception(
    activity: str, run: Watched, last_line: str
) -> Violation | None:
    """Returns an error if the last line blames the host, and the watcher saw the same trouble."""
    message = _message(activity, last_line)
    host_code = host_fault_in(last_line)
    if host_code == "gpu-memory":
        return host_error(host_code, message) if _ran_out_of_memory(run) else None
    if run.launch_count:
        return None
    if host_code:
        return host_error(host_code, message)
    if _NO_NETWORK.search(last_line) and run.tried_network is not False:
        return _needs_network(message)
    return None


def _ran_out_of_memory(run: Watched) -> bool:
    """Returns True if the driver refused memory, and the program launched no kernel after that."""
    if run.peak_memory is None:  # the watcher of release 0.1.0 did not see allocations
        return True
    return any(call.code == OUT_OF_MEMORY and call.after_last_launch for call in run.refusals)


def _needs_network(message: str) -> Violation:
    """Returns the error for a command that ended because it has no network."""
    remedy = "It gets no network. Give it its files with --mount."
    return violation("error", "not-run", message, remedy)
