"""Prints an audit: one table of targets by GPU."""

from __future__ import annotations

from imagesmith import api
from imagesmith._util.text import some, tally
from imagesmith.cli.details import finding_lines, show_findings
from imagesmith.cli.output import SCAN_STYLES, say, say_lines, show_table

_MOST_CAUSES = 3  # for one GPU


def show_audit(audit: api.Audit) -> None:
    """Prints the table, then the main causes on each GPU, then the targets that were not read."""
    _show_verdicts(audit)
    for gpu in audit.gpus:
        _show_causes(audit, gpu)
    errors = {target.target: [target.error] for target in audit.targets if target.error}
    show_findings("Not read:", errors)
    if audit.page:
        say(f"\nPage: {audit.page}")


def _show_verdicts(audit: api.Audit) -> None:
    """Prints a table with a row for each target and a column for each GPU."""
    rows, styles = [], {}
    for target in audit.targets:
        row = [target.target]
        for gpu in audit.gpus:
            text, verdict = _describe_cell(target, gpu)
            styles[text] = SCAN_STYLES.get(verdict, "")
            row.append(text)
        rows.append(row)
    labels = [gpu.label for gpu in audit.gpus]
    show_table(["TARGET", *labels], rows, styles)


def _describe_cell(target: api.AuditedTarget, gpu: api.AuditGpu) -> tuple[str, str]:
    """Returns the table's text for a target on a GPU, and the verdict that gives its colour."""
    cell = target.cells.get(gpu.key)
    if cell is None:
        return "-", ""
    if target.error:
        return "error", "error"
    text: str = cell.verdict
    if cell.blame:
        text += f": {cell.blame}"
    if cell.waived:
        text += f" (waived: {some(cell.waived, 1)})"
    return text, cell.verdict


def _show_causes(audit: api.Audit, gpu: api.AuditGpu) -> None:
    """Prints the count of each verdict on the GPU, and the findings that most targets have."""
    cells = {}
    for target in audit.targets:
        if gpu.key in target.cells and not target.error:
            cells[target.target] = target.cells[gpu.key]
    if not cells:
        return
    say(f"\n{gpu.label}: {tally(cell.verdict for cell in cells.values())}", "bold")

    names_by_cause: dict[api.Finding, list[str]] = {}
    for name, cell in cells.items():
        if cell.findings:
            names_by_cause.setdefault(cell.findings[0], []).append(name)
    causes = sorted(names_by_cause, key=lambda cause: -len(names_by_cause[cause]))
    for cause in causes[:_MOST_CAUSES]:
        say_lines([*finding_lines([cause]), f"    In {some(names_by_cause[cause], 2)}."])
    if len(causes) > _MOST_CAUSES:
        say(f"  --json and --report have {len(causes) - _MOST_CAUSES} more causes.")
