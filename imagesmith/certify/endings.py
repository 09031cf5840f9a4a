"""Finds the error that ended a program, among all that the program printed. Pure.

A log is full of troubles that the program got over. Only the error that ended the program may
show that the host, and not the image, was at fault.
"""

import re
from dataclasses import dataclass

from imagesmith._util.text import last_lines

_TRACEBACK = "Traceback (most recent call last):"
_DIRECT_CAUSE = "The above exception was the direct cause of the following exception:"
_PYTHON_EXCEPTION = re.compile(r"([A-Za-z_][\w.<>]*)(?:: ?(.*))?")
_CPP_EXCEPTION = re.compile(
    r"terminate called after throwing an instance of '(.+)'(?:\n +what\(\): +(.*))?"
)
# A launcher may put a name before each line of its processes, as in `[rank0]: `.
_LINE_PREFIX = re.compile(r"^\[\w+\]: ?", re.MULTILINE)
_FRAME = re.compile(r'  File ".*", line \d+')
# The types of exception that only say that another process failed.
_OF_ANOTHER_PROCESS = re.compile(r"Child(?!ProcessError)\w*Error|\w*Process\w+(Error|Exception)")


@dataclass(frozen=True)
class Raised:
    """An exception that a program printed."""

    type: str  # without its module
    message: str  # the first line
    details: str = ""  # the lines after the first; other output may be among them
    cause: "Raised | None" = None  # the exception that it was raised from

    @property
    def line(self) -> str:
        """Returns the type and the message, as Python prints them."""
        return f"{self.type}: {self.message}".removesuffix(": ")

    def with_causes(self) -> list["Raised"]:
        """Returns this exception, the exception that it was raised from, and so on."""
        return [self, *self.cause.with_causes()] if self.cause else [self]


def final_exception(output: str) -> Raised | None:
    """Returns the last exception of Python or C++ in a program's output, if there is any.

    If a launcher's exception only says that a process failed, returns the exception before it.
    """
    python_output = output
    thrown = list(_CPP_EXCEPTION.finditer(output))
    if thrown:
        python_output = output[thrown[-1].end() :]
    for raised in reversed(_python_exceptions(python_output)):
        if not _OF_ANOTHER_PROCESS.fullmatch(raised.type):
            return raised
    if thrown:
        return Raised(thrown[-1][1].rpartition("::")[2], thrown[-1][2] or "")
    return None


def final_error(output: str) -> str:
    """Returns the final exception with its causes, a line each, or else the last line of output."""
    raised = final_exception(output)
    if raised is None:
        return last_lines(output, 1)
    return "\n".join(exception.line for exception in raised.with_causes())


def _python_exceptions(output: str) -> list[Raised]:
    """Returns the exception of each traceback in the output, in their order.

    The output may start in the middle of a traceback, since only its end is kept.
    """
    exceptions: list[Raised] = []
    text_before = ""
    for text in _LINE_PREFIX.sub("", output).split(_TRACEBACK):
        cause = None
        if exceptions and text_before.rstrip().endswith(_DIRECT_CAUSE):
            cause = exceptions[-1]
        raised = _exception_after_frames(text.splitlines(), cause)
        if raised:
            exceptions.append(raised)
        text_before = text
    return exceptions


def _exception_after_frames(lines: list[str], cause: Raised | None) -> Raised | None:
    """Returns the exception in the first line that is not indented, after a traceback's frames."""
    has_frames = False
    for index, line in enumerate(lines):
        has_frames = has_frames or bool(_FRAME.match(line))
        match = _PYTHON_EXCEPTION.fullmatch(line)
        if has_frames and match:
            details = "\n".join(lines[index + 1 :])
            return Raised(match[1].rpartition(".")[2], match[2] or "", details, cause)
    return None
