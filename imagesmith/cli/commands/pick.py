"""`imagesmith pick`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import Notices, call
from imagesmith.cli.output import show_json

SUMMARY = "Print the best certified image for a host."
EXAMPLE = "--gpu A100 --driver 535"


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("another host").add_argument
    add("--gpu", "--arch", action="append", help="A100, 80, 8.0 or sm_80; default: this host's")
    add("--driver", metavar="VERSION", help="its driver")
    add("--platform", help="linux/amd64 or linux/arm64")
    add("--jetpack", metavar="VERSION", help="a Jetson's, such as 6.1")
    flags.add_narrowing(parser)


def run(options: Namespace) -> int:
    picked = call(api.pick, options, progress=Notices())
    if options.json:
        show_json(picked)
    elif picked.reference:
        print(picked.reference)
    return 0 if picked.reference else 1
