"""Follows one start of an image's command: its output, and the events of its Python processes."""

import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from imagesmith._util.text import printable
from imagesmith.engine.interface import Engine, Output, Sandbox
from imagesmith.model.start import Raised

STORED_OUTPUT = 1500  # characters
_AFTER_IMPORT_SECONDS = 5  # a command gets this long after its last import
_LONGEST_SECONDS = 60
_KEPT_OUTPUT = 16_000  # bytes that are searched for a traceback
_MOST_FILES = 5000
# How `multiprocessing` reports a worker that a failed import ends. Workers may mix their lines.
DEAD_WORKER = re.compile(
    r"(?m)^Process \S+:\n(?:(?:[ \t]|Traceback |Process ).*\n)+"
    r"(ModuleNotFoundError|ImportError): (.*)\n(?!\n(?:During handling|The above exception))"
)
_LOST_GENERATIONS = 3  # workers that died one after the other, each replaced by the next


@dataclass
class _PythonProcess:
    """What the hook has reported of one process."""

    is_one_liner: bool = False  # it was started as `python -c`
    arguments: str = ""  # those of Python, with no folder before the script's name
    is_piped: bool = False  # its output goes to another program
    is_importing: bool = False
    chain: list[Raised] = field(default_factory=list)  # the exception that ended it, and its causes
    is_among_last: bool = True  # no other Python process began after that exception

    @property
    def was_ended_by_import(self) -> bool:
        """Returns True if a failed import ended the process. A one-liner only tries an import."""
        if self.is_one_liner:
            return False
        return any(raised.is_failed_import for raised in self.chain)


@dataclass(frozen=True)
class HiddenFailure:
    """A failed import that ended a Python process, while the command's status shows no fault."""

    chain: list[Raised]
    is_main_program: bool = False  # the command did nothing else but run that process
    keeps_failing: bool = False  # the process was started again and again, and failed each time


