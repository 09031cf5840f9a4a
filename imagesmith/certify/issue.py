"""Issues the certificate for one run, wherever that took place."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from imagesmith import __version__
from imagesmith.certify.covers import covers_of
from imagesmith.certify.judge import judge
from imagesmith.certify.judge_framework import check_jit_components, judge_sweep, swept_frameworks
from imagesmith.certify.judge_setup import own_driver
from imagesmith.certify.judge_workloads import workload_jit_components, workload_results
from imagesmith.certify.reuse import terms_of
from imagesmith.compat.archs import is_tegra
from imagesmith.compat.toolkits import driver_floor_of
from imagesmith.model.labels import Origin
from imagesmith.model.record import Record, Versions
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import CheckResult, Question, Sweep
from imagesmith.model.versions import numbers, series
from imagesmith.oci.image import Image
from imagesmith.runners.interface import Request, Run
from imagesmith.store.certificate import Certificate, Subject
from imagesmith.store.ledger import next_time
from imagesmith.store.projects import was_built_here
from imagesmith.store.tags import certified_tags, has_build_tag, name_of


def issue_certificate(request: Request, run: Run, scan: ScanSummary) -> Certificate:
    """Judges a run and a scan, and returns the certificate. Stores nothing."""
    record, arch = run.record, request.arch
    subject = _subject(request)
    question = _question(request, run, subject)
    judgement = judge(record, scan, question)
    loaded = _loaded_versions(record)
    jit_components = workload_jit_components(record, judgement.checks)
    for name in loaded:
        jit_components.update(check_jit_components(record.checks_on(name), judgement.checks))
    return Certificate(
        created=next_time(request.config_digest, arch),
        imagesmith=__version__,
        terms=terms_of(request.options),
        engine=run.engine,
        image=subject,
        arch=str(arch),
        gpu=run.gpu,
        ran_on=run.place,
        policy=question.policy,
        own_checks=question.own_checks,
        own_workloads=question.workloads,
        verdict=judgement.verdict,
        findings=list(judgement.findings),
        driver_floor=_driver_floor(loaded, scan, arch),
        compat_driver=scan.compat_driver,
        own_driver=own_driver(record, question.host_driver),
        covers=covers_of(record, scan, question, judgement.checks),
        loaded=loaded,
        runtime_ptx=sorted(jit_components),
        checks=list(judgement.checks),
        workloads=list(workload_results(record, scan, question, judgement.checks)),
        sweeps=_sweeps(record, question, judgement.checks),
        scan=scan,
        record=record,
    )


def _question(request: Request, run: Run, subject: Subject) -> Question:
    """Returns the question for the judge: what the request asks, on the GPU that the run had."""
    question = Question(
        arch=request.arch,
        gpu_uuid=None,
        declared=subject.declared,
        policy=request.options.policy,
        own_checks=request.user_checks,
        workloads=request.asked_workloads,
        environment=request.config_digest if request.environment else None,
    )
    if run.gpu:
        return replace(question, gpu_uuid=run.gpu.uuid, host_driver=run.gpu.driver)
    return question


def _loaded_versions(record: Record) -> dict[str, Versions]:
    """Returns the versions of each framework that was imported during the run."""
    loaded = {}
    for name in record.frameworks:
        versions = record.versions(name)
        if versions:
            loaded[name] = versions
    return loaded


def _sweeps(record: Record, question: Question, checks: Sequence[CheckResult]) -> list[Sweep]:
    """Returns which operators each sweep of --deep covered; nothing if no check was judged."""
    if not checks:
        return []
    sweeps = []
    for framework in swept_frameworks(record, question):
        _, _, sweep = judge_sweep(record, framework, question)
        sweeps.append(sweep)
    return sweeps


def _subject(request: Request) -> Subject:
    """Returns the certificate's description of the image: its digest, its names and its claims."""
    image, origin = request.image, request.image.origin
    subject = Subject(
        config_digest=request.config_digest,
        platform=image.platform,
        reference=request.reference,
        id=image.id,
        name=request.reference if request.environment else name_of(request.reference),
        environment=bool(request.environment),
    )
    if origin:
        subject.matrix, subject.declared = origin.matrix, origin.axes.contents
        if _is_the_cells_own(image, origin, request.arch):
            subject.name = origin.name
            subject.cell = replace(origin.axes, arch=request.arch).id
    return subject


def _is_the_cells_own(image: Image, origin: Origin, arch: int) -> bool:
    """Returns True if the image was built as the cell that its labels name, for this arch.

    An image that only inherits those labels from its base must not get the cell's name.
    """
    if arch not in origin.axes.image_archs:
        return False
    if was_built_here(image.id):  # another project of the same name may have taken its tag
        return True
    if has_build_tag(image.tags, origin):
        return True
    (certified_prefix,) = certified_tags(origin.name, arch, "", moving=False)
    return any(tag.startswith(certified_prefix) for tag in image.tags)


def _driver_floor(loaded: Mapping[str, Versions], scan: ScanSummary, arch: int) -> str | None:
    """Returns the oldest driver that runs the frameworks and all the scanned files that count.

    Returns None if frameworks were loaded, and the floor of none of them is known.
    """
    floors = []
    for name, versions in loaded.items():
        if versions.cuda and not is_tegra(arch):
            floors.append(driver_floor_of([name], series(versions.cuda), arch))
    if loaded and not any(floors):
        return None
    floors += [floor.driver for floor in scan.floors]
    return max(filter(None, floors), key=numbers, default=None)
