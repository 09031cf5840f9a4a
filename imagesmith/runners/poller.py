"""Asks after all jobs at once, however many threads are waiting for one."""

import threading
import time
from collections.abc import Generator

from imagesmith.model.errors import HostError
from imagesmith.runners.backend import Backend, State
from imagesmith.runners.ticket import Ticket


class Poller:
    def __init__(self, backend: Backend, interval: float, stopped: threading.Event) -> None:
        self._backend, self._interval, self._stopped = backend, interval, stopped
        self._tickets: dict[str, Ticket] = {}
        self._states: dict[str, State] = {}  # that their threads have yet to take
        self._turn, self._asked = threading.Lock(), float("-inf")

    def watch(self, ticket: Ticket) -> Generator[State, None, None]:
        """Its state at each round, until the runner is stopped."""
        self._tickets[ticket.name] = ticket
        try:
            while not self._stopped.is_set():
                if state := self._states.pop(ticket.name, None):
                    yield state
                elif time.monotonic() - self._asked >= self._interval and self._turn.acquire(False):
                    try:
                        self._ask()
                    finally:
                        self._turn.release()
                else:
                    self._stopped.wait(min(self._interval / 4, 0.2))
        finally:
            del self._tickets[ticket.name]
            self._states.pop(ticket.name, None)

    def _ask(self) -> None:
        if time.monotonic() - self._asked < self._interval:  # another thread just has
            return
        tickets = list(self._tickets.values())
        try:
            states = self._backend.states(tickets)
        except (HostError, OSError) as error:
            states = {ticket.name: State("unknown", str(error)) for ticket in tickets}
        self._states |= states
        self._asked = time.monotonic()