class Observer:
    """Runs one container until it ends or its time is up, and keeps what it saw."""

    def __init__(self, token: str, running_seconds: float) -> None:
        self.exit_code: int | None = None
        self.refusal = ""
        self.seconds = 0.0
        self.processes: dict[int, _PythonProcess] = {}
        self.mapped: set[str] = set()
        self.tried_network = False
        self._event = re.compile(token.encode() + rb" (\{.*\})\n")
        self._running_seconds = running_seconds
        self._output = b""
        self._last_import = 0.0
        self._has_settled = True  # its imports were over before its time was up
        self._recent_output = b""  # since dead workers were last replaced
        self._worker_deaths: list[float] = []  # when each generation of workers was replaced
        self._ended = 0.0

    @property
    def output(self) -> str:
        """Returns the end of what the command printed, without the hook's events."""
        return self._output.decode(errors="replace")

    @property
    def has_exceptions(self) -> bool:
        """Returns True if an exception ended any of the last Python processes."""
        return bool(self._last_failed_processes())

    @property
    def keeps_losing_workers(self) -> bool:
        """Returns True if workers were dying on an import, and being replaced, up to the end.

        A program may also try imports in a few workers, and then go on without them.
        """
        if self._has_settled or len(self._worker_deaths) < _LOST_GENERATIONS:
            return False
        return self._ended - self._worker_deaths[-1] < self.seconds / 3

    def run(self, engine: Engine, sandbox: Sandbox) -> None:
        """Runs the sandbox, and notes how it ended."""
        self.exit_code, refusal = engine.run_to_end(sandbox, self._follow)
        self.refusal = printable(refusal)[-STORED_OUTPUT:]

    def final_chains(self) -> list[list[Raised]]:
        """Returns the exceptions of the processes that may have ended the command.

        A script may try an import in a process of its own, and go on if that fails. So the
        exception of any but the first process counts only if the user was shown it.
        """
        last_line = self.output.strip().rpartition("\n")[2]
        chains = []
        for pid, process in self._last_failed_processes().items():
            shown = printable(last_line if process.is_one_liner else self.output)
            if pid == 1 or process.chain[0].message.partition("\n")[0] in shown:
                chains.append(process.chain)
        return chains

    def hidden_failure(self, command: Sequence[str]) -> HiddenFailure | None:
        """Returns the failed import that a wrapper, a pipe or a supervisor has hidden, if any."""
        failed = [process for process in self.processes.values() if process.was_ended_by_import]
        failures = Counter(process.arguments for process in failed)
        for process in self.processes.values():
            if not process.was_ended_by_import and not process.is_importing:
                del failures[process.arguments]  # it has worked too
        for process in reversed(failed):
            if failures[process.arguments] >= _LOST_GENERATIONS:
                return HiddenFailure(process.chain, keeps_failing=True)
        if not failed or not failed[-1].is_among_last:
            return None

        process = failed[-1]
        is_the_command = bool(process.arguments) and " ".join(command).endswith(process.arguments)
        last_line = self.output.strip().rpartition("\n")[2]
        had_last_word = process.chain[0].message.rpartition("\n")[2] in last_line
        ended_a_pipe = process.is_piped and had_last_word and self.exit_code == 0
        return HiddenFailure(process.chain, is_main_program=is_the_command or ended_a_pipe)

    def _last_failed_processes(self) -> dict[int, _PythonProcess]:
        """Returns, by pid, the processes that an exception ended and after which none began."""
        return {
            pid: process
            for pid, process in self.processes.items()
            if process.chain and process.is_among_last
        }

    def _follow(self, output: Output, stop: Callable[[], object]) -> None:
        """Reads the container's output to its end, and calls `stop` when the time is up."""
        began = time.monotonic()
        finished = threading.Event()

        def stop_when_time_is_up() -> None:
            while not finished.wait(0.1):
                if self._is_time_up(began):
                    stop()
                    return

        threading.Thread(target=stop_when_time_is_up, daemon=True).start()
        unfinished_line = b""
        try:
            for stdout, stderr in output:
                lines, newline, unfinished_line = (unfinished_line + stderr).rpartition(b"\n")
                unfinished_line = unfinished_line[-_KEPT_OUTPUT:]
                self._add_output(stdout + self._event.sub(self._read_event, lines + newline))
        finally:
            finished.set()
            self._add_output(unfinished_line)
            self._ended = time.monotonic()
            self.seconds = round(self._ended - began, 2)

    def _is_time_up(self, began: float) -> bool:
        """Returns True once the command has run long enough, and has finished its imports."""
        now = time.monotonic()
        if any(process.is_importing for process in list(self.processes.values())):
            self._last_import = now
        self._has_settled = now > self._last_import + _AFTER_IMPORT_SECONDS
        deadline = min(self._last_import + _AFTER_IMPORT_SECONDS, began + _LONGEST_SECONDS)
        return now > max(began + self._running_seconds, deadline)

    def _add_output(self, text: bytes) -> None:
        self._output = (self._output + text)[-_KEPT_OUTPUT:]
        self._recent_output = (self._recent_output + text)[-_KEPT_OUTPUT:]

    def _read_event(self, match: re.Match[bytes]) -> bytes:
        """Notes one event of the hook. Returns nothing to put in its place in the output."""
        with suppress(ValueError, KeyError, TypeError):  # other output was mixed into it
            self._note(json.loads(match[1]))
        return b""

    def _note(self, event: Any) -> None:
        """Adds an event to what is known of its process."""
        process = self.processes.setdefault(event["pid"], _PythonProcess())
        match event["event"]:
            case "began":
                if DEAD_WORKER.search(self._recent_output.decode(errors="replace")):
                    self._last_import = time.monotonic()
                    self._worker_deaths.append(self._last_import)
                    self._recent_output = b""
                for earlier in self._last_failed_processes().values():
                    earlier.is_among_last = False  # the command has gone on without it
                self.processes[event["pid"]] = _PythonProcess(
                    event["one_liner"], event["arguments"], event["piped"], is_importing=True
                )
                self.tried_network |= event["tried_network"]
            case "importing":
                process.is_importing = event["active"]
            case "mapped" if len(self.mapped) < _MOST_FILES:
                self.mapped.add(str(event["path"]))
            case "raised":
                raised = Raised.model_validate(event)
                raised.message = printable(raised.message)
                process.chain = [*process.chain[: event["depth"]], raised]
            case "ended":
                process.is_importing = False
                self.tried_network |= event["tried_network"]
