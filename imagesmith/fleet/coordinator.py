"""Sends each image and arch to a target, waits, and judges what comes back.

Every job has a ticket on disk before it is submitted. So a coordinator that was killed finds its
jobs again, and the certificates of those that it had finished.
"""

import hashlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from imagesmith.certify.certifier import Certifier, Result
from imagesmith.certify.reuse import last_run
from imagesmith.engine.interface import Engine, Image
from imagesmith.errors import HostError, StoppedError, as_error
from imagesmith.fleet import targets
from imagesmith.fleet.backend import Backend
from imagesmith.fleet.packing import new_ticket, stage, suite_for
from imagesmith.fleet.results import Report, conclude
from imagesmith.fleet.ticket import Ticket, read_ticket, ticket_path
from imagesmith.fleet.watcher import Watcher
from imagesmith.network import Network
from imagesmith.progress import Progress

_TRIES = 3  # at fetching a result
SILENT_ROUNDS = 20  # for which a scheduler or host may fail to answer
_REMEMBERED = timedelta(days=1)  # a job that a killed coordinator had finished
_QUESTION = {"target", "kind", "reference", "config_digest", "arch", "suite", "own_checks"}
_QUESTION |= {"policy", "interpreter", "extensions", "timeout", "entrypoint"}


def backend_for(target: targets.Target, local: Engine) -> Backend:
    if isinstance(target, targets.Slurm):
        from imagesmith.fleet.slurm import Slurm

        return Slurm(target)
    if isinstance(target, targets.Kubernetes):
        from imagesmith.fleet.kubernetes import Kubernetes

        return Kubernetes(target)
    from imagesmith.fleet.engines import Engines

    return Engines(target, local)


