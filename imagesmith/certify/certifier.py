"""Certifies one image for one arch: picks the GPU, runs the suite, judges, stores and tags."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from imagesmith import naming
from imagesmith.certify import keeping
from imagesmith.certify.causes import setup_of
from imagesmith.certify.certificate import Certificate, Place, TestedOn
from imagesmith.certify.drawing_up import Evidence, declared_by, draw_up
from imagesmith.certify.ledger import next_time, read_ledger
from imagesmith.certify.record import Record
from imagesmith.certify.reuse import last_run, terms_of, would_repeat
from imagesmith.certify.scanning import Scan, scan_image
from imagesmith.certify.session import Harvest, Job, run_suite, suite_hash
from imagesmith.certify.turns import turn_on
from imagesmith.certify.verdicts import CheckResult, OwnChecks, Policy, Question, Verdict
from imagesmith.engine.gpus import Gpu, Host
from imagesmith.engine.handover import handovers
from imagesmith.engine.interface import NO_GPU, Engine, Image
from imagesmith.errors import InputError
from imagesmith.explain.setup import Setup
from imagesmith.facts.jetpack import jetpack_of, same_line
from imagesmith.findings import Finding
from imagesmith.own_checks import CheckFile
from imagesmith.scan.images import require_whole
from imagesmith.suite.catalog import GIB


@dataclass(frozen=True)
class Options:
    policy: Policy = field(default_factory=Policy)
    gpu_access: str = "auto"
    timeout: float = 120
    extensions: tuple[str, ...] = ()
    interpreter: str | None = None
    checks: tuple[CheckFile, ...] = ()  # beside those that the image carries
    entrypoint: str = "auto"  # or use or skip, on another host
    reuse: bool = False  # judge the last run again, where a new one would only repeat it


@dataclass(frozen=True)
class Result:
    """The outcome for one image and arch. A cell that could not be built has no image."""

    arch: int
    verdict: Verdict
    findings: tuple[Finding, ...]
    cell: str | None = None
    image: str | None = None
    image_id: str | None = None
    checks: tuple[CheckResult, ...] = ()
    certified_tags: tuple[str, ...] = ()
    driver_floor: str | None = None
    gpu: TestedOn | None = None
    seconds: float | None = None
    certificate: Path | None = None
    log: Path | None = None
    setup: Setup | None = None  # of the first framework, as it ran
    ran_at: datetime | None = None  # of an earlier run, if that was judged again
    ran_on: Place | None = None


@dataclass(frozen=True)
class Certifier:
    engine: Engine
    host: Host
    options: Options

    def certify(
        self, image: Image, reference: str, arch: int, report: Callable[[str], None]
    ) -> Result:
        require_whole(self.engine, image)
        gpus, digest = self.host.gpus_for(arch), self.engine.config_digest(image)
        if self.options.reuse and not self.host.trouble:
            here = list(map(TestedOn.of, gpus))
            if result := self._judge_again(image, digest, reference, arch, here):
                return result
        scanning = _in_background(partial(self.scan, image, arch))
        with turn_on(gpus, report, self._is_aborted) as gpu:
            asked = next_time(digest, arch)
            record = self._run(image, gpu, report)
        report("scanning")
        evidence = Evidence(digest, TestedOn.of(gpu) if gpu else None, record, scanning.result())
        return self.keep(image, self.judged(image, reference, arch, evidence), asked=asked)

    def _is_aborted(self) -> bool:
        return self.engine.aborted.is_set()

    def scan(self, image: Image, arch: int) -> Scan:
        return scan_image(self.engine, image, arch, self.options.extensions)

    def exercise(
        self, image: Image, gpu: Gpu, harvest: Harvest, report: Callable[[str], None]
    ) -> Record:
        """Runs the suite for the files that it leaves. Nothing is judged, stored or tagged."""
        with turn_on([gpu], report, self._is_aborted):
            return self._run(image, gpu, report, harvest)

    def judged(self, image: Image, reference: str, arch: int, evidence: Evidence) -> Certificate:
        certificate = draw_up(
            image,
            reference,
            self.question(image, arch, evidence.gpu),
            evidence,
            f"{self.engine.name} {self.engine.version()}",
        )
        certificate.terms = terms_of(self.options.interpreter, self.options.extensions)
        if certificate.verdict == "inspected":
            certificate.findings.insert(0, self._no_such_gpu(arch))
        return certificate

    def question(self, image: Image, arch: int, gpu: TestedOn | None) -> Question:
        own = tuple(
            OwnChecks(f.name, f.framework, f.functions, f.sha256) for f in self.own_checks(image)
        )
        return Question(
            arch, gpu.uuid if gpu else None, declared_by(image), self.options.policy, own
        )

    def _judge_again(
        self, image: Image, digest: str, reference: str, arch: int, gpus: Sequence[TestedOn]
    ) -> Result | None:
        """From the last run's raw results, if a new run would be the same one."""
        options, question = self.options, self.question(image, arch, None)
        earlier, path = last_run(digest, arch) or (None, None)
        terms = terms_of(options.interpreter, options.extensions)
        if not earlier or not would_repeat(
            earlier, question, gpus, terms, options.gpu_access, options.timeout
        ):
            return None
        scan = earlier.scan if earlier.terms == terms else self.scan(image, arch)
        evidence = Evidence(digest, earlier.gpu, earlier.record, scan)
        again = self.judged(image, reference, arch, evidence)
        if again.verdict == "error":  # that says nothing of the image, so it is asked anew
            return None
        again.engine, again.ran_on = earlier.engine, earlier.ran_on
        if (
            again.model_copy(update={"created": earlier.created, "judged": earlier.judged})
            == earlier
        ):
            return self.keep_again(image, earlier, path)
        # It keeps the time of its run.
        again.judged, again.created = again.created, next_time(digest, arch, earlier.created)
        since = earlier.created + timedelta(microseconds=1)  # a fault found after that stands
        return replace(self.keep(image, again, asked=since), ran_at=again.created)

    def keep_again(self, image: Image, certificate: Certificate, path: Path | None) -> Result:
        return replace(self.keep(image, certificate, path), ran_at=certificate.created)

    def keep(
        self,
        image: Image,
        certificate: Certificate,
        path: Path | None = None,
        asked: datetime | None = None,
    ) -> Result:
        """Stores it unless it has a `path`, and makes the tags say what it says."""
        arch, subject, findings = int(certificate.arch), certificate.image, [*certificate.findings]
        path, tags = keeping.keep(
            self.engine, image, certificate, path, asked or certificate.created
        )
        if certificate.verdict in ("failed", "jit-only"):
            findings += read_ledger().still_published(subject.config_digest, arch)
        return Result(
            arch,
            certificate.verdict,
            tuple(findings),
            cell=subject.cell,
            image=subject.reference,
            image_id=image.id,
            checks=tuple(certificate.checks),
            certified_tags=tuple(tags),
            driver_floor=certificate.driver_floor,
            gpu=certificate.gpu,
            seconds=certificate.record.seconds,
            certificate=path,
            ran_on=certificate.ran_on,
            setup=next((setup_of(p) for p in certificate.record.processes if p.versions), None),
        )

    def own_checks(self, image: Image) -> tuple[CheckFile, ...]:
        files = {file.name: file for file in naming.read_checks_label(image.labels)}
        for file in self.options.checks:
            if files.setdefault(file.name, file) != file:
                message = f"The image carries other checks under the name {file.name}.py."
                raise InputError(message, "Rename the file given to --checks.")
        return tuple(files.values())

    def _run(
        self,
        image: Image,
        gpu: Gpu | None,
        report: Callable[[str], None],
        harvest: Harvest | None = None,
    ) -> Record:
        options = self.options
        job = Job(
            None,
            options.interpreter,
            options.timeout,
            1,
            options.policy.frameworks,
            self.own_checks(image),
            harvest,
        )
        if trouble := _against_host(image, self.host, gpu):
            return _not_run(trouble)
        if gpu is None:
            if self.host.trouble:
                return _not_run(self.host.trouble)
            return run_suite(self.engine, image, NO_GPU, job, report)
        if gpu.mig:
            message = f"{gpu.name} is split into MIG instances, which imagesmith cannot use."
            return _not_run(Finding("gpu-not-visible", message, "Certify on a whole GPU."))

        access = self.options.gpu_access
        modes = [*self.engine.gpu_modes(), "direct"]
        message = f"This host cannot hand a GPU to {self.engine.name} with --gpu-access {access}."
        record = _not_run(Finding("gpu-not-visible", message, "Try another --gpu-access."))
        # No source says that a Jetson takes a UUID there. The judge compares it all the same.
        job = replace(job, gpu=str(gpu.index) if gpu.integrated else gpu.uuid, lanes=_lanes(gpu))
        usable = [mode for mode in modes if access in ("auto", mode)]
        for handover in handovers(gpu, usable, self.host.driver_folder):
            report(f"starting on {gpu.name}")
            record = run_suite(self.engine, image, handover, job, report)
            no_framework = record.complete and not record.frameworks
            if no_framework or (record.probe and record.probe.gpu):
                break
        return record

    def _no_such_gpu(self, arch: int) -> Finding:
        others = ", ".join(f"sm_{other}" for other in self.host.archs)
        return Finding(
            "no-gpu",
            f"No kernel was run: this host has {f'only {others}' if others else 'no NVIDIA GPU'}.",
            f"To certify the image, run `imagesmith certify` on a host with an sm_{arch} GPU.",
        )


