"""Judges the start of the image's own entrypoint and command. Pure.

The image is at fault if its program cannot be executed, lacks a library or a symbol, or is ended by
an import. Exit status and exception types decide that. The output only tells what was missing.
"""

import re
import shlex
import signal
from collections.abc import Iterator, Sequence

from imagesmith._util.text import last_lines, some
from imagesmith.model.finding import Finding
from imagesmith.model.record import Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.start import START_WAIVER, Raised, Start
from imagesmith.model.verdict import WAIVER_REFUSED, Policy, Violation, violation, warning
from imagesmith.scan.kernels import demangled

# By POSIX, a shell exits with these if it cannot execute or find a program. The dynamic linker
# exits with the second if a library or a symbol is missing.
_NOT_EXECUTED = (126, 127)
# The dynamic linker exits with 1 for this, so its own fixed form of words has to serve.
_LACKS_SYMBOL_VERSION = re.compile(r": version `[^']+' not found \(required by ")
# What only the host's driver brings: its libraries, their symbols, and its programs.
_OF_THE_DRIVER = re.compile(
    r"\blib(cuda|nvidia-[\w-]+|nvcuvid|nvoptix)\.so|symbol:? (cu[A-Z]|nvml)|\bnvidia-[a-z-]+\W?:"
)
_CRASHES = (signal.SIGSEGV, signal.SIGILL, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE)
_REMEDIES = {
    "module": "Install that package in the image.",
    "import": "Install what it lacks, in releases that fit each other.",
    "refusal": "Install what it asks for.",
    "library": "Install that library, or rebuild the file against the image's own.",
    "syntax": "Fix the file, or use the Python that it is written for.",
    "script": "Copy that file into the image.",
    "subcommand": "Install the package that has that command.",
}
_WAIVE = f"If it gets that only where it is deployed, pass --waive {START_WAIVER}."


def judge_start(record: Record) -> Iterator[Violation]:
    """Fails an image that cannot start by its own fault, and warns where that is in doubt."""
    start = record.start
    if start and start.dead_worker:
        fatal_as = "its workers keep ending" if start.keeps_losing_workers else None
        yield from _judge_hidden_failure(start, [start.dead_worker], "worker", fatal_as)
    if start and start.raised and not start.ended_badly:
        fatal_as = "its program ends" if start.hides_failure else None
        yield from _judge_hidden_failure(start, start.raised[0], "Python process", fatal_as)
    if start is None or not start.ended_badly:
        return
    fault = _unexecutable_program(start) or _fatal_import(start) or _missing_dependency(start)
    if fault:
        yield fault
    elif start.refusal:
        message = f"The image's command was not started. {start.refusal}"
        yield violation("error", "engine-error", message, "Check that `docker run IMAGE` works.")
    elif raised := _raised_by_a_package(start):
        message = f"{_subject(start)} ends in an import, with {_describe(raised).rstrip('.')}."
        yield warning("start-unproven", message, "Check that it runs where it is deployed.")
    elif start.on_gpu and (complaint := _complaint_about_the_driver(start)):
        message = f"{_subject(start)} has the GPU, and lacks a part of its driver: {complaint}."
        remedy = "Check the image's NVIDIA_DRIVER_CAPABILITIES, and the driver's version."
        yield warning("start-unproven", message, remedy)
    elif start.exit_code and start.exit_code - 128 in _CRASHES:
        message = f"{_subject(start)} crashed: {signal.strsignal(start.exit_code - 128)}."
        yield warning("start-unproven", message, "Check that it runs where it is deployed.")


def judge_loose_libraries(record: Record, scan: ScanSummary) -> Iterator[Violation]:
    """Fails an image whose application has an extension that its framework cannot load."""
    failed_by_scan = {finding.file for finding in scan.blockers if finding.code == "abi-mismatch"}
    for file in scan.files:
        symbols = record.loose_symbols.get(f"/{file.path}")
        if symbols and file.role != "optional" and file.path not in failed_by_scan:
            names = some(map(demangled, symbols), 2)
            message = f"{file.path} cannot load: undefined symbol {names}."
            remedy = "Rebuild it against the framework of this image."
            finding = Finding("abi-mismatch", message, remedy, subject=file.path, file=file.path)
            yield Violation("failed", finding)


