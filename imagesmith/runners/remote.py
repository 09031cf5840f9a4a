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
_REMEMBERED = timedelta(days=1)  # a job that a killed imagesmith had finished
_QUESTION = {"target", "kind", "reference", "config_digest", "arch", "suite", "own_checks"}
_QUESTION |= {"policy", "interpreter", "extensions", "timeout", "entrypoint", "workloads", "mounts"}


def backend_for(target: targets.Target, local: Engine | None) -> Backend:
    """With no engine, it is for an environment."""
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
    def __init__(
        self,
        name: str,
        target: targets.Target,
        backend: Backend,
        engine: Engine | None,
        network: Network,
    ) -> None:
        self._name, self._target, self._backend = name, target, backend
        self._engine, self._network = engine, network
        self._stopped = engine.aborted if engine else threading.Event()
        self._poller = Poller(backend, target.poll, self._stopped)
        self._in_flight = threading.Semaphore(target.max_jobs)
        self._pushes = threading.Semaphore(2)
        self._image_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._finished: list[Path] = []

    def capacity(self) -> int:
        return _MOST_WAITING

    def would_repeat(self, request: Request, earlier: Certificate, path: Path) -> bool:
        """Only a job that a killed imagesmith had finished is not run again."""
        if any(each.variables or each.mounts for each in request.asked_workloads):
            return False
        _, file = self._new_ticket(request)
        ticket = read_ticket(file)
        if not ticket or ticket.certificate != path:
            return False
        self._finished.append(file)
        return datetime.now(UTC) - ticket.created <= _REMEMBERED

    def run(self, request: Request, task: Task, conclude: Conclude) -> Saved:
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
                    self._require_going()
                    report = self._run_job(request, ticket, path, task)
                task.stage("judging")
                saved = conclude(read_run(request.image, ticket, report))
                ticket.certificate = saved.path
                ticket.save(path)
                self._finished.append(path)
                return saved
            finally:
                # A job that could not be removed keeps its ticket, so that the next run finds it.
                if self._remove(ticket, task) and not ticket.certificate:
                    path.unlink(missing_ok=True)

    def close(self) -> None:
        for path in self._finished:
            path.unlink(missing_ok=True)

    def _new_ticket(self, request: Request) -> tuple[Ticket, Path]:
        """Returns a ticket, and the file in which any ticket for the same question lies."""
        ticket = new_ticket(request, self._name, self._target.kind)
        key = hashlib.sha256(ticket.model_dump_json(include=_QUESTION).encode()).hexdigest()[:32]
        return ticket, ticket_path("jobs", key)

    def shell_on(self, arch: int) -> str | None:
        hosts = (
            self._target.archs.get(arch, ()) if isinstance(self._target, targets.Engines) else ()
        )
        return next(iter(hosts), None)

    def stop(self) -> None:
        self._stopped.set()

    def _stage(self, request: Request, ticket: Ticket, task: Task) -> None:
        if self._engine is None:
            return
        image, registry = request.image, self._target.registry
        task.stage("waiting")
        with self._image_locks[image.id], self._pushes:
            self._require_going()
            task.stage("pushing" if self._target.registry else "preparing")
            suite = suite_for(request, ticket, task.detail)
            stage(self._engine, image, ticket, suite, registry, self._network, task.detail)
            if registry and self._target.kind == "kubernetes" and watcher_part(suite):
                ticket.watcher_image = push_files(
                    watcher_part(suite), image.platform, registry, self._network
                )

    def _run_job(self, request: Request, ticket: Ticket, path: Path, task: Task) -> Report:
        if not (ticket.submitted and self._exists(ticket)):
            suite = suite_for(request, ticket, task.detail)
            ticket.submitted = datetime.now(UTC)
            ticket.save(path)
            task.stage("submitting")
            self._backend.submit(ticket, request.image, suite, task.detail)
        try:
            self._wait(ticket, task)
        except HostError:  # before its place goes to another job
            self._remove(ticket, task)
            raise
        retrying = Retrying(
            retry=retry_if_exception_type((HostError, OSError)),
            stop=stop_after_attempt(3) | stop_when_event_set(self._stopped),
            wait=wait_fixed(self._target.poll),
            reraise=True,
        )
        return retrying(self._backend.report, ticket)

    def _exists(self, ticket: Ticket) -> bool:
        with closing(self._poller.watch(ticket)) as states:
            for count, state in enumerate(states):
                if state.phase != "unknown":
                    return state.phase != "absent"
                if count >= SILENT_ROUNDS:
                    raise _lost(state.detail)
        raise StoppedError

    def _wait(self, ticket: Ticket, task: Task) -> None:
        shown, silent_rounds, started = None, 0, None
        with closing(self._poller.watch(ticket)) as states:
            for state in states:
                if state.phase == "ended":
                    return
                if state.phase == "refused":
                    raise _refused(state.detail)
                silent_rounds = silent_rounds + 1 if state.phase == "unknown" else 0
                if state.phase in ("lost", "absent") or silent_rounds > SILENT_ROUNDS:
                    raise _lost(state.detail or "it is gone")
                if state != shown:
                    task.stage(f"{state.phase} {state.detail[:60]}".strip())
                    shown = state
                if state.phase == "running" and started is None:
                    started = time.monotonic()
                self._require_in_time(ticket, state, started)
        raise StoppedError

    def _require_in_time(self, ticket: Ticket, state: State, started: float | None) -> None:
        target = self._target
        waited = datetime.now(UTC) - (ticket.submitted or ticket.created)
        if state.phase == "pending" and waited.total_seconds() > target.deadline:
            message = f"The job did not start in {target.deadline} s: {state.detail}"
            raise HostError(message, "Try later, or raise `deadline`.", "deadline")
        if started and time.monotonic() - started > target.time_limit:
            message = f"The job did not end in {target.time_limit} s."
            raise HostError(message, "Check its node, or raise `time_limit`.", "deadline")

    def _remove(self, ticket: Ticket, task: Task) -> bool:
        try:
            if ticket.submitted:
                self._backend.remove(ticket)
        except (HostError, OSError) as error:
            task.progress.notice(f"{ticket.name} may be left on {self._name}: {error}")
            return False
        ticket.submitted = None
        return True

    def _require_going(self) -> None:
        if self._stopped.is_set():
            raise StoppedError


def _locked(path: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(path.with_suffix(".lock")).acquire(blocking=False)
    except Timeout:
        message = "Another imagesmith is certifying this image on this target."
        raise HostError(message, "Let it finish.", "in-progress") from None


def _lost(why: str) -> HostError:
    return HostError(f"The job was lost: {why}.", "Certify again.", "job-lost")


def _refused(why: str) -> HostError:
    remedy = "Change the target, or the rules of its namespace."
    if "runAsNonRoot" in why:
        remedy = "Give the image a USER that is a number other than 0, or the target `run_as_user`."
    return HostError(f"The cluster does not admit the job: {why}", remedy, "target-error")
