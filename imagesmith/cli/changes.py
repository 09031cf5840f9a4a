"""Prints what differs between two targets."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import shorten

from imagesmith import api
from imagesmith.cli.output import finding_lines, say, show_table

_LONGEST_VALUE, _LONGEST_NOTE = 60, 240


def show_diff(diff: api.Diff) -> None:
    say(f"From {diff.old}\nto   {diff.new}")
    _show("Could explain a failure", [each for each in diff.changes if each.suspect])
    _show("Other changes", [each for each in diff.changes if not each.suspect])
    if not diff.changes:
        say("\nThey differ in nothing that imagesmith compares.")
    if not diff.tested_on:
        say("\nNo checks are compared, as no GPU is known to have run both.", "dim")
    if diff.findings:
        say("\n".join(["", *finding_lines(diff.findings)]))


def _show(title: str, changes: Sequence[api.Change]) -> None:
    if not changes:
        return
    say(f"\n{title}", "bold")
    rows = [(each.kind, each.name, _short(each.before), _short(each.after)) for each in changes]
    show_table(("KIND", "NAME", "BEFORE", "AFTER"), rows)
    notes: dict[str, api.Change] = {}  # several archs are often lost for one reason
    for each in changes:
        if each.note and each.suspect:
            notes.setdefault(each.kind + each.note[:30], each)
    for each in notes.values():
        say(f"  {each.name}: {shorten(each.note, _LONGEST_NOTE, placeholder=' ...')}")


def _short(value: str | None) -> str:
    if value is None:
        return "-"
    return value if len(value) <= _LONGEST_VALUE else value[: _LONGEST_VALUE - 3] + "..."
