"""`imagesmith policy`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import Notices, call
from imagesmith.cli.output import show_json
from imagesmith.options import gpus, picking

SUMMARY = "Print a Kubernetes policy that admits only certified images."
EXAMPLE = "--fleet nodes.json --key team.pub > policy.yaml"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `policy` to its parser."""
    add = parser.add_argument
    flags.add_group(parser, gpus.GpuKeywords, arch=gpus.arch_help(default="none"))
    add("--driver", metavar="VERSION", help="the driver of the GPUs that have none")
    flags.add_option(parser, "key", picking.PUBLIC_KEY)
    add("--allow", action="append", metavar="GLOB", help="images that need no certificate")
    add("--namespace", action="append", metavar="NAME", help="default: all")
    add("--name", help="the policy's name (imagesmith-certified)")
    add(
        "--kind",
        **flags.choice(picking.POLICY_KINDS),
        help="the first is the default, for Kyverno up to 1.19; the second is for 1.19 and later",
    )
    add("--audit", action="store_true", help="only report the pods that it would refuse")


def run(options: Namespace) -> int:
    """Prints the admission policy, and returns 0."""
    answer = call(api.policy, options, progress=Notices())
    if options.json:
        show_json(answer)
    else:
        print(answer.text, end="")
    return 0
