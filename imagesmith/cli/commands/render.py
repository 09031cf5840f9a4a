"""`imagesmith render`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.results import show_locked

SUMMARY = "Write a Dockerfile for each image."
EXAMPLE = "--arch 80 --out images"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `render` to its parser."""
    flags.add_out(parser)
    flags.add_images_section(parser)
    flags.add_lock_section(parser)


def run(options: Namespace) -> int:
    """Writes the Dockerfiles, prints their folders, and returns the exit code."""
    return show_locked(options, call_with_progress(api.render, options))
