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
    about = "also export it as this pylock.toml, or as several in this folder"
    parser.add_argument("--pylock", type=flags.path, metavar="PATH", help=about)
    flags.add_cells(parser)
    flags.add_lock(parser)


def run(options: Namespace) -> int:
    return show_locked(options, call_with_progress(api.lock, options))
