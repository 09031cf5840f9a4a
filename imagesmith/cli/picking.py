"""The commands that choose an image: pick and run. They import little, to answer at once."""

import argparse
import json
import os
import shlex
import subprocess
import sys
from typing import TYPE_CHECKING

from imagesmith.certify.entry import Entry
from imagesmith.cli import as_json
from imagesmith.cli.arguments import request
from imagesmith.flows.picking import Picker
from imagesmith.flows.requests import Pick
from imagesmith.progress import Progress
from imagesmith.text import printable

if TYPE_CHECKING:
    from imagesmith.engine.interface import Image


class _Stderr(Progress):
    def notice(self, message: str) -> None:
        print(printable(message), file=sys.stderr)


def pick(options: argparse.Namespace) -> int:
    picker = Picker(request(Pick, options), _Stderr())
    picked = picker.pick()
    fields = picker.tell(picked)
    if options.json:
        as_json.show(fields)
    elif picked.reference:
        print(picked.reference)
    return 0 if picked.reference else 1


def run(options: argparse.Namespace) -> int:
    from imagesmith.advice.launch import gpu_flags

    picker = Picker(request(Pick, options), _Stderr(), may_download=True)
    picked = picker.pick()
    fields = picker.tell(picked)
    if not (picked.winner and picked.reference):
        if options.json:
            as_json.show(fields)
        return 1
    entry, engine = picked.winner.entry(picked.need), picker.engine
    image = _fetch(picker, picked.reference, entry, pull=not options.dry_run)
    words = [engine.program(), "run", "--rm", "--interactive"]
    words += ["--tty"] if os.isatty(0) and os.isatty(1) and not options.json else []
    words += gpu_flags(engine, picker.host, image, options.gpu_access, _proven_access(entry))
    for flag in ("volume", "env", "publish", "workdir", "user", "network"):
        words += [f"--{flag}={value}" for value in getattr(options, flag)]
    words += [image.id if image else picked.reference, *options.words]
    code = None
    if options.json:
        code = None if options.dry_run else subprocess.run(words, stdout=sys.stderr).returncode
        as_json.show({**fields, "command": words, "exit_code": code})
    elif options.dry_run:
        print(shlex.join(words))
    else:
        sys.stderr.flush()
        os.execvp(words[0], words)  # signals, the terminal and the exit status are the engine's
    return code or 0


def _fetch(picker: Picker, reference: str, entry: Entry, pull: bool) -> "Image | None":
    engine = picker.engine
    image = engine.image(entry.config_digest) or engine.image(reference)
    if image is None and pull and "@" in reference:
        from imagesmith.registry.access import pull_from

        picker.progress.notice(f"Pulling {reference}.")
        image = pull_from(engine, reference, entry.config_digest, picker.trust.network)
    return image


def _proven_access(entry: Entry) -> str | None:
    """How the GPU was handed over when the image was certified here."""
    return json.loads(entry.path.read_bytes())["record"]["gpu_access"] if entry.path else None
