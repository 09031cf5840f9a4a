"""An image's health check: a command that passes while the image's server is ready."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

NANOSECONDS = 10**9  # in a second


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
        return cls(
            test=tuple(map(str, fields.get("Test") or ())),
            interval=int(fields.get("Interval") or 0),
            timeout=int(fields.get("Timeout") or 0),
            start_period=int(fields.get("StartPeriod") or 0),
            retries=int(fields.get("Retries") or 0),
        )

    def as_config(self) -> dict[str, Any]:
        """Returns the `Healthcheck` object for an image's config."""
        fields = {
            "Test": list(self.test),
            "Interval": self.interval,
            "Timeout": self.timeout,
            "StartPeriod": self.start_period,
            "Retries": self.retries,
        }
        return {name: value for name, value in fields.items() if value}

    def command(self, shell: tuple[str, ...] = ()) -> tuple[str, ...]:
        """Returns the words that an engine runs, or none if the check is turned off.

        `shell` is the image's SHELL, if it has one.
        """
        match self.test:
            case ("CMD", *words):
                return tuple(words)
            case ("CMD-SHELL", *words):
                return (*(shell or ("/bin/sh", "-c")), *words)
            case _:
                return ()
