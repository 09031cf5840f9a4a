"""Prepares a run on another host: its ticket, its image, its sandbox, and a node's script."""

import base64
import gzip
import json
import re
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith.compat import capabilities, forward
from imagesmith.compat.tables import bundled
from imagesmith.compat.toolkits import first_driver
from imagesmith.engine import sandbox_rules
from imagesmith.engine.interface import Engine, EngineError, Sandbox
from imagesmith.engine.upload import upload, uploaded
from imagesmith.gpu import access, passthrough
from imagesmith.gpu.access import GpuPassthrough
from imagesmith.model.arch import dotted
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.labels import ENTRYPOINT_LABEL
from imagesmith.model.platform import host_platform
from imagesmith.model.start import Start
from imagesmith.oci.archive import as_archive
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import opened
from imagesmith.runners.interface import Request
from imagesmith.runners.session import handover_seconds
from imagesmith.runners.start import start_image
from imagesmith.runners.suite_files import (
    HOME,
    SCRATCH,
    WATCHER,
    in_home,
    job_files,
    job_for,
    suite_checks,
    suite_hash,
)
from imagesmith.runners.ticket import Ticket
from imagesmith.suite.child import MOST_OUTPUT

_KINDS_WITH_A_SCRIPT = ("slurm", "export")  # of target, where node.sh starts the container
_NEEDED_IMAGE_VARIABLES = ("LD_LIBRARY_PATH", capabilities.VARIABLE, *sandbox_rules.PROXY_VARIABLES)
_DEVICE = "@DEVICE@"  # node.sh puts the GPU that it finds in its place


def new_ticket(request: Request, target: str, kind: str) -> Ticket:
    """Returns a ticket that records the request, for a run on the target of this name and kind."""
    image, options = request.image, request.options
    if kind == "kubernetes" and not re.fullmatch(r"[\d:]*", options.policy.user or ""):
        raise InputError("A pod takes no user or group by name.", "Give --user as numbers.")
    ticket = Ticket(
        target=target,
        kind=kind,
        reference=request.reference,
        image_id=image.id,
        config_digest=request.config_digest,
        platform=image.platform,
        arch=request.arch,
        working_dir=image.working_dir,
        suite=suite_hash(),
        suite_checks=suite_checks(),
        own_checks=request.user_checks,
        policy=options.policy,
        interpreter=options.interpreter,
        extensions=options.extensions,
        timeout=options.timeout,
        workloads=request.asked_workloads,
        mounts=request.mounts,
        inherited=request.variables_without_values,
        environment=request.environment,
    )
    for name in _NEEDED_IMAGE_VARIABLES:
        if name in image.env:
            ticket.image_env[name] = image.env[name]
    if kind in _KINDS_WITH_A_SCRIPT:
        ticket.compat_driver = request.compat_driver()
    if request.runs_without_python():
        ticket.start = f"{WATCHER}/watch"
    if image.entrypoint and options.entrypoint != "auto":
        ticket.entrypoint = "used" if options.entrypoint == "use" else "skipped"
    return ticket


def sandbox_for(ticket: Ticket, gpu: GpuPassthrough) -> Sandbox:
    """Returns the sandbox in which another host runs the ticket's suite.

    It has no files, because each kind of target has its own way to bring the suite along.
    """
    return Sandbox(
        ticket.pinned or ticket.image_id,
        [f"{HOME}/{ticket.start}"],
        through_entrypoint=ticket.entrypoint == "used",
        scratch=SCRATCH,
        gpu=gpu.for_image(ticket.image_env),
        mounts={target: Path(source) for target, source in ticket.mounts.items()},
        image_env=ticket.image_env,
        working_dir=ticket.working_dir,
        user=ticket.policy.user,
        read_only=ticket.policy.read_only,
    )


