"""Names the cause of one bad outcome, and whether it is the image's fault or the host's."""

import re
import signal
from dataclasses import replace

from imagesmith._util.text import last_lines
from imagesmith.certify.endings import final_error, final_exception
from imagesmith.diagnose.explain.diagnosis import diagnose_text
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.model.finding import Finding
from imagesmith.model.record import Outcome, Process
from imagesmith.model.verdict import Violation, violation
from imagesmith.model.versions import series

JIT_DISABLED = 223  # CUDA's error code

_HOST_REMEDY = "Fix the host, and certify again."
_HOST_REMEDIES = {
    "gpu-memory": "Stop the other programs on this GPU, and certify again.",
    "shm-too-small": "Give a workload that needs less of /dev/shm; the test's container has 2 GB.",
    "driver-too-old": "Upgrade the driver, or use an image with an older CUDA.",
    "driver-mismatch": "Reboot the host, or take cuda-compat off the image's library path.",
}
# A process gets these signals from outside, and not from a fault of its own.
_OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGXCPU)
# Only these errors put the blame on the host. So the patterns are narrower than those of `explain`.
_HOST_FAULTS = (
    ("gpu-memory", r"(?<!issue or )out of memory|OutOfMemory|ALLOC_FAILED|CUDA error 2$"),
    ("gpu-trouble", r"uncorrectable|busy or unavailable|DevicesUnavailable|fallen off"),
    ("gpu-trouble", r"launch timed out|CUDA error: unknown error|cudaErrorUnknown"),
    ("host-trouble", r"killed by signal: Killed|temporarily unavailable|start new thread"),
    ("shm-too-small", r"Error while creating shared memory segment|Insufficient space in /dev/shm"),
    ("host-trouble", r"No space left on device|Cannot allocate memory|^MemoryError"),
    ("driver-too-old", r"driver version is insufficient|driver on your system is too old"),
    ("driver-too-old", r"unsupported toolchain|UNSUPPORTED_PTX|requires a newer.* driver"),
    ("driver-mismatch", r"(?:CUDA error|Error) 80[34]\b|unsupported display driver"),
)
# For these codes, the judge has better evidence than a program's output.
_NOT_FROM_TEXT = ("ptx-jit", "not-environment", "gpu-not-visible", "gpu-trouble")
# The code and the remedy for each status, if the output shows no known cause.
_BY_STATUS = {
    "wrong": ("wrong-value", "Do not use this build; try another release."),
    "cpu": (
        "cpu-fallback",
        "Remove what keeps it off the GPU, or name the others with --framework.",
    ),
    "hung": ("hang", "Try another release. On a slow or busy host, raise --timeout."),
    "crashed": ("crash", "Read the check's output in the certificate; try another release."),
}


def describe(outcome: Outcome) -> str:
    """Returns a short phrase that says what went wrong, for use in a message."""
    if outcome.status == "hung":
        return f"no answer in {outcome.seconds:.0f} s"
    if outcome.status == "crashed" and not outcome.detail:
        return _describe_crash(outcome)
    return _most_telling_line(outcome.detail.strip())[:300]


def _describe_crash(outcome: Outcome) -> str:
    """Returns the exit status or the signal that ended a process, with its last words."""
    code = outcome.exit_code or 0
    description = f"the process exited with status {code}"
    if code < 0 and -code in signal.valid_signals():
        description = f"the process was killed by signal {-code} ({signal.strsignal(-code)})"
    printed = outcome.output.partition("Fatal Python error")[0]
    raised = final_exception(printed) if code == 1 else None
    last_words = raised.line if raised else last_lines(printed, 1)
    if last_words:
        description += f": {last_words[:200]}"
    return description


def _most_telling_line(detail: str) -> str:
    """Returns the line of an error text that names the cause.

    That is the first line, except that Jittor and a worker's traceback put the cause at the end.
    """
    jittor_reasons = re.findall(r"[Rr]eason\]?: ?\[f [^\]]*\] (.+)", detail)
    if jittor_reasons:
        return str(jittor_reasons[-1])
    first_line = detail.partition("\n")[0]
    if first_line.endswith("(most recent call last):"):
        return last_lines(detail, 1)
    return first_line


