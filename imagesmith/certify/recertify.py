"""Certifies stored images again, on the terms of their certificates."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from imagesmith._util.network import Network
from imagesmith.certify.certifier import Certifier
from imagesmith.certify.result import Result, error_result
from imagesmith.engine.registry_access import pull_from
from imagesmith.model.check_file import CheckFile
from imagesmith.model.errors import HostError, ImagesmithError
from imagesmith.model.labels import EXTENSIONS_LABEL, read_checks_label
from imagesmith.model.progress import Task
from imagesmith.model.workload import Inputs, ReadyWorkload
from imagesmith.oci.image import Image
from imagesmith.store.certificate import Certificate, read_certificate
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger
from imagesmith.store.tags import certified_tags


def due(ledger: Ledger, archs: Collection[int]) -> list[Entry]:
    """Lists the last certified or inspected run of each image and arch, unless it is withdrawn."""
    standing = ledger.standing()
    latest = {}
    # A later entry replaces an earlier one, and any certified run comes after any inspected run.
    in_order = sorted(ledger.entries, key=lambda run: (run.verdict == "certified", run.created))
    for entry in in_order:
        is_withdrawn = standing[entry.config_digest][entry.arch].verdict == "withdrawn"
        if entry.arch in archs and entry.verdict in ("certified", "inspected") and not is_withdrawn:
            latest[entry.config_digest, entry.arch] = entry
    return list(latest.values())


def certify_again(
    certifier: Certifier,
    entry: Entry,
    ledger: Ledger,
    network: Network,
    task: Task,
) -> Result:
    """Certifies the image of a stored entry again, and pulls it first if it is only published.

    An error becomes the image's result, so that the caller can go on with other images.
    """
    places = [publication.pinned for publication in ledger.published(entry)]
    try:
        image = certifier.engine.image(entry.image_id)
        if image is None:
            if not places:
                raise HostError("The image has been removed.", "Build it again.", "image-missing")
            image = pull_from(certifier.engine, places[0], entry.config_digest, network)
        return _certify_on_earlier_terms(certifier, entry, image, task)
    except ImagesmithError as error:
        return error_result(entry.arch, error, entry.reference)


def _certify_on_earlier_terms(
    certifier: Certifier, entry: Entry, image: Image, task: Task
) -> Result:
    """Certifies an image with the policy, checks and workloads of its earlier certificate."""
    earlier = read_certificate(entry.path)
    if earlier is None:
        remedy = "Run `imagesmith certify` on the image."
        raise HostError(f"{entry.path} is damaged.", remedy, "unreadable")
    labelled = image.labels.get(EXTENSIONS_LABEL, "").split()
    options = replace(
        certifier.options,
        policy=earlier.policy,
        checks=_earlier_check_files(earlier, image, certifier.options.checks),
        workloads=tuple(ReadyWorkload(workload, Inputs()) for workload in earlier.own_workloads),
        extensions=tuple(name for name in earlier.scan.extensions if name not in labelled),
        interpreter=earlier.record.python,
    )
    # It is the same image, so it keeps the name that it had, whatever its tags are now.
    if entry.is_cell:
        tags = certified_tags(entry.name, entry.arch, entry.config_digest, moving=False)
        image = image.with_tags(*tags)
    return replace(certifier, options=options).certify(image, entry.reference, entry.arch, task)


def _earlier_check_files(
    earlier: Certificate, image: Image, user_files: Sequence[CheckFile]
) -> tuple[CheckFile, ...]:
    """Returns the files among `user_files` that the earlier certificate was made with.

    Raises HostError if one of its check files is neither among them nor in the image.
    """
    wanted = {file.name for file in earlier.own_checks}
    files = tuple(file for file in user_files if file.name in wanted)
    in_image = {file.name for file in read_checks_label(image.labels)}
    from_user = {file.name for file in files}
    lacking = sorted(wanted - in_image - from_user)
    if lacking:
        message = f"It was certified with {lacking[0]}.py, which the image does not carry."
        raise HostError(message, "Give that file with --checks.", "not-run")
    return files
