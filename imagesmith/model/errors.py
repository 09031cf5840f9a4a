"""Errors meant for the user. Each has a cause, a next step and an exit code."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from imagesmith.model.finding import Finding

FREE_SPACE = "Free some space, as with `imagesmith clean`, and run the command again."


class ImagesmithError(Exception):
    """The base of all errors for the user. `finding` has the cause and the next step."""

    exit_code = 3
    code = "could-not-run"

    def __init__(self, message: str, remedy: str, code: str | None = None) -> None:
        super().__init__(message)
        self.finding = Finding(code or self.code, message, remedy)

    def __reduce__(self) -> tuple[object, ...]:
        """Tells pickle how to copy the error, so that a worker process can raise it."""
        return BaseException.__new__, (type(self), *self.args), vars(self)


class UnsatisfiableError(ImagesmithError):
    """The request is well formed, and the answer is no."""

    exit_code = 1
    code = "unsatisfiable"


class InputError(ImagesmithError):
    """A flag, file or setting is wrong."""

    exit_code = 2
    code = "bad-input"


class HostError(ImagesmithError):
    """The host, its network or its engine got in the way."""


class StoppedError(HostError):
    """Ends a thread's work after another thread has been interrupted."""

    def __init__(self) -> None:
        super().__init__("Interrupted.", "Run the command again.")


def as_error(error: ImagesmithError | OSError) -> ImagesmithError:
    """Converts an OSError to a HostError with a next step. Returns our own errors unchanged."""
    if isinstance(error, ImagesmithError):
        return error
    where = f"{error.filename}: " if error.filename else ""
    message = f"{where}{error.strerror or error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return HostError(message, FREE_SPACE, "disk-full")
    remedy = "Check the path and its permissions. IMAGESMITH_HOME moves imagesmith's own files."
    return HostError(message, remedy, "host-trouble")


class Problems:
    """Gathers what is wrong with the user's files, so that one run reports all of it."""

    MOST = 50

    def __init__(self) -> None:
        self._findings: list[Finding] = []

    def add(self, message: str, remedy: str) -> None:
        """Records one problem, to be raised later by `raise_any`."""
        self._findings.append(Finding(InputError.code, message, remedy))

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Catches an InputError in the block, and records the error as one more problem."""
        try:
            yield
        except InputError as error:
            self._findings.append(error.finding)

    def raise_any(self) -> None:
        """Raises one InputError that lists the recorded problems. Does nothing if there is none."""
        findings = list(dict.fromkeys(self._findings))
        if not findings:
            return
        shown = findings[: self.MOST]
        lines = [finding.message for finding in shown]
        if len(findings) > self.MOST:
            lines.append(f"There are {len(findings) - self.MOST} more problems.")
        remedies = dict.fromkeys(finding.remedy for finding in shown)
        raise InputError("\n".join(lines), " ".join(remedies))


def is_caused_by_permissions(error: BaseException) -> bool:
    """Returns True if the error, or any error that led to it, is a PermissionError."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, PermissionError):
            return True
        cause = cause.__cause__ or cause.__context__
    return False
