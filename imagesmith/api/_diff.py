"""`diff`."""

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from imagesmith._util import paths
from imagesmith._util.text import some
from imagesmith.compat.archs import is_tegra, known_archs
from imagesmith.history.changes import changes
from imagesmith.history.snapshot import Snapshot, snapshot_of
from imagesmith.model import answers
from imagesmith.model.errors import InputError, UnsatisfiableError
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.progress import Progress, Task
from imagesmith.model.verdict import CheckResult
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Words, command, engine_name
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.targets import Opened, reading
from imagesmith.workflows.fleet import named_gpus
from imagesmith.workflows.scanner import counting
from imagesmith.workflows.subjects import Subject, Subjects

if TYPE_CHECKING:
    from imagesmith.store.certificate import Certificate


@command
def diff(
    old: File,
    new: File,
    *,
    arch: Words = None,
    fleet: File | None = None,
    platform: str | None = None,
    key: Files = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Diff:
    """Lists what differs between two targets of `scan`. What could explain a failure is first."""
    progress = progress or Progress()
    named = named_gpus(arch, fleet, progress)
    names, keys = (
        (arguments.word("old", old), arguments.word("new", new)),
        arguments.words("key", key),
    )
    with closing(Subjects(named, None, platform, engine_name(engine), progress)) as subjects:
        both = [_only(name, subjects.of_target(name, needs_gpus=False)) for name in names]
        gpus = named or [FleetGpu(each) for each in known_archs() if not is_tegra(each)]
        before, after = (_snapshot(each, gpus, platform, keys, progress) for each in both)
    return answers.Diff(
        old=names[0],
        new=names[1],
        changes=tuple(answers.Change(**vars(each)) for each in changes(before, after)),
        tested_on=tuple(map(str, sorted(before.checks.keys() & after.checks.keys()))),
        findings=tuple(dict.fromkeys(finding for each in both for finding in each.unread)),
    )


def _only(name: str, found: Sequence[Subject]) -> Subject:
    if len(found) > 1:
        message = f"{name} stands for several images: {some((each.name for each in found), 3)}."
        raise InputError(message, "Name one image, or one --arch.")
    return found[0]


def _snapshot(
    subject: Subject,
    gpus: Sequence[FleetGpu],
    platform: str | None,
    keys: Sequence[str],
    progress: Progress,
) -> Snapshot:
    if subject.error:
        raise subject.error
    if subject.open is None:
        why = subject.refusals[0]
        raise UnsatisfiableError(
            f"{subject.name} gives no image. {why.message}", why.remedy, why.code
        )
    task = Task(progress, subject.name)
    task.stage("scanning")
    with reading(subject.name):
        opened = subject.open()
        inventory = Inventory(opened.read(counting(task.detail)), platform)
    runs = {**_published(opened, keys, progress), **_stored(opened)}
    checks: dict[int, Sequence[CheckResult]] = {arch: run.checks for arch, run in runs.items()}
    return snapshot_of(inventory, gpus, checks)


def _stored(opened: Opened) -> "dict[int, Certificate]":
    """Returns this host's latest run of it on a GPU of each arch, whatever the verdict."""
    if not (opened.image and (paths.state_dir() / "certificates").is_dir()):
        return {}
    from imagesmith.store.certificate import read_certificate  # these are slow to import
    from imagesmith.store.ledger import read_ledger

    digest = opened.engine.config_digest(opened.image) if opened.engine else opened.image.id
    entries = sorted(read_ledger(digest).entries, key=lambda entry: entry.created)
    latest = {entry.arch: entry.path for entry in entries if entry.gpu}
    return {arch: run for arch, path in latest.items() if (run := read_certificate(path))}


def _published(opened: Opened, keys: Sequence[str], progress: Progress) -> "dict[int, Certificate]":
    if not (opened.remote and keys):
        return {}
    from imagesmith.oci.registry import well_formed  # these are slow to import
    from imagesmith.publish.evidence import evidence_for
    from imagesmith.publish.trust import Trust

    registry, manifest = opened.remote
    with well_formed(registry.reference):
        found = evidence_for(registry, manifest, Trust(progress, keys).keys)
    return {arch: signed.certificate for arch, signed in found.valid.items()}
