"""The report in Markdown, for a CI job's summary."""

import re

from imagesmith._util.text import printable
from imagesmith.model.packages import waived_packages
from imagesmith.report.model import GridCell, Report

_MARKS = {"certified": "✅", "failed": "❌", "jit-only": "⚠️", "error": "❗", "withdrawn": "⛔"}


def summary(report: Report) -> str:
    counts = ", ".join(f"{count} {verdict}" for verdict, count in report.counts.items())
    lines = [f"## {_text(report.title)}", "", f"{counts or 'No certificate is stored'}."]
    if report.squares:
        lines += ["", "| Image | " + " | ".join(f"sm_{arch}" for arch in report.archs) + " |"]
        lines += ["|---" * (len(report.archs) + 1) + "|"]
    archs = report.archs
    for name in report.names:
        row = (_verdict(report.squares.get((name, arch))) for arch in archs)
        lines.append(f"| {_text(name)} | {' | '.join(row)} |")
    squares = [report.squares[key] for key in sorted(report.squares)]
    troubled = [
        f"- **{_text(square.name)}** on sm\\_{square.arch}: {_text(why)}"
        for square in squares
        if (why := _trouble(square))
    ]
    lines += ["", "### What went wrong", "", *troubled] if troubled else []
    pulls = [
        f"- {_text(square.name)} on sm\\_{square.arch}: `docker pull {square.pinned}`"
        for square in squares
        if square.pinned and square.is_usable
    ]
    lines += ["", "### Published", "", *pulls] if pulls else []
    return printable("\n".join([*lines, ""]))


def _verdict(square: GridCell | None) -> str:
    return f"{_MARKS.get(square.verdict, '')} {_text(square.verdict)}".strip() if square else ""


def _trouble(square: GridCell) -> str | None:
    if square.verdict == "withdrawn" and square.entry:
        return f"withdrawn: {square.entry.reason or 'no reason was given'}"
    if square.is_usable and square.entry and (waived := waived_packages(square.entry.waived)):
        return f"waived: {', '.join(waived)}"
    is_bad = square.verdict in ("failed", "jit-only", "error", "known bug")
    findings = square.findings if is_bad else ()
    return f"{findings[0].code}: {findings[0].message[:400]}" if findings else None


def _text(text: str) -> str:
    """Whatever an image printed stays text: no markup, link or mention."""
    return re.sub(
        r"[\\`*_\[\]<>|&~#@$!]|:(?=/)", lambda m: f"&#{ord(m[0])};", " ".join(text.split())
    )
