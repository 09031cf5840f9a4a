"""`run`."""

import json
import subprocess
from collections.abc import Callable

from imagesmith.api._picker import Picker
from imagesmith.model import answers
from imagesmith.model.choices import GPU_ACCESS
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.options.groups import read
from imagesmith.options.picking import Wish
from imagesmith.pick.gpu_flags import gpu_flags
from imagesmith.store.entry import Entry


@command
def run(
    words: Words = None,
    *,
    framework: Words = None,
    cuda: Word | None = None,
    python: str | None = None,
    matrix: File | None = None,
    sources: Words = None,
    key: Files = None,
    explain: bool = False,
    gpu_access: str = "auto",
    volume: Words = None,
    env: Words = None,
    publish: Words = None,
    workdir: Words = None,
    user: Words = None,
    network: Words = None,
    tty: bool = False,
    dry_run: bool = False,
    start: Callable[[list[str]], int] = subprocess.call,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Run:
    """Runs `words` in the best certified image, with this host's GPUs.

    `start` is given the engine's command line, and returns its exit code.
    """
    passed_on = {
        "volume": volume,
        "env": env,
        "publish": publish,
        "workdir": workdir,
        "user": user,
        "network": network,
    }
    picker = Picker(
        read(Wish, locals()), engine_name(engine), progress or Progress(), may_download=True
    )
    picked = picker.pick()
    answer = picker.answer(picked)
    if not (picked.winner and picked.reference):
        return answers.Run(**vars(answer))

    entry = picked.winner.entry(picked.need)
    image = _fetch(picker, picked.reference, entry, pull=not dry_run)
    line = [picker.engine.program(), "run", "--rm", "--interactive"]
    if tty:
        line.append("--tty")
    access = arguments.one_of("gpu_access", gpu_access, GPU_ACCESS)
    proven = _proven_access(entry)
    line += gpu_flags(picker.engine, picker.host, image, access, proven, entry.compat_driver)
    for flag, given in passed_on.items():
        line += [f"--{flag}={value}" for value in arguments.words(flag, given)]
    line += [image.id if image else picked.reference, *arguments.words("words", words)]
    exit_code = None if dry_run else start(line)
    return answers.Run(**vars(answer), command=tuple(line), exit_code=exit_code)


def _fetch(picker: Picker, reference: str, entry: Entry, pull: bool) -> Image | None:
    engine = picker.engine
    image = engine.image(entry.config_digest) or engine.image(reference)
    if image is None and pull and "@" in reference:
        from imagesmith.engine.registry_access import pull_from

        picker.progress.notice(f"Pulling {reference}.")
        image = pull_from(engine, reference, entry.config_digest, picker.trust.network)
    return image


def _proven_access(entry: Entry) -> str | None:
    """Returns how the GPU was passed through when the image was certified here."""
    return json.loads(entry.path.read_bytes())["record"]["gpu_access"] if entry.path else None
