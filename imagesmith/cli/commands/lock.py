"""`imagesmith lock`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.results import show_locked

SUMMARY = "Pin every package by version and hash."
EXAMPLE = "--arch 80 --upgrade"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `lock` to its parser."""
    parser.add_argument(
        "--pylock",
        type=flags.path,
        metavar="PATH",
        help="also export it as this pylock.toml, or as several in this folder",
    )
    flags.add_images_section(parser)
    flags.add_lock_section(parser)


def run(options: Namespace) -> int:
    """Locks the images, prints what was locked, and returns the exit code."""
    return show_locked(options, call_with_progress(api.lock, options))