def stage(
    engine: Engine,
    request: Request,
    ticket: Ticket,
    suite: Mapping[str, bytes],
    repository: str | None,
    network: Network,
    report: Callable[[str], None],
) -> None:
    """Starts the image's own command here, and pushes the image if `repository` is given.

    It notes in the ticket how that start went, whether the suite goes through the entrypoint, and
    the image's name in the registry.
    """
    image = request.image
    report("starting the image's own command")
    ticket.own_start = start_image(engine, request)
    if image.entrypoint and ticket.entrypoint == "none":
        ticket.entrypoint = _choose_entrypoint(engine, image, ticket, suite)
    if repository:
        with opened(Reference.parse(repository), network, pushes=True) as registry:
            manifest = uploaded(registry, image, ticket.config_digest)
            if manifest is None:
                manifest = upload(engine, registry, image, ticket.config_digest, report)
            ticket.pinned = str(registry.reference.at(manifest.digest))
            ticket.plain_http = registry.transport.scheme == "http"


def _choose_entrypoint(
    engine: Engine, image: Image, ticket: Ticket, suite: Mapping[str, bytes]
) -> Literal["used", "skipped"]:
    """Decides whether a node is to start the suite through the image's entrypoint.

    Raises HostError if the entrypoint may be a wrapper that fails only for lack of a GPU, since a
    run without its set-up would mislead.
    """
    if _entrypoint_runs_its_command(engine, image, ticket, suite):
        return "used"
    start = ticket.own_start
    # The checks need no set-up in an image that is as its matrix made it.
    is_from_matrix = image.labels.get(ENTRYPOINT_LABEL) == json.dumps(list(image.entrypoint))
    if is_from_matrix or (start and _shows_no_wrapper(start)):
        return "skipped"
    raise HostError(
        "The image's entrypoint does not run the command that it is given, on this host.",
        "If it will on a node, pass --entrypoint use. Otherwise pass --entrypoint skip.",
        "entrypoint-unknown",
    )


def _shows_no_wrapper(start: Start) -> bool:
    """Returns True if the command cannot be executed anywhere, or got as far as an application."""
    return bool(start.unexecutable or start.raised or start.kept_running)


def _entrypoint_runs_its_command(
    engine: Engine, image: Image, ticket: Ticket, suite: Mapping[str, bytes]
) -> bool:
    """Starts the image here, and returns True if its entrypoint runs the command that it gets.

    An image for another platform cannot be tried, and is assumed to do so.
    """
    if image.platform != str(host_platform()):
        return True
    if ticket.start == "start":
        files = {"start": f"#!/bin/sh\necho {ticket.token}\n".encode()}
    else:  # there may be no shell, and the watcher first prints the token
        files = {name: suite[name] for name in (ticket.start, f"{WATCHER}/job")}
    command = [f"{HOME}/{ticket.start}"]
    sandbox = Sandbox(image.id, command, through_entrypoint=True, files=in_home(files))

    recent_output = b""
    with suppress(EngineError), engine.run(sandbox) as (output, stop):
        timer = threading.Timer(handover_seconds(image, ticket.own_start), stop)
        timer.start()
        try:
            for stdout, _ in output:
                recent_output = recent_output[-100:] + stdout
                if ticket.token.encode() in recent_output:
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
    suite_archive: Path | None = None,
) -> str:
    """Returns the bash script that runs the ticket's job on a node: node.sh, with its settings.

    The script holds the suite's files, unless `suite_archive` is given. Then the files are written
    to that path, where the node must be able to read them. `setup` has shell lines to run first.
    """
    settings = {
        **_job_settings(ticket, runtime),
        **_sandbox_settings(ticket),
        **_gpu_settings(ticket),
        **_compat_driver_settings(ticket),
    }
    assignments = [_bash_assignment(name, value) for name, value in settings.items()]

    packed_suite = gzip.compress(as_archive(suite), 6, mtime=0)
    if suite_archive:
        paths.write_atomically(suite_archive, packed_suite, mode=0o600)
        unpack = f'suite() {{ tar -xzof {shlex.quote(str(suite_archive))} -C "$1"; }}'
    else:
        text = base64.encodebytes(packed_suite).decode()
        unpack = f"suite() {{\n    base64 -d <<'END' | tar -xzof - -C \"$1\"\n{text}END\n}}"

    template = Path(__file__).with_name("node.sh").read_text()
    head, _, body = template.partition("\n# SETTINGS\n")
    return "\n".join([head, *assignments, unpack, setup, body])