def judge_start_waiver(record: Record, policy: Policy) -> Iterator[Violation]:
    """Warns that the image's command was not started. Under --strict, that fails the image."""
    if record.start is None or START_WAIVER not in policy.waive:
        return
    message = "The start of the image's command is waived, so the verdict says nothing of it."
    if policy.strict:
        yield violation("failed", WAIVER_REFUSED, message, "--strict accepts no such waiver.")
    else:
        yield warning("start-unproven", message, "Check that it runs where it is deployed.")


def how_far(record: Record, policy: Policy) -> str:
    """Returns the phrase for `covers` on the image's command, or "" if the run knows of none."""
    start = record.start
    if start is None:
        return ""
    phrase = _describe_start(start, policy)
    if record.entrypoint_skipped:
        phrase += "; the checks ran without the entrypoint"
    return phrase


def _describe_start(start: Start, policy: Policy) -> str:
    """Returns a phrase that says how the command was started, and how far it got."""
    if start.not_tried:
        return f"not started, as {start.not_tried}"
    conditions = ["with the GPU" if start.on_gpu else "with no GPU"]
    if policy.user:
        conditions.append(f"as user {policy.user}")
    if policy.read_only:
        conditions.append("on a read-only root")

    if start.refusal or start.unexecutable:
        ending = "could not be executed"
    elif start.kept_running:
        ending = f"was still running after {start.seconds:.0f} s"
    else:
        ending = f"exited with {start.exit_code} after {start.seconds:.1f} s"
        if start.exit_code and (reason := _last_words(start)):
            ending += f": {reason}"
    return f"`{_command_line(start)}`, {', '.join(conditions)}, {ending}"


def _unexecutable_program(start: Start) -> Violation | None:
    """Returns a violation if the runtime could not execute the command's first word."""
    program = start.command[0]
    is_refused_by_name = f'"{program}"' in start.refusal
    if not start.unexecutable and not is_refused_by_name:
        return None
    why = start.unexecutable or last_lines(start.refusal, 1).partition(f'"{program}": ')[2]
    message = f"{_subject(start)} cannot be executed: {why}."
    remedy = "Give the image that program, with Unix line ends and a mode that lets it run."
    return _fault_unless_supplied(start, program, "cannot-start", message, remedy)


def _fatal_import(start: Start) -> Violation | None:
    """Returns a violation if an import ended the command, and not for lack of the driver."""
    for chain in start.raised:
        if raised := _failed_import(chain):
            message = f"{_subject(start)} ends with {_describe(raised).rstrip('.')}."
            return _judge_import(start, raised, message)
    return None


def _judge_hidden_failure(
    start: Start, chain: Sequence[Raised], who: str, fatal_as: str | None
) -> Iterator[Violation]:
    """Judges a command that exits with 0 or stays up, after an import has ended a process.

    `who` names that process. If the command cannot do without it, `fatal_as` says how that shows.
    """
    raised = _failed_import(chain)
    if raised is None:
        return
    exception = _describe(raised).rstrip(".")
    ending = "stays up" if start.kept_running else "exits with 0"
    if fatal_as:
        message = f"{_subject(start)} {ending}, but {fatal_as} with {exception}."
        yield _judge_import(start, raised, message)
    else:
        message = f"{_subject(start)} {ending}, but a {who} ended with {exception}."
        yield warning("start-unproven", message, f"Check that it can do without that {who}.")


def _failed_import(chain: Sequence[Raised]) -> Raised | None:
    """Returns the failed import behind an exception, unless it failed for lack of the driver."""
    failed_imports = [raised for raised in chain if raised.is_failed_import]
    if not failed_imports or _lacks_the_driver(chain):
        return None
    return failed_imports[-1]


