"""Gets an image and the suite ready to travel."""

import base64
import gzip
import shlex
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from imagesmith._util.network import Network
from imagesmith.engine.interface import Engine, Sandbox
from imagesmith.engine.upload import upload, uploaded
from imagesmith.model.arch import dotted
from imagesmith.model.errors import HostError
from imagesmith.model.platform import host_platform
from imagesmith.oci.archive import as_archive
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import opened
from imagesmith.runners.interface import Request
from imagesmith.runners.session import START_SECONDS
from imagesmith.runners.suite_files import HOME, job_files, job_for, suite_checks, suite_hash
from imagesmith.runners.ticket import Ticket
from imagesmith.suite.child import MOST_OUTPUT


def new_ticket(request: Request, target: str, kind: str) -> Ticket:
    image, options = request.image, request.options
    ticket = Ticket(
        target=target,
        kind=kind,
        reference=request.reference,
        image_id=image.id,
        config_digest=request.config_digest,
        platform=image.platform,
        arch=request.arch,
        suite=suite_hash(),
        suite_checks=suite_checks(),
        own_checks=request.user_checks,
        policy=options.policy,
        interpreter=options.interpreter,
        extensions=options.extensions,
        timeout=options.timeout,
    )
    if image.entrypoint and options.entrypoint != "auto":
        ticket.entrypoint = "used" if options.entrypoint == "use" else "skipped"
    return ticket


def stage(
    engine: Engine,
    image: Image,
    ticket: Ticket,
    repository: str | None,
    network: Network,
    report: Callable[[str], None],
) -> None:
    """Notes in the ticket how the image is started, and where it lies if a registry is given."""
    if image.entrypoint and ticket.entrypoint == "none" and not image.starts_an_application:
        # It may need the GPU, and a run without the environment that it sets up would mislead.
        if not _runs_its_command(engine, image, ticket.token):
            raise HostError(
                "The image's entrypoint does not run the command that it is given, on this host.",
                "If it will on a node, pass --entrypoint use. Otherwise pass --entrypoint skip.",
                "entrypoint-unknown",
            )
        ticket.entrypoint = "used"
    if repository:
        with opened(Reference.parse(repository), network) as registry:
            manifest = uploaded(registry, image, ticket.config_digest) or upload(
                engine, registry, image, ticket.config_digest, report
            )
            ticket.pinned = str(registry.reference.at(manifest.digest))
            ticket.plain_http = registry.transport.scheme == "http"


def _runs_its_command(engine: Engine, image: Image, word: str) -> bool:
    """Whether the entrypoint runs its command. One for another platform is taken to."""
    if image.platform != str(host_platform()):
        return True
    tail, script = b"", f"#!/bin/sh\necho {word}\n".encode()
    sandbox = Sandbox(image.id, [f"{HOME}/start"], True, {f"{HOME}/start": script})
    with engine.run(sandbox) as (output, stop):
        (timer := threading.Timer(START_SECONDS, stop)).start()
        try:
            for out, _ in output:
                if word.encode() in (tail := tail[-100:] + out):
                    return True
        finally:
            timer.cancel()
    return False


def suite_for(request: Request, ticket: Ticket) -> dict[str, bytes]:
    """Returns the files of a job that finds its own GPU, by their paths below HOME."""
    return job_files(replace(job_for(request), find_arch=request.arch), ticket.token)


def node_script(ticket: Ticket, suite: Mapping[str, bytes], runtime: str, setup: str = "") -> str:
    """One file that a node runs. It holds the suite, and no secret."""
    settings = {
        "job": ticket.name,
        "token": ticket.node_token,
        "runtime": runtime,
        "pinned": ticket.pinned or "",
        "plain_http": "yes" if ticket.plain_http else "",
        "archive_hash": ticket.archive or "",
        "image_id": ticket.image_id,
        "capability": dotted(ticket.arch),
        "entrypoint": ticket.entrypoint,
        "result": f"result-sm{ticket.arch}.log" if ticket.kind == "export" else "",
        "most_output": str(MOST_OUTPUT),
    }
    packed = base64.encodebytes(gzip.compress(as_archive(suite), mtime=0)).decode()
    head, _, body = Path(__file__).with_name("node.sh").read_text().partition("\n# SETTINGS\n")
    lines = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
    unpack = f"suite() {{\n    base64 -d <<'END' | tar -xzof - -C \"$1\"\n{packed}END\n}}"
    return "\n".join([head, *lines, unpack, setup, body])
