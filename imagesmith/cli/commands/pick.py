"""`imagesmith pick`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith._util.text import some
from imagesmith.cli import flags
from imagesmith.cli.call import Notices, call
from imagesmith.cli.output import show_json, show_table
from imagesmith.options import picking

SUMMARY = "Print the best certified image for a host, or for each node of a fleet."
EXAMPLE = "--gpu A100 --driver 535"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `pick` to its parser."""
    flags.add_group(parser.add_argument_group("another host"), picking.OtherHostKeywords)
    flags.add_group(parser.add_argument_group("a fleet"), picking.FleetKeywords)
    flags.add_group(parser, picking.ContentKeywords)
    flags.add_group(parser, picking.SourceKeywords)
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    """Prints the best certified image, or a fleet's placements. Returns 1 if a host gets none."""
    picked = call(api.pick, options, progress=Notices())
    if options.json or options.format == "json":
        show_json(picked)
    elif picked.text is not None:
        print(picked.text, end="")
    elif picked.placements:
        _show_placements(picked)
    elif picked.reference:
        print(picked.reference)
    is_served = (picked.reference or picked.placements) and not picked.unplaced
    return 0 if is_served else 1


def _show_placements(picked: api.Pick) -> None:
    """Prints a line for each image, with the nodes that get it."""
    rows = []
    for placement in picked.placements:
        gpus, nodes = some(placement.gpus, most=2), some(placement.nodes, most=3)
        rows.append((placement.name, placement.reference, gpus, nodes))
    show_table(("PLACEMENT", "IMAGE", "GPUS", "NODES"), rows)
