"""Compares the compatibility data, yours included, with the wheels on the package index.

It reads metadata alone, unless --scan is given. Exit codes: 0 no mismatch, 1 a mismatch,
2 bad usage, 3 nothing could be checked.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from imagesmith._util.http import http_client
from imagesmith._util.network import Network
from imagesmith._util.text import printable, suggest
from imagesmith.frameworks.registry import aliases, recipes
from imagesmith.model.errors import ImagesmithError, InputError
from tools.fact_checks import survey
from tools.fact_checks.outcomes import Outcome, Status
from tools.fact_checks.published import UncheckedError
from tools.fact_checks.web_index import WebIndex


def parse_choice(text: str, valid_names: Sequence[str]) -> tuple[str, str]:
    """Splits NAME or NAME==VERSION into a valid name and a version, which may be empty."""
    word, _, version = text.lower().partition("=")
    name = aliases().get(word, word)
    if name not in valid_names:
        raise InputError(f"'{word}' is not a choice here.", suggest(word, valid_names))
    return name, version.lstrip("=")


def check_table(index: WebIndex, name: str, only: str) -> Iterator[tuple[str, Outcome]]:
    """Checks the rows of one table, and yields each outcome with its row's version.

    `only` limits that to the versions that start with it. Without `only`, the releases that have
    no row are reported too.
    """
    versions = survey.versions_in(name)
    if only:
        versions = [version for version in versions if f"{version}.".startswith(f"{only}.")]
    if not versions:
        remedy = f"For a framework, --row {name}=={only} drafts one."
        raise InputError(f"The facts have no row for {name} {only}.", remedy)
    for version in versions:
        for outcome in survey.check(index, name, version):
            yield version, outcome
    if not only:
        yield from survey.releases_without_rows(index, name)


def print_report(index: WebIndex, choices: Sequence[str], verbose: bool) -> int:
    """Checks the chosen tables, prints the mismatches and the totals, and returns the exit code."""
    counts: Counter[str] = Counter()
    unchecked_reasons: Counter[str] = Counter()
    tables = [parse_choice(text, survey.TABLES) for text in choices]
    for name, only in tables:
        for version, outcome in check_table(index, name, only):
            counts[outcome.status] += 1
            if outcome.status == "could not check":
                unchecked_reasons[outcome.detail] += 1
            if verbose or outcome.status in ("MISMATCH", "no row"):
                line = f"{outcome.status:15} {name} {version}, {outcome.fact}: {outcome.detail}"
                print(printable(line), flush=True)
    for reason, count in unchecked_reasons.most_common():
        print(printable(f"could not check {count}: {reason}"))
    print(", ".join(f"{status.lower()}: {counts[status]}" for status in get_args(Status)))
    if counts["MISMATCH"]:
        return 1
    if not counts["agrees"]:
        return 3
    return 0


def print_row(index: WebIndex, choice: str) -> int:
    """Prints a new row of data for the release NAME==VERSION, and returns the exit code."""
    name, version = parse_choice(choice, list(recipes()))
    if not version:
        raise InputError("--row takes a release.", f"Write it like {name}==2.17.0.")
    try:
        print(survey.drafted_row(index, name, version))
    except UncheckedError as error:
        print(f"Could not draft a row for {name} {version}: {error}.", file=sys.stderr)
        return 3
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the tool with these command-line arguments, and returns the exit code."""
    parser = argparse.ArgumentParser(description=__doc__)
    names = f"of {', '.join(survey.TABLES)}; all by default"
    parser.add_argument("tables", nargs="*", metavar="NAME[==VERSION]", help=names)
    parser.add_argument("--scan", action="store_true", help="download wheels to check their archs")
    parser.add_argument("--row", metavar="NAME==VERSION", help="print a row for this release")
    parser.add_argument("--verbose", action="store_true", help="list every fact")
    options = parser.parse_args(arguments)
    if options.row and options.tables:
        parser.error("--row checks nothing, so it takes no other names")
    try:
        network = Network.from_host()
        with http_client(network) as client:
            index = WebIndex(client, network, options.scan)
            if options.row:
                return print_row(index, options.row)
            return print_report(index, options.tables or survey.TABLES, options.verbose)
    except ImagesmithError as error:
        print(printable(f"error: {error.finding.message}\n{error.finding.remedy}"), file=sys.stderr)
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main())
