"""`imagesmith wheelhouse`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.results import show_locked
from imagesmith.options import cells

SUMMARY = "Download the packages for a build with no network."
EXAMPLE = "--arch 80 --out wheels"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `wheelhouse` to its parser."""
    flags.add_out(parser)
    flags.add_images_section(parser, cells.ImageKeywords)
    flags.add_lock_section(parser)


def run(options: Namespace) -> int:
    """Downloads the wheels, prints how many each image needed, and returns the exit code."""
    return show_locked(options, call_with_progress(api.wheelhouse, options))
