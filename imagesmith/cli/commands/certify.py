"""`imagesmith certify`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.results import show_outcome

SUMMARY = "Test any image or Python environment, and any command in it."
EXAMPLE = "my-team/trainer:1.4 -- python smoke.py"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="a name or id, or an environment's folder")
    parser.add_argument("--arch", action="append", help="default: that of each GPU in this host")
    parser.add_argument("--interpreter", metavar="PATH", help="its Python, if that is not found")
    parser.add_argument(
        "--framework", action="append", metavar="NAME", help="default: all that it has"
    )
    parser.add_argument(
        "--warm", action="store_true", help="first fill Jittor's cache, in a new image of this name"
    )
    flags.add_extensions(parser)
    flags.add_engine(parser)
    flags.add_certifying(parser)
    flags.add_workloads(parser, command=True, wheelhouse=True)
    flags.add_fleet(parser)


def run(options: Namespace) -> int:
    return show_outcome(options, call_with_progress(api.certify, options))
