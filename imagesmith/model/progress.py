"""How long jobs tell the caller what they are doing."""

from collections.abc import Callable
from dataclasses import dataclass


class Progress:
    """Ignores everything. The command line has a subclass that draws."""

    def notice(self, message: str) -> None:
        """Something that the user should know, such as a fall-back."""

    def stage(self, task: str, stage: str) -> None:
        """A task has moved on to a new stage."""

    def detail(self, task: str, text: str) -> None:
        """What a task is doing within its stage."""

    def done(self, task: str, outcome: str) -> None:
        """A task has ended."""


@dataclass(frozen=True)
class Task:
    """One named task of a job. Its details may also go to a log."""

    progress: Progress
    name: str
    log: Callable[[str], None] | None = None  # it passes them on to `progress` itself

    def stage(self, stage: str) -> None:
        self.progress.stage(self.name, stage)

    def detail(self, text: str) -> None:
        if self.log:
            self.log(text)
        else:
            self.progress.detail(self.name, text)

    def done(self, outcome: str) -> None:
        self.progress.done(self.name, outcome)
