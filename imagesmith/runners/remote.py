"""Runs the suite on other hosts: sends a job to a target, waits, and reads what comes back.

Every job has a ticket on disk before it is submitted. So an imagesmith that was killed finds its
jobs again, and the certificates of those that it had finished.
"""

import hashlib
import os
import threading
import time
from collections import defaultdict
from contextlib import AbstractContextManager, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout
from tenacity import (
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    stop_when_event_set,
    wait_fixed,
)

from imagesmith._util.network import Network
from imagesmith.config import targets
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError, InputError, StoppedError
from imagesmith.model.progress import Task
from imagesmith.oci.uploads import push_files
from imagesmith.runners.backend import Backend, State
from imagesmith.runners.interface import Conclude, Request, Runner
from imagesmith.runners.job import new_ticket, stage, suite_for
from imagesmith.runners.poller import Poller
from imagesmith.runners.results import Report, read_run
from imagesmith.runners.suite_files import watcher_part
from imagesmith.runners.ticket import Ticket, read_ticket, ticket_path
from imagesmith.store.certificate import Certificate
from imagesmith.store.save import Saved

_MOST_WAITING = 256  # images that are with a target, or in line for it
SILENT_ROUNDS = 20  # for which a scheduler or host may fail to answer
_REMEMBERED = timedelta(days=1)  # how long the finished job of a killed imagesmith is reused
# Two tickets that agree in these fields are for the same run.
_QUESTION = {
    "target",
    "kind",
    "reference",
    "config_digest",
    "arch",
    "suite",
    "own_checks",
    "policy",
    "interpreter",
    "extensions",
    "timeout",
    "entrypoint",
    "workloads",
    "mounts",
}


def backend_for(target: targets.Target, local: Engine | None) -> Backend:
    """Returns the backend for a target. With no `local` engine, it is for an environment."""
    if isinstance(target, targets.Slurm):
        from imagesmith.runners.slurm import Slurm

        return Slurm(target)
    if local is None:
        from imagesmith.runners.ssh_hosts import Shells

        if isinstance(target, targets.Kubernetes):
            message = "Kubernetes runs images, and this is an environment."
            raise InputError(message, "Give --on a Slurm target, or ssh://HOST.")
        return Shells(target)
    if isinstance(target, targets.Kubernetes):
        from imagesmith.runners.kubernetes import Kubernetes

        return Kubernetes(target)
    from imagesmith.runners.docker_hosts import Engines

    return Engines(target, local)


