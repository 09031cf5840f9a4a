"""An image's health check: a command that passes while the image's server is ready."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

NANOSECONDS = 10**9  # in a second
_DEFAULT_SHELL = ("/bin/sh", "-c")
_NUMBER_FIELDS = ("Interval", "Timeout", "StartPeriod", "Retries")  # in the order of the class


@dataclass(frozen=True)
class Healthcheck:
    """A health check as an image's config holds it. Times are in nanoseconds, and 0 is not set."""

    test: tuple[str, ...]  # CMD and a program's words, CMD-SHELL and a line, or NONE
    interval: int = 0
    timeout: int = 0
    start_period: int = 0
    retries: int = 0

    @classmethod
    def from_config(cls, fields: Mapping[str, Any]) -> "Healthcheck":
        """Returns the health check that the `Healthcheck` object of a config describes."""
        numbers = [int(fields.get(name) or 0) for name in _NUMBER_FIELDS]
        return cls(tuple(map(str, fields.get("Test") or ())), *numbers)

    def as_config(self) -> dict[str, Any]:
        """Returns the `Healthcheck` object for an image's config."""
        test, *numbers = astuple(self)
        fields = {"Test": list(test), **dict(zip(_NUMBER_FIELDS, numbers, strict=True))}
        return {name: value for name, value in fields.items() if value}

    def command(self, shell: tuple[str, ...] = ()) -> tuple[str, ...]:
        """Returns the words that an engine runs, or none if the check is turned off.

        `shell` is the image's SHELL, if it has one.
        """
        match self.test:
            case ("CMD", *words):
                return tuple(words)
            case ("CMD-SHELL", *words):
                return (*(shell or _DEFAULT_SHELL), *words)
            case _:
                return ()
