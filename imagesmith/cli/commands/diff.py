"""`imagesmith diff`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.changes import show_diff
from imagesmith.cli.output import show_json
from imagesmith.options import gpus, picking

SUMMARY = "Show what changed between two images."
EXAMPLE = "my-team/trainer:1.4 my-team/trainer:1.5"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `diff` to its parser."""
    add = parser.add_argument
    add("old", metavar="TARGET", help="the earlier or good one: anything that `scan` takes")
    add("new", metavar="TARGET", help="the later or bad one")
    flags.add_group(parser, gpus.GpuKeywords, arch=gpus.arch_help(default="every known one"))
    add("--platform", help="linux/amd64 (the default) or linux/arm64")
    key_help = "a public key, to compare the checks in published certificates"
    flags.add_option(parser, "key", picking.PUBLIC_KEY, key_help)
    add("--exit-code", action="store_true", help="exit 1 if they differ")
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    """Prints what differs between two targets. Returns 1 only if --exit-code asks for that."""
    diff = call_with_progress(api.diff, options, quiet_for=2)
    if options.json:
        show_json(diff)
    else:
        show_diff(diff)
    if options.exit_code and diff.changes:
        return 1
    return 0
