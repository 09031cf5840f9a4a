"""The steps of `run`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from imagesmith.model.answers import picking as answers
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.options.picking import Wish
from imagesmith.pick.gpu_flags import gpu_flags, start_of_command
from imagesmith.store.entry import Entry
from imagesmith.workflows.pick import Picker


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """Which image to start, and how."""

    wish: Wish
    command: Sequence[str]  # empty for the image's own
    container_flags: Sequence[str]  # for the engine's `run`
    gpu_access: str
    tty: bool
    dry_run: bool
    start: Callable[[list[str]], int]  # runs the engine's command line, and returns its exit code


def run(request: RunRequest, engine_name: str, progress: Progress) -> answers.Run:
    """Picks the best certified image for this host, and starts it with the host's GPUs."""
    picker = Picker(request.wish, engine_name, progress, may_download=True)
    picked = picker.choose()
    answer = picker.report(picked)
    if not (picked.winner and picked.reference):
        return answers.Run(**vars(answer))

    engine = picker.local_images.engine
    entry = picked.winner.entry(picked.need)
    image = _find_or_pull(picker, picked.reference, entry, may_pull=not request.dry_run)
    command_line = start_of_command(engine.program(), request.tty)
    proven_access = _proven_gpu_access(entry)
    command_line += gpu_flags(
        engine, picker.host, image, request.gpu_access, proven_access, entry.compat_driver
    )
    command_line += request.container_flags
    command_line.append(image.id if image else picked.reference)
    command_line += request.command
    exit_code = None
    if not request.dry_run:
        exit_code = request.start(command_line)
    return answers.Run(**vars(answer), command=tuple(command_line), exit_code=exit_code)


def _find_or_pull(picker: Picker, reference: str, entry: Entry, may_pull: bool) -> Image | None:
    """Returns the image from the engine. If it is not there, pulls it when that is allowed."""
    engine = picker.local_images.engine
    image = engine.image(entry.config_digest) or engine.image(reference)
    is_in_a_registry = "@" in reference
    if image is None and may_pull and is_in_a_registry:
        from imagesmith.engine.registry_access import pull_from  # slow to import

        picker.progress.notice(f"Pulling {reference}.")
        image = pull_from(engine, reference, entry.config_digest, picker.trust.network)
    return image


def _proven_gpu_access(entry: Entry) -> str | None:
    """Returns how the GPU was passed through when this host certified the image, if it did."""
    if not entry.path:
        return None
    gpu_access: str | None = json.loads(entry.path.read_bytes())["record"]["gpu_access"]
    return gpu_access
