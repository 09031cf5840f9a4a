"""`imagesmith import`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.results import show_outcome

SUMMARY = "Read the results of an exported script, and give the verdict."
EXAMPLE = "/media/usb"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `import` to its parser."""
    parser.add_argument(
        "results", nargs="+", type=flags.path, metavar="RESULT", help="a result file, or its folder"
    )
    flags.add_junit(parser)
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    """Judges the result files, prints the verdicts, and returns the exit code.

    If every verdict is good but a file could not be read, the exit code is 2.
    """
    imported = call_with_progress(api.import_, options)
    exit_code = show_outcome(options, imported)
    if exit_code == 0 and imported.unreadable:
        return 2
    return exit_code
