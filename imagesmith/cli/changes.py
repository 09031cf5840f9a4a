"""Prints what differs between two targets."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import shorten

from imagesmith import api
from imagesmith.cli.details import finding_lines
from imagesmith.cli.output import say, say_lines, show_table

_LONGEST_VALUE = 60
_LONGEST_NOTE = 240
_START_OF_NOTE = 30  # characters


def show_diff(diff: api.Diff) -> None:
    """Prints the changes, with those that could explain a failure in a table of their own."""
    say(f"From {diff.old}\nto   {diff.new}")
    suspects = [change for change in diff.changes if change.suspect]
    others = [change for change in diff.changes if not change.suspect]
    if suspects:
        _show_changes("Could explain a failure", suspects)
        _show_notes(suspects)
    if others:
        _show_changes("Other changes", others)
    if not diff.changes:
        say("\nThey differ in nothing that imagesmith compares.")
    if not diff.tested_on:
        say("\nNo checks are compared, as no GPU is known to have run both.", "dim")
    if diff.findings:
        say_lines(["", *finding_lines(diff.findings)])


def _show_changes(title: str, changes: Sequence[api.Change]) -> None:
    """Prints the title, and a table with the old and the new value of each change."""
    say(f"\n{title}", "bold")
    rows = []
    for change in changes:
        before, after = _shorten_value(change.before), _shorten_value(change.after)
        rows.append((change.kind, change.name, before, after))
    show_table(("KIND", "NAME", "BEFORE", "AFTER"), rows)


def _show_notes(changes: Sequence[api.Change]) -> None:
    """Prints the notes of the changes, but only the first of several that start alike.

    Several archs are often lost for one reason.
    """
    shown = set()
    for change in changes:
        start = (change.kind, change.note[:_START_OF_NOTE])
        if change.note and start not in shown:
            shown.add(start)
            say(f"  {change.name}: {shorten(change.note, _LONGEST_NOTE, placeholder=' ...')}")


def _shorten_value(value: str | None) -> str:
    """Cuts a long value to fit the table. Returns a dash for a value that is not there."""
    if value is None:
        return "-"
    if len(value) > _LONGEST_VALUE:
        return value[: _LONGEST_VALUE - 3] + "..."
    return value
