"""Runs the suite in a container on this host."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from imagesmith.compat import forward
from imagesmith.compat.jetpack import jetpack_of, same_line
from imagesmith.engine.interface import Engine
from imagesmith.gpu.access import NO_GPU, GpuPassthrough
from imagesmith.gpu.discovery import Gpu, Host, no_instance
from imagesmith.gpu.lock import lock_gpu
from imagesmith.gpu.passthrough import passthroughs, variables_that_hide_others, with_compat_driver
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.labels import L4T_LABEL
from imagesmith.model.progress import Task
from imagesmith.model.record import Record, TestedGpu
from imagesmith.oci.image import Image
from imagesmith.runners.interface import Conclude, Request, Run, Runner
from imagesmith.runners.session import run_suite
from imagesmith.runners.start import start_image
from imagesmith.runners.suite_files import Harvest, Job, job_for, suite_hash
from imagesmith.store.certificate import Certificate
from imagesmith.store.ledger import next_time
from imagesmith.store.save import Saved
from imagesmith.suite.catalog import GIB

_NOT_STARTED = ("suite-broke-off", "engine-error")


@dataclass(frozen=True)
class ContainerRunner(Runner):
    """Runs the suite in a container of a local engine, on a GPU of this host if one fits."""

    engine: Engine
    host: Host

    def capacity(self) -> int:
        """Returns the number of this host's GPUs, each of which runs one suite at a time."""
        return len(self.host.gpus)

    def would_repeat(self, request: Request, earlier: Certificate, path: Path) -> bool:
        """Returns True if `earlier` ran on a GPU that would be used now, with fitting options."""
        record, options = earlier.record, request.options
        if self.host.trouble:
            return False
        if gpus := self.host.gpus_for(request.arch):
            if earlier.gpu not in [tested_gpu(gpu) for gpu in gpus]:
                return False
            if options.gpu_access not in ("auto", record.gpu_access):
                return False
        elif earlier.gpu is not None:
            return False
        skips_entrypoint = options.entrypoint == "skip"
        has_choice = request.image.entrypoint and options.entrypoint != "auto"
        if has_choice and record.entrypoint_skipped != skips_entrypoint:
            return False
        if any(workload.variables or workload.mounts for workload in earlier.own_workloads):
            return False  # their values and contents are not stored
        return _ended_within(record, options.timeout)

    def run(self, request: Request, task: Task, conclude: Conclude) -> Saved:
        """Locks a GPU of the request's arch, runs the suite, and passes the run to `conclude`."""
        gpus = self.host.gpus_for(request.arch)
        task.stage("certifying" if gpus else "inspecting")
        with lock_gpu(gpus, task.detail, self._is_aborted) as gpu:
            requested_at = next_time(request.config_digest, request.arch)
            record = self._run_suite(request, gpu, task.detail)
        engine = f"{self.engine.name} {self.engine.version()}"
        return conclude(Run(record, tested_gpu(gpu) if gpu else None, engine, requested_at))

    def exercise(
        self, request: Request, gpu: Gpu, harvest: Harvest, report: Callable[[str], None]
    ) -> Record:
        """Runs the request's workloads only to collect their compile caches in `harvest`.

        Nothing is judged, stored or tagged.
        """
        with lock_gpu([gpu], report, self._is_aborted):
            return self._run_suite(request, gpu, report, harvest)

    def why_no_gpu(self, arch: int) -> Finding:
        return no_gpu_here(self.host, arch)

    def _is_aborted(self) -> bool:
        return self.engine.aborted.is_set()

    def _run_suite(
        self,
        request: Request,
        gpu: Gpu | None,
        report: Callable[[str], None],
        harvest: Harvest | None = None,
    ) -> Record:
        """Runs the suite in the image, and tries again without Python if the image has none.

        The scan takes long, so it is asked about Python only if the suite did not start.
        """
        if gpu is None:
            request = replace(request, workloads=())
        for path in request.mounts.values():
            if not Path(path).exists():
                raise InputError(f"There is no {path} to mount.", "Check the path.")
        request = request.with_variables_of(os.environ)
        job = replace(job_for(request, report), harvest=harvest)
        record = self._run_job(request, job, gpu, report)
        did_not_start = record.trouble and not record.python and record.trouble.code in _NOT_STARTED
        if did_not_start and request.runs_without_python():
            return self._run_job(request, job_for(request, report, has_python=False), gpu, report)
        return record

    def _run_job(
        self, request: Request, job: Job, gpu: Gpu | None, report: Callable[[str], None]
    ) -> Record:
        """Runs the job on the GPU, or with no GPU. If the host cannot, the record says why."""
        if trouble := _why_host_cannot_run(request.image, self.host, gpu):
            return _record_of_no_run(trouble)
        if gpu is None:
            return self._start_and_test(request, job, NO_GPU, None, report)
        return self._run_in_first_working_mode(request, job_on(gpu, job), gpu, report)

    def _start_and_test(
        self,
        request: Request,
        job: Job,
        way: GpuPassthrough,
        gpu: Gpu | None,
        report: Callable[[str], None],
    ) -> Record:
        """Starts the image's own command, and runs the job. Each has a container of its own.

        The command goes first if there is a GPU, since it may take all of that GPU's memory. It
        also goes first if there is an entrypoint, since it shows how long to wait for that.
        """
        image = request.image
        if job.harvest:
            return run_suite(self.engine, image, way, job, report)
        if way != NO_GPU or image.entrypoint:
            report("starting the image's own command")
            limits = variables_that_hide_others(way, [gpu]) if gpu else {}
            start = start_image(self.engine, request, replace(way, env={**way.env, **limits}))
            record = run_suite(self.engine, image, way, job, report, start)
        else:
            with ThreadPoolExecutor(1) as pool:
                starting = pool.submit(start_image, self.engine, request)
                try:
                    record = run_suite(self.engine, image, way, job, report)
                    start = starting.result()
                except KeyboardInterrupt:
                    self.engine.abort()  # or the pool would wait for the command
                    raise
        record.start = start
        return record

    def _run_in_first_working_mode(
        self, request: Request, job: Job, gpu: Gpu, report: Callable[[str], None]
    ) -> Record:
        """Runs the job with each way of passing the GPU through, until the suite sees the GPU."""
        access = request.options.gpu_access
        modes = [*self.engine.gpu_modes(), "direct"]
        if access != "auto":
            modes = [mode for mode in modes if mode == access]
        cdi_folders = self.engine.cdi_folders()

        message = f"This host cannot give a GPU to {self.engine.name} with --gpu-access {access}."
        record = _record_of_no_run(Finding("gpu-not-visible", message, "Try another --gpu-access."))
        refusals: dict[str, str] = {}
        for way in passthroughs(gpu, modes, self.host.driver_folder, cdi_folders=cdi_folders):
            report(f"starting on {gpu.name}")
            # In the other modes, NVIDIA's toolkit loads the image's own libcuda.
            if way.mode == "direct" and _runs_on_compat_driver(request, gpu):
                way = with_compat_driver(way, request.image.env)
            record = self._start_and_test(request, job, way, gpu, report)
            if record.probe and record.probe.gpu:
                record.refused_access = refusals
                break
            refusals[way.mode] = _why_no_gpu_was_seen(record)
        return record


