"""Prints the answers that several commands share, and gives their exit codes."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from imagesmith import api
from imagesmith._util import paths
from imagesmith.cli.details import (
    checks_summary,
    covers_lines,
    finding_lines,
    show_chosen,
    show_excluded,
    show_findings,
    workload_lines,
)
from imagesmith.cli.output import VERDICT_STYLES, say, say_lines, show_json, show_table

_MEANINGS = {
    "certified": "It works on {}: all that was tested ran on the GPU, and passed.",
    "inspected": "Nothing wrong was found for {}, but no GPU code was run, so it is not certified.",
    "built": "It was built for {}, and not tested.",
    "jit-only": "It is not ready for {}: the driver has to compile some of its code at each start.",
    "failed": "It does not work correctly on {}.",
    "error": "It could not be tested, so whether it works on {} is not known.",
}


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
        _show_results(outcome)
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


def _show_results(outcome: api.Outcome) -> None:
    """Prints each result in full, the excluded cells, and a summary if there are several."""
    separator = ""
    for result in outcome.results:
        name = result.cell or result.image
        say(f"{separator}{name}: {result.verdict}", VERDICT_STYLES[result.verdict])
        say_lines([f"  {_explain_verdict(result)}", *_next_steps(result), *_detail_lines(result)])
        separator = "\n"
    show_excluded(outcome.excluded)
    if len(outcome.results) > 1:
        say()
        rows = [_summary_row(result) for result in outcome.results]
        show_table(("IMAGE", "ARCH", "VERDICT", "OLDEST DRIVER", "CHECKS"), rows)
    if not outcome.results:
        say("\nNothing to build.")


def _summary_row(result: api.Result) -> tuple[str, ...]:
    """Returns the result's image, arch, verdict, oldest driver and count of checks."""
    name = result.cell or result.image or ""
    oldest_driver = result.driver_floor or "unknown"
    checks = checks_summary(result.checks) or "none run"
    return name, f"sm_{result.arch}", result.verdict, oldest_driver, checks


def _explain_verdict(result: api.Result) -> str:
    """Returns one sentence that says what the result's verdict means."""
    if result.verdict == "error" and not result.image:
        return "It could not be built."
    return _MEANINGS[result.verdict].format(f"sm_{result.arch}")


def _next_steps(result: api.Result) -> list[str]:
    """Returns lines with the findings that need action, and any command for a better image."""
    problems = [finding for finding in result.findings if finding.needs_action]
    if result.verdict == "failed":  # a build for another CUDA often fixes the rest too
        problems.sort(key=lambda finding: finding.code != "driver-too-old")
    lines = finding_lines(problems)
    if result.build:
        lines.append(f"  To build an image that works: {result.build}")
    return lines


def _detail_lines(result: api.Result) -> Iterator[str]:
    """Yields the lines about the image and its run, then what was tested, then the notes."""
    yield from _image_lines(result)
    yield from _run_lines(result)
    yield from covers_lines(result.covers)
    yield from _library_lines(result)
    if result.environment:
        yield from _loaded_library_lines(result.cuda_libraries)
    yield from workload_lines(result.workloads)
    for check in result.checks:
        if check.name.endswith(".operators"):
            yield f"  {check.name}: {check.detail}"
    for check in result.checks:
        if check.status == "not-applicable":
            yield f"  skipped: {check.name}, as {check.detail}"
    notes = [finding for finding in result.findings if not finding.needs_action]
    yield from finding_lines(notes)


def _image_lines(result: api.Result) -> Iterator[str]:
    """Yields lines with the image's name, where it was pushed, and its certified tags."""
    if result.image:
        kind = "environment" if result.environment else "image"
        yield f"  {kind}: {result.image}"
    if result.pushed:
        yield f"  pushed: {result.pushed}"
    if result.certified_tags:
        yield f"  certified as: {' '.join(result.certified_tags)}"


def _run_lines(result: api.Result) -> Iterator[str]:
    """Yields lines that say where and when the checks ran, and where their records are."""
    if result.gpu:
        driver = result.gpu.driver
        if result.own_driver:
            driver += f" with the image's libcuda {result.own_driver}"
        yield f"  tested on: {result.gpu.name}, driver {driver}, in {result.seconds:.1f} s"
    if result.checks:
        yield f"  checks: {checks_summary(result.checks)}"
    if result.driver_floor:
        yield f"  needs: driver {result.driver_floor} or later"
    if result.ran_on:
        yield f"  node: {result.ran_on.node} ({result.ran_on.kind})"
    if result.ran_at:
        yield f"  reused: the run of {result.ran_at:%Y-%m-%d %H:%M} UTC; --force runs it again"
    if result.certificate:
        kind = "certificate" if result.verdict == "certified" else "record"
        yield f"  {kind}: {result.certificate}"
    if result.log:
        yield f"  log: {result.log}"


def _library_lines(result: api.Result) -> Iterator[str]:
    """Yields a line for each library that has checks, with their outcome and total time."""
    for name, version in result.libraries.items():
        checks = [check for check in result.checks if check.name.startswith(f"{name}.")]
        if checks:
            release = f"{name} {version}".strip()
            seconds = sum(check.seconds for check in checks)
            yield f"  {release}: {checks_summary(checks)}, in {seconds:.1f} s"


def _loaded_library_lines(library_paths: Sequence[str]) -> Iterator[str]:
    """Yields a line for each folder from which CUDA libraries were loaded, with their names."""
    names_by_folder: dict[Path, list[str]] = {}
    for path in map(Path, library_paths):
        names_by_folder.setdefault(path.parent, []).append(path.name)
    for folder, names in names_by_folder.items():
        yield f"  loaded from {folder}: {', '.join(names)}"