def _job_settings(ticket: Ticket, runtime: str) -> dict[str, str | Sequence[str]]:
    """Returns the variables that tell node.sh what to run, and how to report."""
    result_file = f"result-sm{ticket.arch}.log" if ticket.kind == "export" else ""
    return {
        "job": ticket.name,
        "token": ticket.node_token,
        "runtime": runtime,
        "pinned": ticket.pinned or "",
        "plain_http": "yes" if ticket.plain_http else "",
        "archive_hash": ticket.archive or "",
        "image_id": ticket.image_id,
        "capability": dotted(ticket.arch),
        "result": result_file,
        "most_output": str(MOST_OUTPUT),
        "environment": ticket.environment or "",
        "mounted_paths": list(ticket.mounts.values()),
        "inherited": ticket.inherited,
    }


def _sandbox_settings(ticket: Ticket) -> dict[str, str | Sequence[str]]:
    """Returns the variables that give node.sh the sandbox in each runtime, apart from the GPU."""
    sandbox = sandbox_for(ticket, GpuPassthrough("chosen on the node"))
    return {
        "start": sandbox.command[0],
        "needs_engine": "yes" if sandbox.user or sandbox.read_only else "",
        "suite_folder": HOME,
        "scratch_folder": SCRATCH,
        "docker_flags": sandbox_rules.docker_flags(sandbox),
        "proxy_variables": sandbox_rules.PROXY_VARIABLES,
        "podman_flags": sandbox_rules.podman_flags(sandbox),
        "apptainer_arguments": sandbox_rules.apptainer_arguments(sandbox),
        "pyxis_flags": sandbox_rules.pyxis_flags(sandbox),
    }


def _gpu_settings(ticket: Ticket) -> dict[str, str | Sequence[str]]:
    """Returns the variables with which node.sh passes a GPU through as `gpu.passthrough` does."""
    by_flag = access.by_gpus_flag(_DEVICE).for_image(ticket.image_env)
    by_runtime = access.by_nvidia_runtime(_DEVICE).for_image(ticket.image_env)
    return {
        "gpus_mode_flags": sandbox_rules.gpu_flags(by_flag),
        "runtime_mode_flags": sandbox_rules.gpu_flags(by_runtime),
        "cdi_mode_flags": sandbox_rules.gpu_flags(access.by_cdi(f"{access.CDI_KIND}={_DEVICE}")),
        "direct_mode_flags": sandbox_rules.gpu_flags(access.NO_GPU),  # node.sh adds the files
        "toolkit_variables": [f"{name}={value}" for name, value in by_flag.env.items()],
        "cdi_kind": access.CDI_KIND,
        "podman_cdi_folders": "\n".join(map(str, access.CDI_FOLDERS)),
        "shared_devices": " ".join(passthrough.SHARED_DEVICES),
        "jetson_devices": " ".join(f"/dev/{pattern}" for pattern in passthrough.JETSON_DEVICES),
        "driver_library": passthrough.DRIVER_LIBRARY.pattern,
        "driver_folder": passthrough.DRIVER_FOLDER,
    }


def _compat_driver_settings(ticket: Ticket) -> dict[str, str]:
    """Returns the variables from which node.sh decides whether the image's own libcuda runs.

    This is `forward.takes_over` in two halves, as only the node knows its driver and its model.
    """
    compat = ticket.compat_driver
    branches = []
    if compat:
        listed_branches = map(str, compat.branches)
        branches = [branch for branch in listed_branches if forward.is_swapped_in(compat, branch)]
    facts = bundled("forward")
    every_model_fits = ticket.arch in facts["archs"]
    return {
        "compat_branches": " ".join(branches),
        "compat_oldest_driver": first_driver(ticket.arch) or "0",
        "compat_models": "" if every_model_fits else "\n".join(facts["models"]),
        "compat_library_path": passthrough.compat_library_path(ticket.image_env),
    }


def _bash_assignment(name: str, value: str | Sequence[str]) -> str:
    """Returns the line of bash that sets a variable to a text, or to an array of words."""
    if isinstance(value, str):
        return f"{name}={shlex.quote(value)}"
    return f"{name}=({shlex.join(value)})"
