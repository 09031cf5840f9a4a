"""`imagesmith doctor`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call
from imagesmith.cli.details import (
    finding_lines,
)
from imagesmith.cli.output import say_lines, show_json, show_table

SUMMARY = "Check this host's GPUs, driver, container engine and disk."
EXAMPLE = "--json"


_STATUS_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red", "not-run": "cyan"}


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `doctor` to its parser."""
    parser.add_argument(
        "--image",
        metavar="IMAGE",
        help="try each way of passing the GPU through, in this local Python image",
    )
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    """Checks this host and prints the report. Returns 1 if a check shows a problem."""
    report = call(api.doctor, options)
    if options.json:
        show_json(report)
    else:
        _show_report(report)
    if any(check.status == "problem" for check in report.checks):
        return 1
    return 0


def _show_report(report: api.HostReport) -> None:
    """Prints a table of the checks, and then each distinct finding."""
    rows = []
    for check in report.checks:
        rows.append((check.name.replace("hand-over", "GPU access"), check.status, check.detail))
    show_table(("CHECK", "STATUS", "DETAIL"), rows, _STATUS_STYLES)
    for finding in dict.fromkeys(report.findings):
        say_lines(["", *finding_lines([finding])])
