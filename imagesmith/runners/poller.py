"""Asks for the states of all jobs at once, however many threads are waiting for a job."""

import threading
import time
from collections.abc import Generator

from imagesmith.model.errors import HostError
from imagesmith.runners.backend import Backend, State
from imagesmith.runners.ticket import Ticket


class Poller:
    """Shares one poll of a backend, every `interval` seconds, among the threads that wait."""

    def __init__(self, backend: Backend, interval: float, stopped: threading.Event) -> None:
        self._backend = backend
        self._interval = interval
        self._stopped = stopped
        self._tickets: dict[str, Ticket] = {}
        self._unread_states: dict[str, State] = {}  # by the name of the job
        self._polling = threading.Lock()
        self._last_poll = float("-inf")

    def watch(self, ticket: Ticket) -> Generator[State, None, None]:
        """Yields the job's state after each poll, until the runner is stopped."""
        self._tickets[ticket.name] = ticket
        try:
            while not self._stopped.is_set():
                if state := self._unread_states.pop(ticket.name, None):
                    yield state
                elif self._is_poll_due() and self._polling.acquire(blocking=False):
                    try:
                        self._poll()
                    finally:
                        self._polling.release()
                else:
                    self._stopped.wait(min(self._interval / 4, 0.2))
        finally:
            del self._tickets[ticket.name]
            self._unread_states.pop(ticket.name, None)

    def _is_poll_due(self) -> bool:
        return time.monotonic() - self._last_poll >= self._interval

    def _poll(self) -> None:
        """Asks the backend for the states of all watched jobs. If that fails, they are unknown."""
        if not self._is_poll_due():  # another thread has just polled
            return
        tickets = list(self._tickets.values())
        try:
            states = self._backend.states(tickets)
        except (HostError, OSError) as error:
            states = {ticket.name: State("unknown", str(error)) for ticket in tickets}
        self._unread_states |= states
        self._last_poll = time.monotonic()
