"""Writes all that another host needs for a run, and later takes in its result."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith.certify.image_scan import scan_image
from imagesmith.certify.issue import issue_certificate
from imagesmith.certify.result import Result, result_of
from imagesmith.engine.interface import Engine
from imagesmith.engine.registry_access import pull_from
from imagesmith.model.check_file import CheckFile
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.workload import Inputs, ReadyWorkload
from imagesmith.oci.image import Image
from imagesmith.runners.interface import Options, Request
from imagesmith.runners.job import new_ticket, node_script, stage, suite_for
from imagesmith.runners.results import from_script, read_output, read_run
from imagesmith.runners.ticket import Ticket, read_ticket, ticket_path
from imagesmith.store.certificate import latest_certificate
from imagesmith.store.save import save
from imagesmith.store.tags import REPOSITORY, folder_of


def export(
    engine: Engine,
    requests: Sequence[Request],
    out: Path,
    repository: str | None,
    network: Network,
    report: Callable[[str], None],
) -> list[Path]:
    """Writes a script for each request, to be run on another host. Returns the scripts' paths.

    All requests are for one image. That image is pushed to `repository`, or else saved beside the
    scripts.
    """
    image = requests[0].image
    folder = out / folder_of(requests[0].reference)
    folder.mkdir(parents=True, exist_ok=True)
    _remove_exports_of_other_images(folder, image)
    archive_hash = None
    if not repository:
        archive_hash = _save_image(engine, image, folder / "image.tar")
    scripts = []
    for request in requests:
        ticket = new_ticket(request, "another host", "export")
        suite = suite_for(request, ticket, report)
        stage(engine, request, ticket, suite, repository, network, report)
        ticket.archive = archive_hash
        ticket.save(ticket_path("exports", ticket.name))
        script = folder / f"certify-sm{request.arch}.sh"
        text = node_script(ticket, suite, "auto")
        mode = 0o700 if _may_hold_secrets(request) else 0o755
        paths.write_atomically(script, text, mode=mode)
        scripts.append(script)
    return scripts


def _remove_exports_of_other_images(folder: Path, image: Image) -> None:
    """Deletes the scripts in `folder` that are for another image, as they mislead.

    Their results may not have been imported yet, so those only get another name.
    """
    for script in folder.glob("certify-sm*.sh"):
        if image.id.encode() not in script.read_bytes():
            arch_name = script.stem.removeprefix("certify-")
            result = folder / f"result-{arch_name}.log"
            if result.exists():
                paths.set_aside(result)
            script.unlink()


def _may_hold_secrets(request: Request) -> bool:
    """Returns True if the request's script will hold the value of any workload's variable."""
    return any(any(workload.inputs.variables.values()) for workload in request.workloads)


def _save_image(engine: Engine, image: Image, path: Path) -> str:
    """Saves the image as a tar archive at `path`, and returns the archive's SHA-256."""
    digest = hashlib.sha256()
    paths.remove_partial_files(path.parent)
    with paths.replacing(path) as file, closing(engine.save(image.id)) as chunks:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


def read_result(path: Path) -> tuple[Ticket, bytes]:
    """Reads the file that an exported script wrote. Returns the export's ticket and the output."""
    try:
        output = read_output(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Name a result.") from None
    job_line = re.search(rb"(?m)^[0-9a-f]{32} job (imagesmith-[0-9a-f]{16})\r?$", output)
    if not job_line:
        raise InputError(f"{path} is not a result.", "Give the file that certify-smNN.sh wrote.")
    ticket = read_ticket(ticket_path("exports", job_line[1].decode()))
    if not ticket:
        remedy = "Import it where it was exported, with the same IMAGESMITH_HOME."
        raise InputError(f"{path} belongs to no export that was made here.", remedy)
    return ticket, output


def import_result(engine: Engine, ticket: Ticket, output: bytes, network: Network) -> Result:
    """Judges an exported run's output on the terms of the export, and stores the certificate.

    A second import of the same output changes nothing.
    """
    current_image = engine.image(ticket.reference)
    if current_image and current_image.id != ticket.image_id:
        message = f"{ticket.reference} has been rebuilt or retagged since it was exported."
        raise HostError(message, "Export it again.", "wrong-digest")
    image = engine.image(ticket.image_id) or _pull_exported_image(engine, ticket, network)
    fingerprint = hashlib.sha256(output).hexdigest()
    if fingerprint == ticket.imported:
        return _result_of_first_import(engine, image, ticket)

    checks = tuple(
        CheckFile(file.name, file.framework, file.functions, file.sha256)
        for file in ticket.own_checks
    )
    options = Options(ticket.policy, interpreter=ticket.interpreter, extensions=ticket.extensions)
    workloads = tuple(ReadyWorkload(workload, Inputs()) for workload in ticket.workloads)
    run = read_run(image, ticket, from_script(output, ticket))
    scan = scan_image(engine, image, ticket.arch, options)
    request = Request(
        image,
        ticket.reference,
        ticket.config_digest,
        ticket.arch,
        options,
        checks,
        lambda: scan,
        workloads,
    )
    saved = save(engine, image, issue_certificate(request, run, scan), None, run.asked)
    ticket.certificate = saved.path
    ticket.imported = fingerprint
    ticket.save(ticket_path("exports", ticket.name))
    return result_of(saved, image)


def _result_of_first_import(engine: Engine, image: Image, ticket: Ticket) -> Result:
    """Returns the result of an output that was imported before, unless a later verdict exists."""
    certificate, path = latest_certificate(ticket.config_digest, ticket.arch) or (None, None)
    if not certificate or path != ticket.certificate:
        message = "This result was imported before, and the image has a later verdict."
        raise HostError(message, "See `imagesmith list`.", "superseded")
    saved = save(engine, image, certificate, path, certificate.created)
    return replace(result_of(saved, image), ran_at=certificate.created)


def _pull_exported_image(engine: Engine, ticket: Ticket, network: Network) -> Image:
    """Pulls the image back from the repository that the export pushed it to, and tags it again."""
    if not ticket.pinned:
        remedy = "Load the export's image.tar into the engine, and import again."
        raise HostError(f"{ticket.reference} has been removed here.", remedy, "image-missing")
    image = pull_from(engine, ticket.pinned, ticket.config_digest, network)
    if ticket.reference.startswith(f"{REPOSITORY}:") and not engine.image(ticket.reference):
        engine.tag(image.id, ticket.reference)
        return image.with_tags(ticket.reference)
    return image
