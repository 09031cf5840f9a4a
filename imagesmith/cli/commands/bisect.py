"""`imagesmith bisect`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.changes import show_diff
from imagesmith.cli.details import (
    finding_lines,
)
from imagesmith.cli.output import say, say_lines, show_json, show_table
from imagesmith.cli.results import write_junit
from imagesmith.options import cells, testing

SUMMARY = "Find the first release that breaks your checks or command."
EXAMPLE = "torch --good 2.7.1 --bad 2.11.0 --checks my_checks.py"


_OUTCOME_STYLES = {"good": "green", "bad": "bold red", "skipped": "yellow"}


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `bisect` to its parser."""
    add = parser.add_argument
    add("name", metavar="NAME", help="a framework, any package, cuda or python")
    add("--good", required=True, metavar="VERSION", help="a release that works")
    add("--bad", required=True, metavar="VERSION", help="one that does not")
    flags.add_images_section(parser)
    lock_help = "the lock to start from; default: beside the matrix file"
    flags.add_group(parser, cells.LockFileKeywords, lock=lock_help)
    flags.add_certifying_section(parser, testing.CertifyingKeywords)
    flags.add_workloads_section(parser, testing.WorkloadKeywords)
    flags.add_remote_section(parser)


def run(options: Namespace) -> int:
    """Searches for the first bad release, prints the search, and returns the exit code."""
    bisection = call_with_progress(api.bisect, options)
    write_junit(options, [step.result for step in bisection.steps])
    if options.json:
        show_json(bisection)
    else:
        _show_bisection(bisection)
    return bisection.exit_code


def _show_bisection(bisection: api.Bisection) -> None:
    """Prints the releases that were tried, the first bad release, and what changed in it."""
    rows = [(step.version, step.outcome, step.result.verdict) for step in bisection.steps]
    show_table((bisection.name.upper(), "OUTCOME", "VERDICT"), rows, _OUTCOME_STYLES)
    if bisection.first_bad:
        for step in bisection.steps:
            if step.outcome == "skipped":
                say_lines([f"\nSkipped: {step.version}", *finding_lines(step.result.findings[:1])])
        say(f"\nFirst bad release: {bisection.name} {bisection.first_bad}", "bold")
        say(f"Last good release: {bisection.name} {bisection.last_good}")
        say(f"What fails: {bisection.symptom}")
    if bisection.findings:
        say_lines(["", *finding_lines(bisection.findings)])
    if bisection.diff:
        say()
        show_diff(bisection.diff)
