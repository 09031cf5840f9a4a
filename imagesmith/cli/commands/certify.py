"""`imagesmith certify`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.results import show_outcome
from imagesmith.options import testing

SUMMARY = "Test an image or Python environment on this host's GPU."
EXAMPLE = "my-team/trainer:1.4 -- python smoke.py"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `certify` to its parser."""
    add = parser.add_argument
    add("image", metavar="IMAGE", help="a name or id, or an environment's folder")
    add("--arch", "--gpu", action="append", help="the GPU to test for; default: each in this host")
    add("--interpreter", metavar="PATH", help="the image's Python, if imagesmith does not find it")
    add(
        "--framework",
        action="append",
        metavar="NAME",
        help="test only this framework; default: all",
    )
    add(
        "--warm",
        action="store_true",
        help="first add what its workloads compile, in a new image of this name",
    )
    flags.add_extension(parser)
    flags.add_engine(parser)
    flags.add_certifying_section(parser, testing.CertifyingKeywords, testing.DeploymentKeywords)
    flags.add_workloads_section(parser, testing.WorkloadKeywords, testing.WatcherKeywords)
    flags.add_remote_section(parser)


def run(options: Namespace) -> int:
    """Tests the image, prints the results, and returns the exit code."""
    return show_outcome(options, call_with_progress(api.certify, options))
