"""Certifies stored images again, on the terms of their certificates."""

from collections.abc import Collection
from dataclasses import replace

from imagesmith._util.network import Network
from imagesmith.certify.certifier import Certifier
from imagesmith.certify.result import Result, error_result
from imagesmith.engine.registry_access import pull_from
from imagesmith.model.errors import HostError, ImagesmithError
from imagesmith.model.labels import EXTENSIONS_LABEL, read_checks_label
from imagesmith.model.progress import Task
from imagesmith.model.workload import Inputs, ReadyWorkload
from imagesmith.oci.image import Image
from imagesmith.store.certificate import read_certificate
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger
from imagesmith.store.tags import certified_tags


def due(ledger: Ledger, archs: Collection[int]) -> list[Entry]:
    """Lists the last certified or inspected run of each image and arch, unless it is withdrawn."""
    standing, found = ledger.standing(), {}
    for entry in sorted(ledger.entries, key=lambda e: (e.verdict == "certified", e.created)):
        is_withdrawn = standing[entry.config_digest][entry.arch].verdict == "withdrawn"
        if entry.arch in archs and entry.verdict in ("certified", "inspected") and not is_withdrawn:
            found[entry.config_digest, entry.arch] = entry
    return list(found.values())


def certify_again(
    certifier: Certifier,
    entry: Entry,
    ledger: Ledger,
    network: Network,
    task: Task,
) -> Result:
    """One image's trouble is that image's result, and stops no other."""
    places = [publication.pinned for publication in ledger.published(entry)]
    try:
        image = certifier.engine.image(entry.image_id)
        if image is None and not places:
            raise HostError("The image has been removed.", "Build it again.", "image-missing")
        image = image or pull_from(certifier.engine, places[0], entry.config_digest, network)
        return _certify(certifier, entry, image, task)
    except ImagesmithError as error:
        return error_result(entry.arch, error, entry.reference)


def _certify(certifier: Certifier, entry: Entry, image: Image, task: Task) -> Result:
    earlier = read_certificate(entry.path)
    if earlier is None:
        remedy = "Run `imagesmith certify` on the image."
        raise HostError(f"{entry.path} is damaged.", remedy, "unreadable")
    wanted = {file.name for file in earlier.own_checks}
    given = tuple(file for file in certifier.options.checks if file.name in wanted)
    at_hand = {file.name for file in (*read_checks_label(image.labels), *given)}
    if lacking := sorted(wanted - at_hand):
        message = f"It was certified with {lacking[0]}.py, which the image does not carry."
        raise HostError(message, "Give that file with --checks.", "not-run")
    labelled = image.labels.get(EXTENSIONS_LABEL, "").split()
    options = replace(
        certifier.options,
        policy=earlier.policy,
        checks=given,
        workloads=tuple(ReadyWorkload(each, Inputs()) for each in earlier.own_workloads),
        extensions=tuple(name for name in earlier.scan.extensions if name not in labelled),
        interpreter=earlier.record.python,
    )
    # It is the same image, so it keeps the name that it had, whatever its tags are now.
    if entry.is_cell:
        own = certified_tags(entry.name, entry.arch, entry.config_digest, moving=False)
        image = image.with_tags(*own)
    return replace(certifier, options=options).certify(image, entry.reference, entry.arch, task)