class Coordinator:
    """`certify` is for many threads at once."""

    def __init__(
        self,
        name: str,
        target: targets.Target,
        backend: Backend,
        certifier: Certifier,
        network: Network,
        progress: Progress,
    ) -> None:
        self._name, self._target, self._backend = name, target, backend
        self._certifier, self._network, self._progress = certifier, network, progress
        self._stopped = certifier.engine.aborted
        self._watcher = Watcher(backend, target.poll, self._stopped)
        self._in_flight = threading.Semaphore(target.max_jobs)
        self._local_work = threading.Semaphore(2)  # pushes and scans
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._finished: list[Path] = []

    def certify(self, image: Image, reference: str, arch: int, task: str) -> Result:
        """Raises HostError if no result came back, which says nothing about the image."""
        fresh = new_ticket(self._certifier, image, reference, arch, self._name, self._target.kind)
        key = hashlib.sha256(fresh.model_dump_json(include=_QUESTION).encode()).hexdigest()[:32]
        path = ticket_path("jobs", key)
        with self._alone_with(path):
            ticket = read_ticket(path)
            if ticket and ticket.certificate:
                if result := self._judged_earlier(image, ticket):
                    self._finished.append(path)
                    return result
                ticket = None
            if ticket is None:
                self._backend.require(ticket := fresh)
                self._stage(image, ticket, task)
            return self._see_through(image, ticket, path, task)

    def certify_all(self, image: Image, reference: str, archs: Sequence[int]) -> list[Result]:
        def on(arch: int) -> Result:
            task = f"{reference} on sm_{arch}"
            try:
                result = self.certify(image, reference, arch, task)
            except (HostError, OSError) as error:
                found = as_error(error).finding
                result = Result(arch, "error", (found,), image=reference, image_id=image.id)
            self._progress.done(task, result.verdict)
            return result

        with ThreadPoolExecutor(len(archs)) as pool:
            try:
                return list(pool.map(on, archs))
            except BaseException:
                self._certifier.engine.abort()
                raise

    def close(self) -> None:
        """The command has ended, so that its next use is a new question."""
        for path in self._finished:
            path.unlink(missing_ok=True)

    @contextmanager
    def _alone_with(self, path: Path) -> Iterator[None]:
        try:
            held = FileLock(path.with_suffix(".lock")).acquire(blocking=False)
        except Timeout:
            message = "Another imagesmith is certifying this image on this target."
            raise HostError(message, "Let it finish.", "in-progress") from None
        with held:
            yield

    def _judged_earlier(self, image: Image, ticket: Ticket) -> Result | None:
        if not self._certifier.options.reuse or datetime.now(UTC) - ticket.created > _REMEMBERED:
            return None
        certificate, path = last_run(ticket.config_digest, ticket.arch) or (None, None)
        if not certificate or path != ticket.certificate or certificate.verdict == "error":
            return None
        return self._certifier.keep_again(image, certificate, path)

    def _stage(self, image: Image, ticket: Ticket, task: str) -> None:
        self._progress.stage(task, "waiting")
        with self._turns[image.id], self._local_work:
            self._require_going()
            self._progress.stage(task, "pushing" if self._target.registry else "preparing")
            engine, tell = self._certifier.engine, self._teller(task)
            stage(engine, image, ticket, self._target.registry, self._network, tell)

    def _see_through(self, image: Image, ticket: Ticket, path: Path, task: str) -> Result:
        self._progress.stage(task, "waiting")
        try:
            with self._backend.room_for(ticket), self._in_flight:
                self._require_going()
                report = self._run(image, ticket, path, task)
            self._progress.stage(task, "judging")
            with self._local_work:
                result = conclude(self._certifier, image, ticket, report)
            ticket.certificate = result.certificate
            ticket.save(path)
            self._finished.append(path)
            return result
        finally:
            # A job that could not be removed keeps its ticket, so that the next run finds it.
            if self._remove(ticket) and not ticket.certificate:
                path.unlink(missing_ok=True)

    def _run(self, image: Image, ticket: Ticket, path: Path, task: str) -> Report:
        is_known = ticket.submitted and self._exists(ticket)
        if not is_known:
            ticket.submitted = datetime.now(UTC)
            ticket.save(path)
            self._progress.stage(task, "submitting")
            suite = suite_for(self._certifier, image, ticket)
            self._backend.submit(ticket, image, suite, self._teller(task))
        try:
            self._wait(ticket, task)
        except HostError:  # before its place goes to another job
            self._remove(ticket)
            raise
        for _ in range(_TRIES - 1):
            with suppress(HostError, OSError):
                return self._backend.report(ticket)
            self._stopped.wait(self._target.poll)
            self._require_going()
        return self._backend.report(ticket)

    def _exists(self, ticket: Ticket) -> bool:
        with closing(self._watcher.watch(ticket)) as states:
            for count, state in enumerate(states):
                if state.phase != "unknown":
                    return state.phase != "absent"
                if count >= SILENT_ROUNDS:
                    raise _lost(state.detail)
        raise StoppedError

    def _wait(self, ticket: Ticket, task: str) -> None:
        target, shown, silent, started = self._target, None, 0, None
        with closing(self._watcher.watch(ticket)) as states:
            for state in states:
                if state.phase == "ended":
                    return
                silent = silent + 1 if state.phase == "unknown" else 0
                if state.phase in ("lost", "absent") or silent > SILENT_ROUNDS:
                    raise _lost(state.detail or "it is gone")
                if state != shown:
                    self._progress.stage(task, f"{state.phase} {state.detail[:60]}".strip())
                    shown = state
                waited = (datetime.now(UTC) - (ticket.submitted or ticket.created)).total_seconds()
                if state.phase == "pending" and waited > target.deadline:
                    message = f"The job did not start in {target.deadline} s: {state.detail}"
                    raise HostError(message, "Try later, or raise `deadline`.", "deadline")
                started = started or (time.monotonic() if state.phase == "running" else None)
                if started and time.monotonic() - started > target.time_limit:
                    message = f"The job did not end in {target.time_limit} s."
                    raise HostError(message, "Check its node, or raise `time_limit`.", "deadline")
        raise StoppedError

    def _remove(self, ticket: Ticket) -> bool:
        try:
            if ticket.submitted:
                self._backend.remove(ticket)
        except (HostError, OSError) as error:
            self._progress.notice(f"{ticket.name} may be left on {self._name}: {error}")
            return False
        ticket.submitted = None
        return True

    def _require_going(self) -> None:
        if self._stopped.is_set():
            raise StoppedError

    def _teller(self, task: str) -> Callable[[str], None]:
        return lambda text: self._progress.detail(task, text)


def _lost(why: str) -> HostError:
    return HostError(f"The job was lost: {why}.", "Certify again.", "job-lost")