def blames_jit(outcome: Outcome) -> bool:
    """Returns True if the outcome has CUDA's error that JIT compilation is disabled."""
    text = outcome.detail + outcome.output
    return bool(re.search(r"JIT compilation was disabled|JIT_?Compilation_?Disabled", text, re.I))


def is_starved(waited: float, seconds: float) -> bool:
    """Returns True if work waited for a CPU core for more than half of its `seconds`.

    Such work has not had a fair chance to finish.
    """
    return waited > seconds / 2


def cause_of(
    outcome: Outcome,
    activity: str,
    default_code: str = "check-failed",
    setup: Setup | None = None,
    words_may_blame_host: bool = True,
) -> Violation:
    """Explains a bad outcome: `error` if the host is at fault, and `failed` if the image is.

    `activity` starts the message, and says what was being done, as in 'Importing torch'. A caller
    that has better evidence than the program's words sets `words_may_blame_host` to False.
    """
    message = f"{activity}: {describe(outcome).rstrip('.')}."
    if outcome.status == "hung" and is_starved(outcome.starved, outcome.seconds):
        message += f" It waited for a CPU for {outcome.starved:.0f} s of those."
        return violation("error", "cpu-starved", message, "Give it more CPU, or raise --timeout.")
    if outcome.status == "crashed" and -(outcome.exit_code or 0) in _OUTSIDE_SIGNALS:
        remedy = "Check that the host has memory free, and that nothing there stops processes."
        return violation("error", "host-trouble", message, remedy)

    # No trouble on the host excuses a wrong value.
    if words_may_blame_host and outcome.status != "wrong":
        host_code = host_fault_in(outcome.detail or _last_words(outcome))
        if host_code:
            return host_error(host_code, message)
    for text in filter(None, (outcome.detail, outcome.output)):
        cause = _image_fault_in(text, setup)
        if cause:
            return violation("failed", cause.code, f"{message} {cause.message}", cause.remedy)

    default = (default_code, "Read the output in the certificate; try another release.")
    code, remedy = _BY_STATUS.get(outcome.status, default)
    return violation("failed", code, message, remedy)


def _last_words(outcome: Outcome) -> str:
    """Returns the error that a process printed as it ended, without Python's dump of its stack."""
    return final_error(outcome.output.partition("Fatal Python error")[0])


def host_error(code: str, message: str) -> Violation:
    """Returns the `error` for a fault of the host, with the remedy for its code."""
    return violation("error", code, message, _HOST_REMEDIES.get(code, _HOST_REMEDY))


def host_fault_in(text: str) -> str | None:
    """Returns the code of the first fault of the host that the text of an error shows, if any."""
    for code, pattern in _HOST_FAULTS:
        if re.search(pattern, text, re.MULTILINE):
            return code
    return None


def _image_fault_in(text: str, setup: Setup | None) -> Finding | None:
    """Returns the first fault of the image that `explain` finds in a program's output, if any."""
    for cause in diagnose_text(text, setup).errors:
        code = cause.finding.code
        if code not in _NOT_FROM_TEXT and code not in _HOST_REMEDIES:
            return cause.finding
    return None


def setup_of(process: Process) -> Setup:
    """Returns the GPU and the versions that a process saw, in the form that `explain` takes."""
    setup = Setup(framework=process.framework)
    if process.gpu:
        setup = replace(setup, archs=(process.gpu.arch,), driver_cuda=process.gpu.driver_cuda)
    loaded = process.versions
    if loaded is None:
        return setup
    return replace(
        setup,
        framework_version=loaded.version.partition("+")[0],
        cuda=series(loaded.cuda or "") or None,
        cudnn=loaded.cudnn,
        python=series(loaded.python),
    )
