"""Writes all that another host needs for a run, and later takes in its result."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from imagesmith import naming, paths
from imagesmith.certify.certifier import Certifier, Options, Result
from imagesmith.certify.reuse import last_run
from imagesmith.engine.gpus import Host
from imagesmith.engine.interface import Engine, Image
from imagesmith.errors import HostError, InputError
from imagesmith.fleet.packing import new_ticket, node_script, stage, suite_for
from imagesmith.fleet.results import conclude, from_script, read_output
from imagesmith.fleet.ticket import Ticket, read_ticket, ticket_path
from imagesmith.network import Network
from imagesmith.own_checks import CheckFile
from imagesmith.registry.access import pull_from


def export(
    certifier: Certifier,
    image: Image,
    reference: str,
    archs: Sequence[int],
    out: Path,
    repository: str | None,
    network: Network,
    report: Callable[[str], None],
) -> list[Path]:
    """A script for each arch. The image lies beside them, unless it goes to `repository`."""
    folder, scripts = out / naming.folder_of(reference), []
    folder.mkdir(parents=True, exist_ok=True)
    for script in folder.glob("certify-sm*.sh"):  # what is left of another image would mislead
        if image.id.encode() not in script.read_bytes():
            (folder / f"result-{script.stem.removeprefix('certify-')}.log").unlink(missing_ok=True)
            script.unlink()
    archive = None if repository else _save(certifier.engine, image, folder / "image.tar")
    for arch in archs:
        ticket = new_ticket(certifier, image, reference, arch, "another host", "export")
        stage(certifier.engine, image, ticket, repository, network, report)
        ticket.archive = archive
        ticket.save(ticket_path("exports", ticket.name))
        scripts.append(folder / f"certify-sm{arch}.sh")
        text = node_script(ticket, suite_for(certifier, image, ticket), "auto")
        paths.write_atomically(scripts[-1], text, mode=0o755)
    return scripts


def _save(engine: Engine, image: Image, path: Path) -> str:
    digest = hashlib.sha256()
    paths.remove_partial_files(path.parent)
    with paths.replacing(path) as file, closing(engine.save(image.id)) as chunks:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


def read_result(path: Path) -> tuple[Ticket, bytes]:
    try:
        output = read_output(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Name a result.") from None
    named = re.search(rb"(?m)^[0-9a-f]{32} job (imagesmith-[0-9a-f]{16})\r?$", output)
    if not named:
        raise InputError(f"{path} is not a result.", "Give the file that certify-smNN.sh wrote.")
    if not (ticket := read_ticket(ticket_path("exports", named[1].decode()))):
        remedy = "Import it where it was exported, with the same IMAGESMITH_HOME."
        raise InputError(f"{path} answers no export that is on record here.", remedy)
    return ticket, output


def take_in(engine: Engine, ticket: Ticket, output: bytes, network: Network) -> Result:
    """On the terms of the export. A second import changes nothing."""
    if (named := engine.image(ticket.reference)) and named.id != ticket.image_id:
        message = f"{ticket.reference} has been rebuilt or retagged since it was exported."
        raise HostError(message, "Export it again.", "wrong-digest")
    image = engine.image(ticket.image_id) or _fetch(engine, ticket, network)
    checks = tuple(CheckFile(c.name, c.framework, c.functions, c.sha256) for c in ticket.own_checks)
    options = Options(ticket.policy, interpreter=ticket.interpreter, extensions=ticket.extensions)
    certifier = Certifier(engine, Host(), replace(options, checks=checks))
    fingerprint = hashlib.sha256(output).hexdigest()
    certificate, path = last_run(ticket.config_digest, ticket.arch) or (None, None)
    if certificate and (path, fingerprint) == (ticket.certificate, ticket.imported):
        return certifier.keep_again(image, certificate, path)
    if fingerprint == ticket.imported:
        message = "This result was imported before, and there is a later word on the image."
        raise HostError(message, "See `imagesmith list`.", "superseded")
    result = conclude(certifier, image, ticket, from_script(output, ticket))
    ticket.certificate, ticket.imported = result.certificate, fingerprint
    ticket.save(ticket_path("exports", ticket.name))
    return result


def _fetch(engine: Engine, ticket: Ticket, network: Network) -> Image:
    if not ticket.pinned:
        remedy = "Load the export's image.tar into the engine, and import again."
        raise HostError(f"{ticket.reference} has been removed here.", remedy, "image-missing")
    image = pull_from(engine, ticket.pinned, ticket.config_digest, network)
    if ticket.reference.startswith(f"{naming.REPOSITORY}:") and not engine.image(ticket.reference):
        engine.tag(image.id, ticket.reference)
        return replace(image, tags=(*image.tags, ticket.reference))
    return image