def _ended_within(record: Record, timeout: float) -> bool:
    """Returns True if every check and workload ended by itself within `timeout` seconds."""
    for workload in record.workloads:
        if workload.exit_code is None or workload.seconds > timeout:
            return False
    for attempt in record.attempts:
        if attempt.status == "hung" or attempt.seconds > timeout:
            return False
    return all(process.status != "hung" for process in record.processes)


def _runs_on_compat_driver(request: Request, gpu: Gpu) -> bool:
    """Returns True if the image's own libcuda is to run on this GPU, in place of the host's."""
    return forward.takes_over(request.compat_driver(), gpu.driver, gpu.arch, gpu.name)


def _why_no_gpu_was_seen(record: Record) -> str:
    """Returns the best explanation that a record has for a run which did not reach its GPU."""
    if record.trouble:
        return record.trouble.message
    if record.probe and record.probe.detail:
        return record.probe.detail
    return "the container saw no GPU"


def no_gpu_here(host: Host, arch: int) -> Finding:
    """Returns the finding that says no kernel ran, because the host has no GPU of this arch."""
    others = ", ".join(f"sm_{other}" for other in host.archs)
    inventory = f"only {others}" if others else "no NVIDIA GPU"
    return Finding(
        "no-gpu",
        f"No kernel was run: this host has {inventory}.",
        f"To certify the image, run `imagesmith certify` on a host with an sm_{arch} GPU.",
    )


def tested_gpu(gpu: Gpu) -> TestedGpu:
    """Returns the name, UUID and driver of the GPU, as a certificate records them."""
    return TestedGpu(name=gpu.name, uuid=gpu.uuid, driver=gpu.driver)


def l4t_mismatch(image: Image, host_l4t: str | None) -> Finding | None:
    """Returns a finding if a Jetson image is for another line of L4T than the host runs.

    Such an image works only on its own line, because the host supplies some of its libraries.
    """
    l4t = image.labels.get(L4T_LABEL)
    if l4t and host_l4t and not same_line(l4t, host_l4t):
        message = f"The image is for L4T {l4t}, and this Jetson runs {host_l4t}."
        return Finding("driver-mismatch", message, "Build it for this host's JetPack.")
    return None


def _why_host_cannot_run(image: Image, host: Host, gpu: Gpu | None) -> Finding | None:
    """Returns why the suite cannot run in the image on this GPU, or with no GPU. None if it can."""
    if gpu:
        if mismatch := l4t_mismatch(image, host.l4t):
            return mismatch
        return no_instance(gpu) if gpu.lacks_an_instance else None
    l4t = image.labels.get(L4T_LABEL)
    jetpack = jetpack_of(l4t) if l4t else None
    if jetpack and jetpack.mounts_cuda:
        message = f"An image for {jetpack} gets CUDA from its host, so it cannot be inspected here."
        return Finding("gpu-not-visible", message, "Certify it on the Jetson.")
    return host.trouble


def _record_of_no_run(trouble: Finding) -> Record:
    """Returns the record of a suite that was not started, because of `trouble`."""
    return Record(suite=suite_hash(), suite_checks={}, gpu_access="none", trouble=trouble)


def job_on(gpu: Gpu, job: Job) -> Job:
    """Returns the job, set up to use this GPU of this host."""
    # No source says that a Jetson takes a UUID there. The judge compares the UUID all the same.
    visible_device = str(gpu.index) if gpu.integrated else gpu.uuid
    return replace(job, gpu=visible_device, lanes=_lanes_on(gpu))


def _lanes_on(gpu: Gpu) -> int:
    """Returns how many of the suite's processes may run on the GPU at once.

    Each lane holds a CUDA context and a core, and the largest check needs 7 GiB beside them.
    """
    if gpu.exclusive or (gpu.free_memory or 0) < 12 * GIB:
        return 1
    return min(4, len(os.sched_getaffinity(0)))
