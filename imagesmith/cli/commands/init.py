"""`imagesmith init`."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import Notices, call
from imagesmith.cli.output import say, show_json
from imagesmith.options import gpus

SUMMARY = "Write an imagesmith.yaml that lists the images to build."
EXAMPLE = "--framework jax"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `init` to its parser."""
    add = parser.add_argument
    flags.add_group(parser, gpus.GpuKeywords)
    add(
        "--framework",
        action="append",
        metavar="NAME[==VERSION]",
        help="default: what the folder uses, else torch",
    )
    add("--out", type=flags.file_to_write, metavar="FILE", help="default: imagesmith.yaml")


def run(options: Namespace) -> int:
    """Writes a matrix file, prints the commands to run next, and returns 0."""
    written = call(api.init, options, progress=Notices())
    if options.json:
        show_json(written)
        return 0
    message = f"Wrote {options.out or written.matrix.name}, for sm_{', sm_'.join(written.archs)}."
    if written.is_guess:
        message += " This host shows no GPU, so check that arch."
    say(message)
    matrix_flag = ""
    if options.out:
        matrix_flag = f" --matrix {shlex.quote(str(options.out))}"
    say(f"Next: `imagesmith plan{matrix_flag}`, then `imagesmith build{matrix_flag}`.")
    return 0
