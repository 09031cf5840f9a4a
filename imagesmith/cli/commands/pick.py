"""`imagesmith pick`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import Notices, call
from imagesmith.cli.output import show_json
from imagesmith.options import picking

SUMMARY = "Print the best certified image for a host."
EXAMPLE = "--gpu A100 --driver 535"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `pick` to its parser."""
    flags.add_group(parser.add_argument_group("another host"), picking.OtherHostKeywords)
    flags.add_group(parser, picking.ContentKeywords)
    flags.add_group(parser, picking.SourceKeywords)
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    """Prints the reference of the best certified image. Returns 1 if no image fits."""
    picked = call(api.pick, options, progress=Notices())
    if options.json:
        show_json(picked)
    elif picked.reference:
        print(picked.reference)
    return 0 if picked.reference else 1
