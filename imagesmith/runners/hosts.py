"""Hosts with no scheduler, where imagesmith itself sees to one suite on each at a time."""

import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from imagesmith.config import targets
from imagesmith.runners.backend import Backend, no_such_node
from imagesmith.runners.ticket import Ticket


class Hosts(Backend):
    def __init__(self, target: targets.Engines) -> None:
        self._target = target
        self._busy: set[str] = set()
        self._change = threading.Condition()

    def require(self, ticket: Ticket) -> None:
        if ticket.arch not in self._target.archs:
            raise no_such_node(ticket.target, ticket.arch, "it is not among its `archs`.")

    @contextmanager
    def room_for(self, ticket: Ticket) -> Iterator[None]:
        """One suite on each host at a time. A host that does not answer leaves it to the others."""
        hosts = [ticket.host] if ticket.host else list(self._target.archs[ticket.arch])
        while True:
            with self._change:
                while not (free := [host for host in hosts if host not in self._busy]):
                    self._change.wait()
                self._busy.add(host := free[0])
            try:
                if len(hosts) == 1 or self._answers(host):
                    ticket.host = host
                    yield
                    return
                hosts.remove(host)
            finally:
                with self._change:
                    self._busy.discard(host)
                    self._change.notify_all()

    @abstractmethod
    def _answers(self, host: str) -> bool: ...
