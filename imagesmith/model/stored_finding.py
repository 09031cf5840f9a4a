"""Reads the findings that release 0.1.0 stored, which have only a code, a message and a remedy.

The words in this file are those of that release, and so are part of a stored format. They do not
change when today's messages are reworded.
"""

import re
from posixpath import basename
from typing import Any

# The codes under which a scan reported one file. The message starts with the file's path, which
# follows the package if there is one.
_CODES_ABOUT_A_FILE = (
    "abi-mismatch",
    "arch-not-built",
    "driver-too-old",
    "library-missing",
    "platform-unsupported",
    "ptx-jit",
    "unreadable",
)
_FILE_AT_START = re.compile(
    r"(?:(?P<package>[\w.-]+): )?(?P<file>\S*/\S+) "
    r"(?:needs|opens|may open|has|is built|is empty|links to|cannot be judged)\b"
)
_MISSING_LIBRARIES = re.compile(
    r" (?:needs|opens|may open) (?P<names>.+?)(?:; there is only |, which is not here)"
)


def upgrade_finding(stored: Any) -> Any:
    """Returns a stored finding with the fields that release 0.1.0 lacked, read from its text.

    Any other value is returned as it is. The stored value is never changed, because it may be part
    of a signed document.
    """
    if not isinstance(stored, dict) or "severity" in stored:
        return stored
    fields: dict[str, Any] = {"severity": _severity_of(str(stored.get("remedy")))}
    if stored.get("code") in _CODES_ABOUT_A_FILE:
        fields |= _file_fields(str(stored.get("message")))
    return fields | stored


def _severity_of(remedy: str) -> str:
    """Returns the severity that the first words of a stored remedy stand for."""
    if remedy.startswith("None needed"):
        return "info"
    if remedy.startswith("No action is needed"):
        return "note"
    return "problem"


def _file_fields(message: str) -> dict[str, Any]:
    """Returns the package, the file and the missing libraries that a stored message names."""
    start = _FILE_AT_START.match(message)
    if start is None:
        return {}
    package = start["package"] or ""
    fields = {"subject": package or start["file"], "package": package, "file": start["file"]}
    libraries = _MISSING_LIBRARIES.match(message, start.end("file"))
    if libraries:
        fields["missing"] = libraries["names"].split(" or ")
    elif message.startswith((" is empty", " links to"), start.end("file")):
        fields["missing"] = [basename(start["file"])]
    return fields
