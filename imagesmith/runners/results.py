"""Reads what a node sent back, and checks which GPU and image really ran."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from imagesmith._util.text import last_lines, printable, some
from imagesmith.diagnose.explain.diagnosis import diagnose_text
from imagesmith.model.errors import HostError
from imagesmith.model.finding import Finding
from imagesmith.model.record import Place, Record, TestedGpu
from imagesmith.oci.image import Image
from imagesmith.runners.container import l4t_mismatch
from imagesmith.runners.interface import NO_ENGINE, Run
from imagesmith.runners.session import Listener
from imagesmith.runners.ticket import Ticket
from imagesmith.suite.child import MOST_OUTPUT

_REFUSED = "refused_"  # starts the key of a fact that says why one GPU mode did not work


@dataclass(frozen=True)
class Report:
    """What came back from a job: its raw output, and facts about where and how it ran."""

    output: bytes
    # What was seen from outside the container. The keys are those that node.sh prints with `say`.
    facts: Mapping[str, str] = field(default_factory=dict)


class _SeenGpu(BaseModel):
    """A GPU as the suite saw it inside the container."""

    uuid: str
    name: str
    arch: int
    integrated: bool


class _GpusEvent(BaseModel):
    """The suite's event that lists the GPUs it saw, and the GPU that it chose."""

    gpus: list[_SeenGpu]
    chosen: _SeenGpu | None
    driver: str | None = None
    l4t: str | None = None
    error: str = ""


def read_output(path: Path) -> bytes:
    """Reads a file of node.sh's output, up to the suite's limit and the script's own lines."""
    with path.open("rb") as file:
        return file.read(MOST_OUTPUT + (1 << 16))


def from_script(output: bytes, ticket: Ticket) -> Report:
    """Returns the report for node.sh's output, with the facts that the script printed in it."""
    facts = {}
    for key, value in re.findall(rb"(?m)^%b (\w+) (.*?)\r?$" % ticket.node_token.encode(), output):
        facts[key.decode()] = printable(value.decode(errors="replace"))[:600]
    return Report(output, facts)


def read_run(image: Image, ticket: Ticket, report: Report) -> Run:
    """Converts a node's report to a run that can be judged.

    Raises HostError if the job broke off, or ran another image. If the suite did not use the right
    GPU, the run's record has that as its trouble.
    """
    facts = report.facts
    node = facts.get("node") or ticket.target
    if "trouble" in facts or "end" not in facts:
        last_line = last_lines(report.output[-2000:].decode(errors="replace"), 1)[:200]
        trouble = facts.get("trouble") or f"the job broke off. {last_line}"
        raise explained(f"On the host {node}: {trouble}")
    if not ticket.environment:  # for an environment, the judge compares the hash
        _require_the_image(ticket, facts, node)

    listener = _replay_events(ticket, report)
    record = listener.record
    gpu = None
    if not record.trouble:
        outcome = _check_gpu(listener.gpus_event, image, ticket, facts, node)
        if isinstance(outcome, Finding):
            record.trouble = outcome
        else:
            gpu = outcome
            record.refused_access = _refused_modes(facts)
    return Run(
        record,
        gpu,
        engine=NO_ENGINE if ticket.environment else facts.get("runtime", ticket.kind),
        asked=ticket.created,
        place=Place(kind=ticket.kind, node=node, job=ticket.name, converted=facts.get("converted")),
    )


def explained(message: str, code: str = "job-lost") -> HostError:
    """Returns the error for trouble on the way to a run, which says nothing about the image.

    If the message shows a known fault of the GPU or the driver, the error has its remedy.
    """
    causes = diagnose_text(message).errors
    if causes and causes[0].finding.code.startswith(("gpu-", "driver-")):
        cause = causes[0].finding
        return HostError(f"{message} {cause.message}", cause.remedy, cause.code)
    return HostError(message, "Fix that, and certify again.", code)


