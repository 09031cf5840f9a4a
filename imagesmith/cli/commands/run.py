"""`imagesmith run`."""

from __future__ import annotations

import os
import shlex
import sys
from argparse import ArgumentParser, Namespace
from typing import NoReturn

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import Notices, call
from imagesmith.cli.output import show_json
from imagesmith.options import picking, testing

SUMMARY = "Start the best certified image with this host's GPUs."
EXAMPLE = "-- python -c 'import torch'"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `run` to its parser."""
    parser.add_argument("words", nargs="*", metavar="-- COMMAND", help="default: the image's own")
    flags.add_group(parser, picking.ContentKeywords)
    flags.add_group(parser, picking.SourceKeywords)
    flags.add_engine(parser)
    flags.add_group(parser, testing.GpuAccessKeywords)
    parser.add_argument("--dry-run", action="store_true", help="print the engine's command instead")
    section = parser.add_argument_group("passed on to the engine's `run`")
    flags.add_group(section, picking.ContainerKeywords)


def run(options: Namespace) -> int:
    """Starts the best certified image. Returns the container's exit code, or 1 if none fits."""
    if options.json:  # stdout is for the answer
        tty, start = False, _run_with_output_on_stderr
    else:
        tty, start = os.isatty(0) and os.isatty(1), _replace_this_process
    answer = call(api.run, options, tty=tty, start=start, progress=Notices())
    if options.json:
        show_json(answer)
    elif answer.command:
        print(shlex.join(answer.command))
    if not answer.command:
        return 1
    return answer.exit_code or 0


def _run_with_output_on_stderr(command: list[str]) -> int:
    """Runs the command with its stdout sent to stderr, and returns its exit code."""
    import subprocess  # slow to import, and `imagesmith --help` imports this module

    return subprocess.call(command, stdout=sys.stderr)


def _replace_this_process(command: list[str]) -> NoReturn:
    """Replaces this process with the command, which so gets the signals and the terminal."""
    sys.stderr.flush()
    os.execvp(command[0], command)
