"""A file of the user's own checks."""

from dataclasses import dataclass, field

from imagesmith.model.verdict import UserChecks


@dataclass(frozen=True)
class CheckFile:
    """A Python file of checks that the user wrote, with the names of its check functions."""

    name: str  # of the file, without .py
    framework: str
    functions: tuple[str, ...]
    sha256: str
    source: bytes = field(default=b"", repr=False, compare=False)  # empty if the image holds it

    def without_source(self) -> UserChecks:
        """Returns the description of this file that a certificate stores, which has no code."""
        return UserChecks(self.name, self.framework, self.functions, self.sha256)