def _require_the_image(ticket: Ticket, facts: Mapping[str, str], node: str) -> None:
    """Raises HostError unless the node says that it ran the ticket's image.

    A runtime names an image by its config or its manifest, and may have written a manifest of its
    own as it loaded our archive. A runtime that converts the image names its source.
    """
    if "converted" in facts:
        reported = facts.get("source", "")
        accepted = [ticket.pinned, ticket.archive]
    else:
        reported = facts.get("image", "")[-64:]
        names = (ticket.config_digest, ticket.image_id, ticket.pinned, facts.get("loaded"))
        accepted = [name[-64:] for name in names if name]
    if reported not in accepted:
        other_image = reported or "an image that it did not name"
        message = f"{node} ran {other_image}, not {ticket.config_digest}."
        raise HostError(message, "Check the registry, and any mirror of it.", "wrong-digest")


def _replay_events(ticket: Ticket, report: Report) -> Listener:
    """Feeds the suite's lines in the report to a listener, and returns that listener."""
    access = report.facts.get("access", ticket.kind)
    record = Record(suite=ticket.suite, suite_checks=ticket.suite_checks, gpu_access=access)
    record.entrypoint_skipped = ticket.entrypoint == "skipped"
    record.start = ticket.own_start
    listener = Listener(ticket.token, record, lambda _: None)
    suite_output = re.sub(rb"(?m)^%b .*$" % ticket.node_token.encode(), b"", report.output)
    listener.listen(iter([(suite_output + b"\n", b"")]), lambda: None, patience=60)
    listener.record.seconds = listener.seconds
    return listener


def _refused_modes(facts: Mapping[str, str]) -> dict[str, str]:
    """Returns the runtime's reason for each GPU mode that the node tried in vain."""
    refusals = {}
    for key, reason in facts.items():
        if key.startswith(_REFUSED) or key == "cdi":  # the script of release 0.1.0 prints `cdi`
            refusals[key.removeprefix(_REFUSED)] = reason
    return refusals


def _check_gpu(
    event: object, image: Image, ticket: Ticket, facts: Mapping[str, str], node: str
) -> TestedGpu | Finding:
    """Returns the GPU that the suite used, or else a finding that says why it does not count.

    `event` is the suite's list of the GPUs that it saw. The GPU must have the ticket's arch, be the
    GPU that the job was given, and have a known driver.
    """
    try:
        seen = _GpusEvent.model_validate(event)
    except ValidationError:
        message = "The suite did not say which GPUs it saw."
        return Finding("suite-broke-off", message, "Certify again.")
    gpu = seen.chosen
    if gpu is None or gpu.arch != ticket.arch:
        return _no_gpu_of_arch(seen, ticket.arch, node)

    driver = seen.driver
    if gpu.integrated and seen.l4t:
        driver = f"L4T {seen.l4t}"
    if facts.get("gpu", gpu.uuid) != gpu.uuid:
        problem = f"the suite used {gpu.uuid}, and the job was given {facts['gpu']}"
    elif not driver:
        problem = "the driver's version could not be read"
    else:
        tested = TestedGpu(name=gpu.name, uuid=gpu.uuid, driver=driver)
        return l4t_mismatch(image, seen.l4t) or tested
    return Finding("gpu-not-visible", f"On {node}, {problem}.", "Certify on another node.")


def _no_gpu_of_arch(seen: _GpusEvent, arch: int, node: str) -> Finding:
    """Returns the finding for a suite that saw no GPU of the arch that it needed."""
    if seen.gpus:
        why = "it saw only " + some(f"{gpu.name} (sm_{gpu.arch})" for gpu in seen.gpus)
    else:
        why = f"it saw none ({seen.error or 'none was given'})"
    message = f"On {node}, the checks needed an sm_{arch} GPU, and {why}."
    remedy = "Check how the target maps this arch, and that containers there get a GPU."
    return Finding("gpu-not-visible", message, remedy)
