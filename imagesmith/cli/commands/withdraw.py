"""`imagesmith withdraw`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.output import finding_lines, say, show_json

SUMMARY = "Take a certificate back, here and wherever it was published."
EXAMPLE = "3f2a9c81d7e0 --reason 'wrong gradients'"


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("image", metavar="IMAGE", help="a local name or id, an immutable tag, or REPO@DIGEST")
    add("--arch", action="append", help="default: the one in its tag, else all")
    add("--reason", default="", metavar="TEXT", help="stored on this host")
    add("--dry-run", action="store_true", help="show the steps, and change nothing")
    flags.add_keys(parser)
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    answer = call_with_progress(api.withdraw, options)
    if options.json:
        show_json(answer)
    else:
        state = "would be withdrawn" if answer.dry_run else "withdrawn"
        if answer.findings:
            state = "not yet withdrawn everywhere"
        say(f"{answer.config_digest[:19]}: {state}", "bold")
        say("\n".join([*(f"  {step}" for step in answer.steps), *finding_lines(answer.findings)]))
    return answer.exit_code