def _in_background(job: Callable[[], Scan]) -> Future[Scan]:
    """Unlike a pool's thread, this one does not hold up the exit after Ctrl-C."""
    future: Future[Scan] = Future()

    def run() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def against_l4t(image: Image, of_host: str | None) -> Finding | None:
    """A Jetson image works only on its own line of L4T, which supplies some of its libraries."""
    l4t = image.labels.get(naming.L4T_LABEL)
    if l4t and of_host and not same_line(l4t, of_host):
        message = f"The image is for L4T {l4t}, and this Jetson runs {of_host}."
        return Finding("driver-mismatch", message, "Build it for this host's JetPack.")
    return None


def _against_host(image: Image, host: Host, gpu: Gpu | None) -> Finding | None:
    l4t = image.labels.get(naming.L4T_LABEL)
    pack = jetpack_of(l4t) if l4t else None
    if gpu:
        return against_l4t(image, host.l4t)
    if pack and pack.mounts_cuda:
        message = f"An image for {pack} gets CUDA from its host, so it cannot be inspected here."
        return Finding("gpu-not-visible", message, "Certify it on the Jetson.")
    return None


def _not_run(trouble: Finding) -> Record:
    return Record(suite=suite_hash(), gpu_access="none", trouble=trouble)


def _lanes(gpu: Gpu) -> int:
    """Each lane holds a CUDA context and a core, and the largest check needs 7 GiB beside them."""
    roomy = not gpu.exclusive and (gpu.free_memory or 0) >= 12 * GIB
    return min(4, len(os.sched_getaffinity(0))) if roomy else 1
