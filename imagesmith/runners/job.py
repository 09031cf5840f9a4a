"""Gets an image and the suite ready to travel."""

import base64
import gzip
import shlex
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from imagesmith._util import paths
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
from imagesmith.runners.suite_files import (
    HOME,
    WATCHER,
    in_home,
    job_files,
    job_for,
    suite_checks,
    suite_hash,
)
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
        workloads=request.asked_workloads,
        mounts=request.mounts,
        inherited=tuple(
            name
            for w in request.workloads
            for name, value in w.inputs.variables.items()
            if value is None
        ),
        environment=request.environment,
    )
    if request.runs_without_python():
        ticket.start = f"{WATCHER}/watch"
    if image.entrypoint and options.entrypoint != "auto":
        ticket.entrypoint = "used" if options.entrypoint == "use" else "skipped"
    return ticket


def stage(
    engine: Engine,
    image: Image,
    ticket: Ticket,
    suite: Mapping[str, bytes],
    repository: str | None,
    network: Network,
    report: Callable[[str], None],
) -> None:
    """Notes in the ticket how the image is started, and where it lies if a registry is given."""
    if image.entrypoint and ticket.entrypoint == "none" and not image.starts_an_application:
        # It may need the GPU, and a run without the environment that it sets up would mislead.
        if not _runs_its_command(engine, image, ticket, suite):
            raise HostError(
                "The image's entrypoint does not run the command that it is given, on this host.",
                "If it will on a node, pass --entrypoint use. Otherwise pass --entrypoint skip.",
                "entrypoint-unknown",
            )
        ticket.entrypoint = "used"
    if repository:
        with opened(Reference.parse(repository), network, pushes=True) as registry:
            manifest = uploaded(registry, image, ticket.config_digest) or upload(
                engine, registry, image, ticket.config_digest, report
            )
            ticket.pinned = str(registry.reference.at(manifest.digest))
            ticket.plain_http = registry.transport.scheme == "http"


def _runs_its_command(
    engine: Engine, image: Image, ticket: Ticket, suite: Mapping[str, bytes]
) -> bool:
    """Whether the entrypoint runs its command. One for another platform is taken to."""
    if image.platform != str(host_platform()):
        return True
    tail, word = b"", ticket.token
    files = {"start": f"#!/bin/sh\necho {word}\n".encode()}
    if ticket.start != "start":  # there may be no shell, and the watcher first prints the token
        files = {name: suite[name] for name in (ticket.start, f"{WATCHER}/job")}
    sandbox = Sandbox(image.id, [f"{HOME}/{ticket.start}"], True, in_home(files))
    with engine.run(sandbox) as (output, stop):
        (timer := threading.Timer(START_SECONDS, stop)).start()
        try:
            for out, _ in output:
                if word.encode() in (tail := tail[-100:] + out):
                    return True
        finally:
            timer.cancel()
    return False


def suite_for(request: Request, ticket: Ticket, report: Callable[[str], None]) -> dict[str, bytes]:
    """Returns the files of a job that finds its own GPU, by their paths below HOME."""
    job = job_for(request, report, has_python=ticket.start == "start")
    return job_files(replace(job, find_arch=request.arch, entrypoint="auto"), ticket.token)


def node_script(
    ticket: Ticket,
    suite: Mapping[str, bytes],
    runtime: str,
    setup: str = "",
    beside: Path | None = None,
) -> str:
    """One file that a node runs. It holds the suite, unless that is to be written `beside` it."""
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
        "program": ticket.start,
        "environment": ticket.environment or "",
    }
    lists = {
        "mounts": [f"{path}:{to}" for to, path in ticket.mounts.items()],
        "inherited": ticket.inherited,
    }
    packed = gzip.compress(as_archive(suite), 6, mtime=0)
    head, _, body = Path(__file__).with_name("node.sh").read_text().partition("\n# SETTINGS\n")
    lines = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
    lines += [f"{name}=({shlex.join(words)})" for name, words in lists.items()]
    if beside:
        paths.write_atomically(beside, packed, mode=0o600)
        unpack = f'suite() {{ tar -xzof {shlex.quote(str(beside))} -C "$1"; }}'
    else:
        text = base64.encodebytes(packed).decode()
        unpack = f"suite() {{\n    base64 -d <<'END' | tar -xzof - -C \"$1\"\n{text}END\n}}"
    return "\n".join([head, *lines, unpack, setup, body])
