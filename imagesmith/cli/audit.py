"""Prints an audit: one table of targets by GPU."""

from __future__ import annotations

from imagesmith import api
from imagesmith._util.text import some, tally
from imagesmith.cli.output import SCAN_STYLES, finding_lines, say, show_findings, show_table

_MOST_CAUSES = 3  # for one GPU


def show_audit(audit: api.Audit) -> None:
    rows = [[row.target, *(_cell(row, gpu.key) for gpu in audit.gpus)] for row in audit.targets]
    styles = {text: SCAN_STYLES.get(text.partition(":")[0], "") for row in rows for text in row[1:]}
    show_table(["TARGET", *(gpu.label for gpu in audit.gpus)], rows, styles)
    for gpu in audit.gpus:
        _show_gpu(audit, gpu)
    show_findings("Not read:", {row.target: [row.error] for row in audit.targets if row.error})
    if audit.page:
        say(f"\nPage: {audit.page}")


def _cell(row: api.AuditedTarget, key: str) -> str:
    cell = row.cells.get(key)
    if cell is None:
        return "-"
    if row.error:
        return "error"
    return f"{cell.verdict}: {cell.blame}" if cell.blame else cell.verdict


def _show_gpu(audit: api.Audit, gpu: api.AuditGpu) -> None:
    cells = {
        r.target: r.cells[gpu.key] for r in audit.targets if gpu.key in r.cells and not r.error
    }
    causes: dict[api.Finding, list[str]] = {}
    for target, cell in cells.items():
        for finding in cell.findings[:1]:
            causes.setdefault(finding, []).append(target)
    if cells:
        say(f"\n{gpu.label}: {tally(cell.verdict for cell in cells.values())}", "bold")
    for finding, targets in sorted(causes.items(), key=lambda each: -len(each[1]))[:_MOST_CAUSES]:
        say("\n".join([*finding_lines([finding]), f"    In {some(targets, 2)}."]))
    if len(causes) > _MOST_CAUSES:
        say(f"  --json and --report have {len(causes) - _MOST_CAUSES} more causes.")