def _judge_import(start: Start, raised: Raised, message: str) -> Violation:
    """Fails the image for an import, unless a GPU, a mount or a download may make that work."""
    if raised.kind == "refusal" and not start.on_gpu:  # it may be refusing to run with no GPU
        return warning("start-unproven", message, "Certify the image on a host with the GPU.")
    if raised.kind == "module" and start.mounted_modules:
        return _unproven(message)
    if raised.kind != "syntax" and start.tried_network:
        return _unproven(message)
    code = "cannot-start" if raised.kind == "subcommand" else "import-failed"
    return _fault_unless_supplied(start, raised.message, code, message, _REMEDIES[raised.kind])


def _complaint_about_the_driver(start: Start) -> str:
    """Returns the failed import or the linker's line that names a part of the driver, or ""."""
    complaints = []
    for chain in start.raised:
        complaints += [_describe(raised) for raised in chain if raised.kind != "other"]
    if start.exit_code in _NOT_EXECUTED:
        complaints.append(_last_complaint(start.output))
    for complaint in complaints:
        if _OF_THE_DRIVER.search(complaint):
            return complaint.rstrip(".")
    return ""


def _raised_by_a_package(start: Start) -> Raised | None:
    """Returns an exception of any type that ended the command as a package was being imported.

    Its type does not tell a broken package from a package that lacks a GPU or a variable.
    """
    for chain in start.raised:
        if chain[0].in_package_import and not _lacks_the_driver(chain):
            return chain[0]
    return None


def _missing_dependency(start: Start) -> Violation | None:
    """Returns a violation if a shell or the dynamic linker missed a program, library or symbol."""
    complaint = _last_complaint(start.output)
    if start.exit_code not in _NOT_EXECUTED and not _LACKS_SYMBOL_VERSION.search(complaint):
        return None
    has_no_name = ": : " in complaint  # the program was to come from a variable
    if has_no_name or _OF_THE_DRIVER.search(complaint):
        return None
    message = f"{_subject(start)} exits with {start.exit_code}: {complaint.rstrip('.')}."
    if start.tried_network:
        return _unproven(message)
    remedy = "Install the program or library that it lacks, and check that it may be executed."
    return _fault_unless_supplied(start, complaint, "cannot-start", message, remedy)


def _fault_unless_supplied(
    start: Start, missing: str, code: str, message: str, remedy: str
) -> Violation:
    """Fails the image, unless the text `missing` names a file in a place that awaits a mount."""
    for place in start.mount_places:
        if re.search(rf"(?<![\w./-]){re.escape(place)}/", missing):
            return _unproven(message)
    return violation("failed", code, message, f"{remedy} {_WAIVE}")


def _unproven(message: str) -> Violation:
    """Returns the warning for a command that lacks what a mount or a download may bring."""
    remedy = "Check that a mount or the network gives it that, where it is deployed."
    return warning("start-unproven", message, remedy)


def _lacks_the_driver(chain: Sequence[Raised]) -> bool:
    """Returns True if any of the exceptions is about a part of the host's driver."""
    return any(_OF_THE_DRIVER.search(raised.message) for raised in chain)


def _last_complaint(output: str) -> str:
    """Returns the last line of the form `PROGRAM: WHAT: WHY`, or else the last line."""
    for line in reversed(output.splitlines()):
        if line.count(": ") >= 2:
            return line.strip()[-300:]
    return last_lines(output, 1)[-300:]


def _last_words(start: Start) -> str:
    """Returns the exception that ended the command, or else its last line of output."""
    if start.raised:
        return _describe(start.raised[-1][0])[:200]
    return last_lines(start.output, 1)[:200]


def _describe(raised: Raised) -> str:
    """Returns an exception's type and message on one line."""
    message = " ".join(raised.message.split())
    if raised.type.startswith("_") or not message:  # runpy's own type says nothing to a user
        return message or raised.type
    return f"{raised.type}: {message}"


def _command_line(start: Start) -> str:
    """Returns the command on one short line."""
    line = " ".join(shlex.join(start.command).split())
    return line if len(line) <= 80 else line[:77] + "..."


def _subject(start: Start) -> str:
    return f"The image's command, `{_command_line(start)}`,"
