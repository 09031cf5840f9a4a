"""`imagesmith outdated`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from imagesmith import api
from imagesmith._util.text import some
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.details import (
    show_findings,
)
from imagesmith.cli.output import say, show_json, show_table
from imagesmith.options import cells

SUMMARY = "List newer releases, and which of your GPUs each would lose."
EXAMPLE = "--arch V100@535,H100@580"


_FIT_STYLES = {"yes": "green", "unconfirmed": "yellow"}


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `outdated` to its parser."""
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="default: all that the matrix names")
    add("--all", action="store_true", help="every newer release, not only the last of each series")
    add("--scan", action="store_true", help="also download and scan each release's wheels")
    flags.add_images_section(parser)
    flags.add_group(parser, cells.LockFileKeywords)


def run(options: Namespace) -> int:
    """Prints the newer releases. Returns 3 if a package could not be looked up."""
    outdated = call_with_progress(api.outdated, options, quiet_for=2)
    if options.json:
        show_json(outdated)
    else:
        _show_outdated(outdated, options.scan)
    if any(package.error for package in outdated.packages):
        return 3
    return 0


def _show_outdated(outdated: api.Outdated, was_scanned: bool) -> None:
    """Prints a table of newer releases, their problems, and the packages that are up to date."""
    rows, problems, errors, up_to_date = [], {}, {}, []
    for package in outdated.packages:
        for release in package.newer:
            rows.append(_table_row(package, release))
            problems[f"{package.name} {release.version}"] = _main_problems(release)
        if package.error:
            errors[package.name] = [package.error]
        elif not package.newer:
            up_to_date.append(package.name)
    if rows:
        show_table(("NAME", "NOW", "NEWER", "OLDEST DRIVER", "FITS YOUR GPUS"), rows, _FIT_STYLES)
    show_findings("Problems with", problems)
    show_findings("Not looked up:", errors)
    if up_to_date:
        if rows:
            say()
        say(f"Up to date: {some(up_to_date, 12)}.")
    if not was_scanned and any(row[-1] == "unconfirmed" for row in rows):
        say("\nTo settle what is unconfirmed, --scan downloads and reads the wheels.", "dim")


def _table_row(package: api.OutdatedPackage, release: api.NewRelease) -> tuple[str, ...]:
    """Returns the texts of one newer release's row in the table."""
    fit: str = release.fits
    if release.loses:
        fit = "loses " + some((lost.gpu for lost in release.loses), 6)
    current = ", ".join(package.current)
    return package.name, current, release.version, release.driver_floor or "-", fit


def _main_problems(release: api.NewRelease) -> list[api.Finding]:
    """Returns the first reason for each GPU that the release loses, and any package conflict."""
    # Their remedies are for somebody who has that release, and would name the current one.
    problems = [replace(lost.reasons[0], remedy="") for lost in release.loses]
    if release.fits == "conflict":
        problems += release.findings
    return list(dict.fromkeys(problems))
