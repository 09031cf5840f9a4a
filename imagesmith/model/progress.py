"""How long jobs tell the caller what they are doing."""

from collections.abc import Callable
from dataclasses import dataclass


class Progress:
    """Receives reports of progress, and ignores them. The command line's subclass draws them."""

    def notice(self, message: str) -> None:
        """Tells the user something that is worth knowing, such as a fall-back."""

    def stage(self, task: str, stage: str) -> None:
        """Reports that a task has moved on to a new stage."""

    def detail(self, task: str, text: str) -> None:
        """Reports what a task is doing within its stage."""

    def done(self, task: str, outcome: str) -> None:
        """Reports that a task has ended, and with which outcome."""


@dataclass(frozen=True)
class Task:
    """One named task of a job. Its details may also go to a log."""

    progress: Progress
    name: str
    log: Callable[[str], None] | None = None  # passes the details on to `progress` by itself

    def stage(self, stage: str) -> None:
        """Reports that this task has moved on to a new stage."""
        self.progress.stage(self.name, stage)

    def detail(self, text: str) -> None:
        """Reports what this task is doing now, through the log if the task has a log."""
        if self.log:
            self.log(text)
        else:
            self.progress.detail(self.name, text)

    def done(self, outcome: str) -> None:
        """Reports that this task has ended, and with which outcome."""
        self.progress.done(self.name, outcome)
