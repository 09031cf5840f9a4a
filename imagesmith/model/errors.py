"""Errors meant for the user. Each has a cause, a next step and an exit code."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from imagesmith.model.finding import Finding

FREE_SPACE = "Free some space, as with `imagesmith clean`, and run the command again."


class ImagesmithError(Exception):
    exit_code = 3
    code = "could-not-run"

    def __init__(self, message: str, remedy: str, code: str | None = None) -> None:
        super().__init__(message)
        self.finding = Finding(code or self.code, message, remedy)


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
    """What a thread raises once another has been interrupted."""

    def __init__(self) -> None:
        super().__init__("Interrupted.", "Run the command again.")


def as_error(error: ImagesmithError | OSError) -> ImagesmithError:
    """What the system refuses is trouble with the host."""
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
        self._found: list[Finding] = []

    def add(self, message: str, remedy: str) -> None:
        self._found.append(Finding(InputError.code, message, remedy))

    @contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._found.append(error.finding)

    def raise_any(self) -> None:
        found = list(dict.fromkeys(self._found))
        if found:
            lines = [finding.message for finding in found[: self.MOST]]
            if len(found) > self.MOST:
                lines.append(f"There are {len(found) - self.MOST} more problems.")
            remedies = dict.fromkeys(finding.remedy for finding in found[: self.MOST])
            raise InputError("\n".join(lines), " ".join(remedies))
