"""`imagesmith report`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.output import say, show_json
from imagesmith.options import picking

SUMMARY = "Write the verdicts as a web page and a Markdown summary."
EXAMPLE = "--out report"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `report` to its parser."""
    flags.add_out(parser)
    flags.add_group(parser, picking.SourceKeywords)
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    """Writes the report, prints the paths of its page and summary, and returns 0."""
    report = call_with_progress(api.report, options)
    if options.json:
        show_json(report)
    else:
        say(f"{report.page}\n{report.summary}")
    return 0
