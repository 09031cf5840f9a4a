"""Progress on stderr: a live table in a terminal, and plain lines elsewhere."""

import threading
import time
from dataclasses import dataclass, field
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from imagesmith._util.text import printable
from imagesmith.cli.output import VERDICT_STYLES
from imagesmith.model.progress import Progress

_HEARTBEAT = 20  # seconds between lines about one task, outside a terminal


@dataclass
class _TaskState:
    """What is known of one running task. The times are from `time.monotonic`."""

    stage: str = ""
    detail: str = ""
    started_at: float = field(default_factory=time.monotonic)
    printed_at: float = field(default_factory=time.monotonic)


class Display(Progress):
    """Shows the progress of all tasks on stderr, for as long as its `with` block lasts."""

    def __init__(self, quiet_for: float = 0) -> None:
        """Sets up the display.

        Outside a terminal, a task that ends within `quiet_for` seconds prints nothing.
        """
        self._quiet_for = quiet_for
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._tasks: dict[str, _TaskState] = {}
        self._mutex = threading.Lock()
        self._ended = threading.Event()
        self._live = Live(console=self._console, get_renderable=self._make_table, transient=True)

    def __enter__(self) -> Self:
        """Starts the live table in a terminal, and elsewhere the thread that prints reminders."""
        if self._console.is_interactive:
            self._live.start()
        else:
            threading.Thread(target=self._report_silent_tasks, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        """Stops the live table and the reminders."""
        self._ended.set()
        self._live.stop()

    def notice(self, message: str) -> None:
        """Prints the message in yellow."""
        self._print(Text(printable(message), "yellow"))

    def stage(self, task: str, stage: str) -> None:
        """Records the task's new stage. Outside a terminal, also prints a line about it."""
        with self._mutex:
            state = self._tasks.setdefault(task, _TaskState())
            state.stage = stage
            state.detail = ""
            state.printed_at = time.monotonic()
            if self._quiet_for:  # the first detail is then due after `quiet_for` seconds
                state.printed_at -= _HEARTBEAT - self._quiet_for
        if not self._console.is_interactive and not self._quiet_for and stage != "waiting":
            self._print(Text(printable(f"{task}: {stage}")))

    def detail(self, task: str, text: str) -> None:
        """Records what the task is doing. Outside a terminal, prints that now and then."""
        with self._mutex:
            state = self._tasks.setdefault(task, _TaskState())
        state.detail = printable(text)
        if not self._console.is_interactive and time.monotonic() - state.printed_at > _HEARTBEAT:
            state.printed_at = time.monotonic()
            parts = filter(None, (task, state.stage, state.detail[:100]))
            self._print(Text(printable(": ".join(parts))))

    def done(self, task: str, outcome: str) -> None:
        """Removes the task from the table, and prints its outcome and how long it took."""
        with self._mutex:
            state = self._tasks.pop(task, _TaskState())
        seconds = time.monotonic() - state.started_at
        styled_outcome = (outcome, VERDICT_STYLES.get(outcome, ""))
        self._print(Text.assemble(printable(f"{task}: "), styled_outcome, f" ({seconds:.0f} s)"))

    def _report_silent_tasks(self) -> None:
        """Prints a line for each running task that has long been silent, until the display ends."""
        while not self._ended.wait(_HEARTBEAT):
            with self._mutex:
                tasks = list(self._tasks.items())
            for name, state in tasks:
                now = time.monotonic()
                if state.stage not in ("", "waiting") and now - state.printed_at > 2 * _HEARTBEAT:
                    state.printed_at = now
                    line = f"{name}: still {state.stage}, after {now - state.started_at:.0f} s"
                    self._print(Text(printable(line)))

    def _print(self, text: Text) -> None:
        """Prints one line on stderr, without wrapping it."""
        self._console.print(text, soft_wrap=True)

    def _make_table(self) -> Table:
        """Returns the live table: a row for each task that fits the screen, waiting tasks last."""
        table = Table.grid(padding=(0, 2), expand=True)
        for ratio in (None, None, None, 1):
            table.add_column(no_wrap=True, overflow="ellipsis", ratio=ratio)
        with self._mutex:
            tasks = sorted(self._tasks.items(), key=lambda pair: pair[1].stage == "waiting")
        for name, state in tasks[: self._console.height - 2]:
            minutes, seconds = divmod(int(time.monotonic() - state.started_at), 60)
            clock = f"{minutes}:{seconds:02}"
            table.add_row(Text(name), Text(state.stage, "cyan"), clock, Text(state.detail, "dim"))
        return table
