"""`imagesmith build`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.output import say
from imagesmith.cli.results import show_outcome
from imagesmith.options import building, testing

SUMMARY = "Build the images, and test them on this host's GPU."
EXAMPLE = "--arch 80"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `build` to its parser."""
    flags.add_group(parser, building.BuilderKeywords)
    parser.add_argument(
        "--require-certified",
        action="store_true",
        help="exit 1 unless every image ran on a GPU and passed",
    )
    flags.add_images_section(parser)
    flags.add_lock_section(parser)
    flags.add_certifying_section(parser, testing.CertifyingKeywords)
    flags.add_workloads_section(parser, testing.WorkloadInputKeywords)
    flags.add_remote_section(parser)


def run(options: Namespace) -> int:
    """Builds and tests the images, prints the results, and returns the exit code."""
    outcome = call_with_progress(api.build, options)
    exit_code = show_outcome(options, outcome, options.require_certified)
    if options.require_certified and not (outcome.certified or options.json):
        say("\nNot every image is certified, which --require-certified asks for.")
    return exit_code
