"""Issues the certificate for one run, wherever that took place."""

from collections.abc import Mapping
from dataclasses import replace

from imagesmith import __version__
from imagesmith.certify.covers import covers_of
from imagesmith.certify.judge import judge, swept_frameworks
from imagesmith.certify.judge_driver import own_driver
from imagesmith.certify.judge_framework import components_used, judge_sweep
from imagesmith.certify.judge_workloads import components_of, workload_results
from imagesmith.certify.reuse import terms_of
from imagesmith.compat.archs import is_tegra
from imagesmith.compat.toolkits import driver_floor_of
from imagesmith.model.labels import Origin
from imagesmith.model.record import Versions
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import Question
from imagesmith.model.versions import numbers, series
from imagesmith.oci.image import Image
from imagesmith.runners.interface import Request, Run
from imagesmith.store.certificate import Certificate, Subject
from imagesmith.store.ledger import next_time
from imagesmith.store.projects import was_built_here
from imagesmith.store.tags import certified_tags, has_build_tag, name_of


def issue_certificate(request: Request, run: Run, scan: ScanSummary) -> Certificate:
    record, arch, subject = run.record, request.arch, _subject(request)
    uuid, driver = (run.gpu.uuid, run.gpu.driver) if run.gpu else (None, None)
    asked = (request.options.policy, request.user_checks, request.asked_workloads)
    environment = request.config_digest if request.environment else None
    question = Question(arch, uuid, subject.declared, *asked, environment, driver)
    judgement = judge(record, scan, question)
    loaded = {name: versions for name in record.frameworks if (versions := record.versions(name))}
    components = components_of(record, judgement.checks)
    for name in loaded:
        components.update(components_used(record.checks_on(name), judgement.checks))
    swept = swept_frameworks(record, question)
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
        own_driver=own_driver(record, driver),
        covers=covers_of(record, scan, question, judgement.checks),
        loaded=loaded,
        runtime_ptx=sorted(components),
        checks=list(judgement.checks),
        workloads=list(workload_results(record, question, judgement.checks)),
        sweeps=[judge_sweep(record, name, question)[2] for name in swept if judgement.checks],
        scan=scan,
        record=record,
    )


def _subject(request: Request) -> Subject:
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
            subject.name, subject.cell = origin.name, replace(origin.axes, arch=request.arch).id
    return subject


def _is_the_cells_own(image: Image, origin: Origin, arch: int) -> bool:
    """A cell's name is for its own image on its own arch, not for one that inherits its labels."""
    if arch not in origin.axes.image_archs:
        return False
    if was_built_here(image.id):  # another project of the same name may have taken its tag
        return True
    (certified,) = certified_tags(origin.name, arch, "", moving=False)
    return has_build_tag(image.tags, origin) or any(t.startswith(certified) for t in image.tags)


def _driver_floor(loaded: Mapping[str, Versions], scan: ScanSummary, arch: int) -> str | None:
    """Returns the highest of all that counts, or None if a framework's is not known."""
    floors = []
    for name, versions in loaded.items():
        if versions.cuda and not is_tegra(arch):
            floors.append(driver_floor_of([name], series(versions.cuda), arch))
    if loaded and not any(floors):
        return None
    floors += [floor.driver for floor in scan.floors]
    return max(filter(None, floors), key=numbers, default=None)
