"""Prints the answers that several commands share, and gives their exit codes."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from imagesmith import api
from imagesmith._util import paths
from imagesmith._util.text import tally
from imagesmith.cli.output import (
    STYLES,
    covers_lines,
    finding_lines,
    say,
    show_chosen,
    show_excluded,
    show_findings,
    show_json,
    show_table,
    workload_lines,
)


def show_locked(options: Namespace, locked: api.Locked[object]) -> int:
    if options.json:
        show_json(locked)
    else:
        if locked.cells:
            header = ["CELL" if key == "id" else key.upper() for key in vars(locked.cells[0])]
            show_table(header, [list(map(str, vars(cell).values())) for cell in locked.cells])
            say(f"\nLock: {locked.lock}")
        show_chosen(locked.chosen)
        show_findings("Warnings for", locked.warnings)
        show_findings("Error for", {error.id: error.findings for error in locked.errors})
        show_excluded(locked.excluded)
    return max((error.exit_code for error in locked.errors), default=0 if locked.cells else 1)


def show_outcome(options: Namespace, outcome: api.Outcome, require_certified: bool = True) -> int:
    if options.junit:
        from imagesmith.cli.junit import junit_xml  # slow to import

        paths.write_atomically(options.junit, junit_xml(outcome.results))
    if options.json:
        show_json(outcome)
    else:
        _show_results(outcome)
    verdicts = {result.verdict for result in outcome.results}
    if not verdicts or verdicts & {"failed", "jit-only"}:
        return 1
    if "error" in verdicts:
        return 3
    return 1 if require_certified and verdicts & {"inspected", "built"} else 0


def _show_results(outcome: api.Outcome) -> None:
    rows = []
    for each in outcome.results:
        checks = tally(check.status for check in each.checks) or "none run"
        floor = each.driver_floor or "unknown"
        rows.append((each.cell or each.image or "", f"sm_{each.arch}", each.verdict, floor, checks))
    if rows:
        show_table(("IMAGE", "ARCH", "VERDICT", "DRIVER FLOOR", "CHECKS"), rows)
    for result in outcome.results:
        say(f"\n{result.cell or result.image}: {result.verdict}", STYLES[result.verdict])
        say("\n".join(_details(result)))
    show_excluded(outcome.excluded)
    if not rows:
        say("\nNothing to build.")


def _details(result: api.Result) -> Iterator[str]:
    if result.image:
        yield f"  {'environment' if result.environment else 'image'}: {result.image}"
    if result.pushed:
        yield f"  pushed: {result.pushed}"
    if result.certified_tags:
        yield f"  certified as: {' '.join(result.certified_tags)}"
    if gpu := result.gpu:
        own = f" with the image's libcuda {result.own_driver}" if result.own_driver else ""
        yield f"  tested on: {gpu.name}, driver {gpu.driver}{own}, in {result.seconds:.1f} s"
    if result.ran_on:
        yield f"  node: {result.ran_on.node} ({result.ran_on.kind})"
    if result.ran_at:
        when = f"{result.ran_at:%Y-%m-%d %H:%M} UTC"
        yield f"  judged again: from the run of {when}; --force makes a new one"
    if result.certificate:
        word = "certificate" if result.verdict == "certified" else "record"
        yield f"  {word}: {result.certificate}"
    if result.log:
        yield f"  log: {result.log}"
    yield from covers_lines(result.covers)
    yield from _library_lines(result)
    yield from workload_lines(result.workloads)
    for check in result.checks:
        if check.name.endswith(".operators"):
            yield f"  {check.name}: {check.detail}"
    for check in result.checks:
        if check.status == "not-applicable":
            yield f"  not applicable: {check.name}, as {check.detail}"
    yield from finding_lines(result.findings)
    if result.build:
        yield f"  For an image that fits: {result.build}"


def _library_lines(result: api.Result) -> Iterator[str]:
    for name, version in result.libraries.items():
        if checks := [check for check in result.checks if check.name.startswith(f"{name}.")]:
            outcome, seconds = tally(c.status for c in checks), sum(c.seconds for c in checks)
            yield f"  {f'{name} {version}'.strip()}: {outcome}, in {seconds:.1f} s"
    folders: dict[Path, list[str]] = {}
    for path in map(Path, result.cuda_libraries if result.environment else ()):
        folders.setdefault(path.parent, []).append(path.name)
    for folder, names in folders.items():
        yield f"  loaded from {folder}: {', '.join(names)}"
