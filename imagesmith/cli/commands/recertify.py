"""`imagesmith recertify`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.output import say, show_json
from imagesmith.cli.results import show_outcome
from imagesmith.options import testing

SUMMARY = "Test the stored images again, as after a driver upgrade."
EXAMPLE = "--junit results.xml"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `recertify` to its parser."""
    parser.add_argument("--dry-run", action="store_true", help="list the images, and run nothing")
    flags.add_engine(parser)
    flags.add_certifying_section(parser, testing.CheckKeywords, testing.GpuAccessKeywords)
    flags.add_workloads_section(parser, testing.WorkloadInputKeywords, testing.WatcherKeywords)


def run(options: Namespace) -> int:
    """Tests the stored images again, prints the results, and returns the exit code."""
    answer = call_with_progress(api.recertify, options)
    if answer.results:
        return show_outcome(options, answer)
    if options.json:
        show_json(answer)
    elif answer.images:
        for image in answer.images:
            say(f"{image.name} ({image.config_digest[7:19]}) on sm_{image.arch}")
    else:
        say("No image with a certificate for this host's GPUs is at hand.")
    return 0
