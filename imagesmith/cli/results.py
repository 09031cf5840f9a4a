"""Prints the answers that several commands share, and gives their exit codes."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

from imagesmith import api
from imagesmith._util import paths
from imagesmith.cli.details import (
    show_chosen,
    show_excluded,
    show_findings,
)
from imagesmith.cli.image_results import show_results
from imagesmith.cli.output import say, show_json, show_table


def show_locked(options: Namespace, locked: api.Locked[object]) -> int:
    """Prints the answer of `lock`, `render` or `wheelhouse`, and returns the exit code."""
    if options.json:
        show_json(locked)
    else:
        if locked.cells:
            _show_locked_cells(locked.cells)
            say(f"\nLock: {locked.lock}")
        show_chosen(locked.chosen)
        show_findings("Warnings for", locked.warnings)
        show_findings("Error for", {error.id: error.findings for error in locked.errors})
        show_excluded(locked.excluded)
    if locked.errors:
        return max(error.exit_code for error in locked.errors)
    return 0 if locked.cells else 1


def _show_locked_cells(cells: Sequence[object]) -> None:
    """Prints a table with a row for each cell, and a column for each field of the cells."""
    header = ["IMAGE" if name == "id" else name.upper() for name in vars(cells[0])]
    rows = [list(map(str, vars(cell).values())) for cell in cells]
    show_table(header, rows)


def show_outcome(options: Namespace, outcome: api.Outcome, require_certified: bool = True) -> int:
    """Prints the results of testing images, writes --junit if given, and returns the exit code."""
    write_junit(options, outcome.results)
    if options.json:
        show_json(outcome)
    else:
        show_results(outcome)
    verdicts = {result.verdict for result in outcome.results}
    if not verdicts or verdicts & {"failed", "jit-only"}:
        return 1
    if "error" in verdicts:
        return 3
    if require_certified and verdicts & {"inspected", "built"}:
        return 1
    return 0


def write_junit(options: Namespace, results: Sequence[api.Result]) -> None:
    """Writes the results to the file that --junit names. Does nothing without that flag."""
    if options.junit:
        from imagesmith.cli.junit import junit_xml  # slow to import

        paths.write_atomically(options.junit, junit_xml(results))
