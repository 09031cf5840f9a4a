"""The steps of `diff`."""

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from imagesmith._util import paths
from imagesmith._util.text import some
from imagesmith.compat.archs import is_tegra, known_archs
from imagesmith.history.changes import changes
from imagesmith.history.snapshot import Snapshot, snapshot_of
from imagesmith.model.answers import upgrading as answers
from imagesmith.model.errors import InputError, UnsatisfiableError
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.progress import Progress, Task
from imagesmith.options.gpus import GpuChoice
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.targets import Opened, reading
from imagesmith.workflows.fleet import named_gpus
from imagesmith.workflows.scanner import counting
from imagesmith.workflows.subjects import Subject, Subjects

if TYPE_CHECKING:
    from imagesmith.store.certificate import Certificate


def diff(
    old: str,
    new: str,
    engine_name: str,
    progress: Progress,
    *,
    gpu_choice: GpuChoice | None = None,
    platform: str | None = None,
    public_keys: Sequence[str] = (),
) -> answers.Diff:
    """Scans two targets, and returns what differs. With no GPU named, every known arch counts."""
    gpus: Sequence[FleetGpu] = ()
    if gpu_choice:
        gpus = named_gpus(gpu_choice.arch, gpu_choice.fleet, progress)
    with closing(Subjects(gpus, None, platform, engine_name, progress)) as finder:
        old_subject = _find_one_subject(finder, old)
        new_subject = _find_one_subject(finder, new)
        if not gpus:
            gpus = [FleetGpu(arch) for arch in known_archs() if not is_tegra(arch)]
        before = _take_snapshot(old_subject, gpus, platform, public_keys, progress)
        after = _take_snapshot(new_subject, gpus, platform, public_keys, progress)
    archs_with_both_runs = sorted(before.checks.keys() & after.checks.keys())
    return answers.Diff(
        old=old,
        new=new,
        changes=tuple(answers.Change(**vars(change)) for change in changes(before, after)),
        tested_on=tuple(map(str, archs_with_both_runs)),
        findings=tuple(dict.fromkeys(old_subject.unread + new_subject.unread)),
    )


def _find_one_subject(finder: Subjects, target: str) -> Subject:
    """Returns the one thing to scan for the target. Refuses a target that stands for several."""
    subjects = finder.of_target(target, needs_gpus=False)
    if len(subjects) > 1:
        names = some((subject.name for subject in subjects), 3)
        message = f"{target} stands for several images: {names}."
        raise InputError(message, "Name one image, or one --arch.")
    return subjects[0]


def _take_snapshot(
    subject: Subject,
    gpus: Sequence[FleetGpu],
    platform: str | None,
    public_keys: Sequence[str],
    progress: Progress,
) -> Snapshot:
    """Scans the subject, and returns what `diff` compares, with the checks of its known runs."""
    if subject.error:
        raise subject.error
    if subject.open is None:
        refusal = subject.refusals[0]
        message = f"{subject.name} gives no image. {refusal.message}"
        raise UnsatisfiableError(message, refusal.remedy, refusal.code)
    task = Task(progress, subject.name)
    task.stage("scanning")
    with reading(subject.name):
        opened = subject.open()
        inventory = Inventory(opened.read(counting(task.detail)), platform)
    certificates = _published_certificates(opened, public_keys, progress)
    certificates.update(_stored_certificates(opened))
    checks = {arch: certificate.checks for arch, certificate in certificates.items()}
    workloads = {arch: certificate.record.workloads for arch, certificate in certificates.items()}
    return snapshot_of(inventory, gpus, checks, workloads)


def _stored_certificates(opened: Opened) -> "dict[int, Certificate]":
    """Returns this host's latest GPU run of the image for each arch, whatever the verdict."""
    if not (opened.image and (paths.state_dir() / "certificates").is_dir()):
        return {}
    from imagesmith.store.certificate import read_certificate  # these are slow to import
    from imagesmith.store.ledger import read_ledger

    digest = opened.image.id
    if opened.engine:
        digest = opened.engine.config_digest(opened.image)
    oldest_first = sorted(read_ledger(digest).entries, key=lambda entry: entry.created)
    latest_paths = {entry.arch: entry.path for entry in oldest_first if entry.gpu}
    certificates = {}
    for arch, path in latest_paths.items():
        certificate = read_certificate(path)
        if certificate:
            certificates[arch] = certificate
    return certificates


def _published_certificates(
    opened: Opened, public_keys: Sequence[str], progress: Progress
) -> "dict[int, Certificate]":
    """Returns, by arch, the certificates in the image's registry that one of the keys signed."""
    if not (opened.remote and public_keys):
        return {}
    from imagesmith.oci.registry import well_formed  # these are slow to import
    from imagesmith.publish.evidence import evidence_for
    from imagesmith.publish.trust import Trust

    registry, manifest = opened.remote
    with well_formed(registry.reference):
        evidence = evidence_for(registry, manifest, Trust(progress, public_keys).keys)
    return {arch: signed.certificate for arch, signed in evidence.valid.items()}
