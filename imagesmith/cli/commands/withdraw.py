"""`imagesmith withdraw`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.details import (
    finding_lines,
)
from imagesmith.cli.output import say, say_lines, show_json
from imagesmith.options import picking

SUMMARY = "Take a certificate back, here and wherever it was published."
EXAMPLE = "3f2a9c81d7e0 --reason 'wrong gradients'"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `withdraw` to its parser."""
    add = parser.add_argument
    add("image", metavar="IMAGE", help="a local name or id, an immutable tag, or REPO@DIGEST")
    add("--arch", action="append", help="default: the one in its tag, else all")
    add("--reason", metavar="TEXT", help="stored on this host")
    add("--dry-run", action="store_true", help="show the steps, and change nothing")
    flags.add_option(parser, "key", picking.PUBLIC_KEY)
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    """Withdraws the image's certificate, prints the steps, and returns the exit code."""
    withdrawal = call_with_progress(api.withdraw, options)
    if options.json:
        show_json(withdrawal)
    else:
        _show_withdrawal(withdrawal)
    return withdrawal.exit_code


def _show_withdrawal(withdrawal: api.Withdrawal) -> None:
    """Prints whether the certificate is withdrawn, the steps, and what could not be done."""
    if withdrawal.findings:
        state = "not yet withdrawn everywhere"
    elif withdrawal.dry_run:
        state = "would be withdrawn"
    else:
        state = "withdrawn"
    say(f"{withdrawal.config_digest[:19]}: {state}", "bold")
    steps = [f"  {step}" for step in withdrawal.steps]
    say_lines(steps + finding_lines(withdrawal.findings))
