"""The report in Markdown, for a CI job's summary."""

import re
from collections.abc import Sequence
from itertools import groupby

from imagesmith._util.text import printable
from imagesmith.model.packages import JIT_WAIVER, jit_waived_packages, waived_packages
from imagesmith.report.gpus import gpus_of
from imagesmith.report.model import GridCell, Report

_MARKS = {"certified": "✅", "failed": "❌", "jit-only": "⚠️", "error": "❗", "withdrawn": "⛔"}
_BAD_VERDICTS = ("failed", "jit-only", "error", "known bug")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#@$!]|:(?=/)")
# Every line that `summary` writes. Change the two together, and keep the older forms.
_WHOLE_SUMMARY = re.compile(
    r"## .* images\n\n"
    r"(No certificate is stored|\d+ [a-z -]+(, \d+ [a-z -]+)*)\.\n"
    r"(\n\| Image \| sm_.*\n(\|.*\n)+)?"
    r"(\n### (What went wrong|Published)\n\n(- .* on sm\\_\d+: .*\n)+)*"
)


def summary(report: Report) -> str:
    """Returns the counts, the grid, the failures and the published images, as Markdown."""
    counts = ", ".join(f"{count} {verdict}" for verdict, count in report.counts.items())
    lines = [f"## {_escaped(report.title)}", "", f"{counts or 'No certificate is stored'}."]
    if report.cells:
        lines += ["", *_grid(report)]

    troubles, pulls = [], []
    for cell in report.cells:
        name = _escaped(cell.name)
        if trouble := _trouble(cell):
            troubles.append(f"- **{name}** on sm\\_{cell.arch}: {_escaped(trouble)}")
        if cell.pinned:
            pulls.append(f"- {name} on sm\\_{cell.arch}: `docker pull {cell.pinned}`")
    if troubles:
        lines += ["", "### What went wrong", "", *troubles]
    if pulls:
        lines += ["", "### Published", "", *pulls]
    return printable("\n".join([*lines, ""]))


def is_our_summary(text: str) -> bool:
    """Returns True if `text` is a summary that imagesmith wrote, with nothing added to it."""
    return bool(_WHOLE_SUMMARY.fullmatch(text))


def _grid(report: Report) -> list[str]:
    """Returns the lines of a table with a row for each image and a column for each arch."""
    archs = report.archs
    titles = " | ".join(map(_column_title, archs))
    lines = [f"| Image | {titles} |", "|---" * (len(archs) + 1) + "|"]
    for name, cells in groupby(report.cells, lambda cell: cell.name):
        row = list(cells)
        has_platforms = len({cell.entry.platform for cell in row if cell.entry}) > 1
        squares = [_verdicts_on(arch, row, has_platforms) for arch in archs]
        lines.append(f"| {_escaped(name)} | {' | '.join(squares)} |")
    return lines


def _column_title(arch: int) -> str:
    """Returns the arch with a few of its GPUs, as in 'sm_80 (A100, A30)'."""
    gpus = ", ".join(gpus_of(arch))
    return f"sm_{arch} ({_escaped(gpus)})" if gpus else f"sm_{arch}"


def _verdicts_on(arch: int, row: Sequence[GridCell], names_platforms: bool) -> str:
    """Returns the verdicts that an image's builds have on one arch, each behind its emoji."""
    verdicts = []
    for cell in row:
        if cell.arch != arch:
            continue
        text = f"{_MARKS.get(cell.verdict, '')} {cell.verdict}"
        if names_platforms and cell.entry:
            text += f" on {cell.entry.platform}"
        if cell.is_earlier_build:
            text += " (earlier build)"
        verdicts.append(_escaped(text))
    return ", ".join(verdicts)


def _trouble(cell: GridCell) -> str | None:
    """Returns a line on a cell's withdrawal, waivers or failure, or None if all is well."""
    if cell.verdict == "withdrawn" and cell.entry:
        return f"withdrawn: {cell.entry.reason or 'no reason was given'}"
    if cell.verdict == "certified" and cell.entry:
        waived = waived_packages(cell.entry.waived)
        waived += [JIT_WAIVER + name for name in jit_waived_packages(cell.entry.waived)]
        if waived:
            return f"waived: {', '.join(waived)}"
    if cell.verdict in _BAD_VERDICTS and cell.first_finding:
        first = cell.first_finding
        return f"{first.code}: {first.message[:400]}"
    return None


def _escaped(text: str) -> str:
    """Returns `text` as one line in which Markdown sees no markup, link or mention."""
    one_line = " ".join(text.split())
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", one_line)
