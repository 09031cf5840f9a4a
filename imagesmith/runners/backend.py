"""Defines what the remote runner asks of a scheduler, or of a set of hosts."""

import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from imagesmith._util.text import last_lines
from imagesmith.config import targets
from imagesmith.model.errors import HostError
from imagesmith.oci.image import Image
from imagesmith.runners.results import Report
from imagesmith.runners.ticket import Ticket


class ClientTimeoutError(HostError):
    """A command such as `sbatch` did not end in time. It may have done its work all the same."""


@dataclass(frozen=True)
class State:
    """How far a job has got, with a detail for the user."""

    # absent: the job was never submitted, or is forgotten. unknown: nobody answers just now.
    phase: Literal["pending", "running", "ended", "lost", "refused", "absent", "unknown"]
    detail: str = ""


class Backend(ABC):
    """A scheduler, or a set of hosts, to which jobs are sent."""

    @abstractmethod
    def require(self, ticket: Ticket) -> None:
        """Raises HostError if no node can have a GPU of the ticket's arch."""

    @contextmanager
    def room_for(self, ticket: Ticket) -> Iterator[None]:
        """Waits until the job may be submitted. A scheduler queues jobs itself, so no wait."""
        yield

    @abstractmethod
    def submit(
        self, ticket: Ticket, image: Image, suite: Mapping[str, bytes], tell: Callable[[str], None]
    ) -> None:
        """Starts or queues the job under the ticket's name. `tell` reports progress."""

    @abstractmethod
    def states(self, tickets: Sequence[Ticket]) -> dict[str, State]:
        """Returns the state of each job by its name. A scheduler is asked once for all jobs."""

    @abstractmethod
    def report(self, ticket: Ticket) -> Report:
        """Fetches the output of a job that has ended, and the facts about its run."""

    @abstractmethod
    def remove(self, ticket: Ticket) -> None:
        """Cancels the job if it has not ended, and removes whatever it left."""


class Hosts(Backend):
    """Hosts with no scheduler, where imagesmith itself runs one suite on each host at a time."""

    def __init__(self, target: targets.Engines) -> None:
        self._target = target
        self._busy_hosts: set[str] = set()
        self._host_freed = threading.Condition()

    def require(self, ticket: Ticket) -> None:
        """Raises HostError if the target lists no host for the ticket's arch."""
        require_listed_arch(ticket, self._target.archs)

    @contextmanager
    def room_for(self, ticket: Ticket) -> Iterator[None]:
        """Reserves a host of the ticket's arch for the block, and notes the host in the ticket.

        A host that does not answer is skipped, unless no other host is left.
        """
        hosts = [ticket.host] if ticket.host else list(self._target.archs[ticket.arch])
        while True:
            host = self._reserve_one_of(hosts)
            try:
                if len(hosts) == 1 or self._answers(host):
                    ticket.host = host
                    yield
                    return
                hosts.remove(host)
            finally:
                with self._host_freed:
                    self._busy_hosts.discard(host)
                    self._host_freed.notify_all()

    def _reserve_one_of(self, hosts: Sequence[str]) -> str:
        """Waits until one of the hosts is free, marks that host as busy, and returns it."""
        with self._host_freed:
            while True:
                for host in hosts:
                    if host not in self._busy_hosts:
                        self._busy_hosts.add(host)
                        return host
                self._host_freed.wait()

    @abstractmethod
    def _answers(self, host: str) -> bool:
        """Returns True if the host can be reached now."""


def require_listed_arch(ticket: Ticket, archs: Container[int]) -> None:
    """Raises HostError unless the ticket's arch is among the `archs` of its target."""
    if ticket.arch not in archs:
        raise no_such_node(ticket.target, ticket.arch, "it is not among its `archs`.")


def no_such_node(target: str, arch: int, why: str) -> HostError:
    """Returns the error for a target that has no node with a GPU of this arch."""
    message = f"{target} has no node for sm_{arch}: {why}"
    return HostError(message, "Add that arch to the targets file.", "no-such-node")


def run_client(
    command: Sequence[str],
    stdin: bytes = b"",
    timeout: float = 120,
    env: Mapping[str, str] | None = None,
) -> bytes:
    """Runs a command such as `sbatch` or `ssh`, and returns its stdout, or raises HostError.

    The command gets a session of its own, so that Ctrl-C does not cut a submission short.
    """
    remedy = "Check that it works from this host."
    try:
        process = subprocess.run(
            command,
            input=stdin,
            env=env,
            capture_output=True,
            timeout=timeout,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise HostError(
            f"There is no `{command[0]}` on PATH.", "Run imagesmith on a host that has it."
        ) from None
    except subprocess.TimeoutExpired:
        message = f"`{command[0]}` gave no answer."
        raise ClientTimeoutError(message, remedy, "target-error") from None
    if process.returncode:
        printed = last_lines((process.stderr or process.stdout).decode(errors="replace"), 3)
        raise HostError(printed[-600:] or f"`{command[0]}` failed.", remedy, "target-error")
    return process.stdout