class RemoteRunner(Runner):
    """Runs the suite on a target: a scheduler, or a set of other hosts."""

    def __init__(
        self,
        name: str,
        target: targets.Target,
        backend: Backend,
        engine: Engine | None,
        network: Network,
    ) -> None:
        self._name = name
        self._target = target
        self._backend = backend
        self._engine = engine
        self._network = network
        self._stopped = engine.aborted if engine else threading.Event()
        self._poller = Poller(backend, target.poll, self._stopped)
        self._in_flight = threading.Semaphore(target.max_jobs)
        self._pushes = threading.Semaphore(2)
        self._image_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._finished_tickets: list[Path] = []

    def capacity(self) -> int:
        """Returns how many images may be with the target, or in line for it, at once."""
        return _MOST_WAITING

    def would_repeat(self, request: Request, earlier: Certificate, path: Path) -> bool:
        """Returns True only if a killed imagesmith had finished this very job in the last day."""
        if any(workload.variables or workload.mounts for workload in request.asked_workloads):
            return False
        _, ticket_file = self._new_ticket(request)
        ticket = read_ticket(ticket_file)
        if not ticket or ticket.certificate != path:
            return False
        self._finished_tickets.append(ticket_file)
        return datetime.now(UTC) - ticket.created <= _REMEMBERED

    def run(self, request: Request, task: Task, conclude: Conclude) -> Saved:
        """Runs the request as a job on the target, and passes the results to `conclude`.

        If a killed imagesmith left a job for the same request, it waits for that job instead.
        """
        if self._target.kind == "engines" and not request.environment:
            request = request.with_variables_of(os.environ)  # as `docker run --env NAME` does
        fresh, path = self._new_ticket(request)
        with _locked(path):
            ticket = read_ticket(path)
            if ticket is None or ticket.certificate:
                ticket = fresh
                self._backend.require(ticket)
                self._stage(request, ticket, task)
            task.stage("waiting")
            try:
                with self._backend.room_for(ticket), self._in_flight:
                    self._raise_if_stopped()
                    report = self._run_job(request, ticket, path, task)
                task.stage("judging")
                saved = conclude(read_run(request.image, ticket, report))
                ticket.certificate = saved.path
                ticket.save(path)
                self._finished_tickets.append(path)
                return saved
            finally:
                # A job that could not be removed keeps its ticket, so that the next run finds it.
                if self._remove(ticket, task) and not ticket.certificate:
                    path.unlink(missing_ok=True)

    def close(self) -> None:
        """Deletes the tickets of the finished jobs, so that a later command runs them anew."""
        for path in self._finished_tickets:
            path.unlink(missing_ok=True)

    def _new_ticket(self, request: Request) -> tuple[Ticket, Path]:
        """Returns a new ticket, and the file for it, which any ticket for the same run shares."""
        ticket = new_ticket(request, self._name, self._target.kind)
        key = hashlib.sha256(ticket.model_dump_json(include=_QUESTION).encode()).hexdigest()[:32]
        return ticket, ticket_path("jobs", key)

    def shell_on(self, arch: int) -> str | None:
        """Returns the address of the target's first host of this arch, or None for a scheduler."""
        if not isinstance(self._target, targets.Engines):
            return None
        hosts = self._target.archs.get(arch, ())
        return next(iter(hosts), None)

    def stop(self) -> None:
        """Makes every thread that waits for a job give up, and remove its job."""
        self._stopped.set()

    def _stage(self, request: Request, ticket: Ticket, task: Task) -> None:
        """Starts the image here and pushes what the nodes will pull, and notes both in `ticket`."""
        if self._engine is None:
            return
        image, registry = request.image, self._target.registry
        task.stage("waiting")
        with self._image_locks[image.id], self._pushes:
            self._raise_if_stopped()
            task.stage("pushing" if registry else "preparing")
            suite = suite_for(request, ticket, task.detail)
            stage(self._engine, request, ticket, suite, registry, self._network, task.detail)
            watcher = watcher_part(suite)
            if registry and watcher and self._target.kind == "kubernetes":
                ticket.watcher_image = push_files(watcher, image.platform, registry, self._network)

    def _run_job(self, request: Request, ticket: Ticket, path: Path, task: Task) -> Report:
        """Submits the job unless it is already there, waits for its end, and returns its report.

        The ticket is saved to `path` before the job is submitted.
        """
        if not (ticket.submitted and self._job_exists(ticket)):
            suite = suite_for(request, ticket, task.detail)
            ticket.submitted = datetime.now(UTC)
            ticket.save(path)
            task.stage("submitting")
            self._backend.submit(ticket, request.image, suite, task.detail)
        try:
            self._wait_for_end(ticket, task)
        except HostError:
            self._remove(ticket, task)  # before its place goes to another job
            raise
        retrying = Retrying(
            retry=retry_if_exception_type((HostError, OSError)),
            stop=stop_after_attempt(3) | stop_when_event_set(self._stopped),
            wait=wait_fixed(self._target.poll),
            reraise=True,
        )
        return retrying(self._backend.report, ticket)

    def _job_exists(self, ticket: Ticket) -> bool:
        """Returns True if the target knows the job. Raises HostError if the target is silent."""
        with closing(self._poller.watch(ticket)) as states:
            for count, state in enumerate(states):
                if state.phase != "unknown":
                    return state.phase != "absent"
                if count >= SILENT_ROUNDS:
                    raise _lost_error(state.detail)
        raise StoppedError

    def _wait_for_end(self, ticket: Ticket, task: Task) -> None:
        """Waits until the job has ended. Raises HostError if it is refused, lost or too late."""
        shown_state = None
        silent_rounds = 0
        started = None
        with closing(self._poller.watch(ticket)) as states:
            for state in states:
                if state.phase == "ended":
                    return
                if state.phase == "refused":
                    raise _refused_error(state.detail)
                silent_rounds = silent_rounds + 1 if state.phase == "unknown" else 0
                if state.phase in ("lost", "absent") or silent_rounds > SILENT_ROUNDS:
                    raise _lost_error(state.detail or "it is gone")
                if state != shown_state:
                    task.stage(f"{state.phase} {state.detail[:60]}".strip())
                    shown_state = state
                if state.phase == "running" and started is None:
                    started = time.monotonic()
                self._require_in_time(ticket, state, started)
        raise StoppedError

    def _require_in_time(self, ticket: Ticket, state: State, started: float | None) -> None:
        """Raises HostError if the job has waited past `deadline`, or run past `time_limit`."""
        target = self._target
        waited = datetime.now(UTC) - (ticket.submitted or ticket.created)
        if state.phase == "pending" and waited.total_seconds() > target.deadline:
            message = f"The job did not start in {target.deadline} s: {state.detail}"
            raise HostError(message, "Try later, or raise `deadline`.", "deadline")
        if started and time.monotonic() - started > target.time_limit:
            message = f"The job did not end in {target.time_limit} s."
            raise HostError(message, "Check its node, or raise `time_limit`.", "deadline")

    def _remove(self, ticket: Ticket, task: Task) -> bool:
        """Removes the ticket's job from the target. Returns False, with a notice, if that fails."""
        try:
            if ticket.submitted:
                self._backend.remove(ticket)
        except (HostError, OSError) as error:
            task.progress.notice(f"{ticket.name} may be left on {self._name}: {error}")
            return False
        ticket.submitted = None
        return True

    def _raise_if_stopped(self) -> None:
        if self._stopped.is_set():
            raise StoppedError


def _locked(path: Path) -> AbstractContextManager[object]:
    """Takes the lock for a ticket's file. Raises HostError if another imagesmith holds the lock."""
    try:
        return FileLock(path.with_suffix(".lock")).acquire(blocking=False)
    except Timeout:
        message = "Another imagesmith is certifying this image on this target."
        raise HostError(message, "Let it finish.", "in-progress") from None


def _lost_error(why: str) -> HostError:
    """Returns the error for a job that ended without a result, such as an evicted job."""
    return HostError(f"The job was lost: {why}.", "Certify again.", "job-lost")


def _refused_error(why: str) -> HostError:
    """Returns the error for a job that the cluster does not admit, with a fitting remedy."""
    remedy = "Change the target, or the rules of its namespace."
    if "runAsNonRoot" in why:
        remedy = "Give the image a USER that is a number other than 0, or the target `run_as_user`."
    return HostError(f"The cluster does not admit the job: {why}", remedy, "target-error")
