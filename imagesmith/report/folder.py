"""Writes a report into a folder, and leaves alone every file that imagesmith did not write."""

import re
from pathlib import Path

from imagesmith._util import paths
from imagesmith.report.cells import CellReader
from imagesmith.report.html import is_our_page, require_ours
from imagesmith.report.model import Report
from imagesmith.report.page import EVIDENCE_FOLDER, EVIDENCE_START, FIRST_PAGE, pages
from imagesmith.report.summary import is_our_summary, summary

_SUMMARY = "summary.md"
# An earlier release wrote the pages that end in .html.
_FURTHER_FILE = re.compile(r"evidence-\d+\.js|(evidence|grid)-\d+\.html")


def write_report(report: Report, reader: CellReader, folder: Path) -> tuple[Path, Path]:
    """Replaces the report in `folder`, and returns the paths of the first page and the summary.

    If another program's file is in the way, raises InputError before anything is written.
    """
    require_ours(folder / FIRST_PAGE)
    earlier_files = []
    for path in (folder / EVIDENCE_FOLDER).glob("*"):
        if _FURTHER_FILE.fullmatch(path.name):
            require_ours(path, _is_our_further_file)
            earlier_files.append(path)
    require_ours(folder / _SUMMARY, is_our_summary)

    for path in earlier_files:  # the new report may have fewer
        path.unlink()
    for name, text in pages(report, reader):
        paths.write_atomically(folder / name, text)
    paths.write_atomically(folder / _SUMMARY, summary(report))
    return folder / FIRST_PAGE, folder / _SUMMARY


def _is_our_further_file(text: str) -> bool:
    """Returns True if `text` is evidence, or a page, that imagesmith wrote."""
    return text.startswith(EVIDENCE_START) or is_our_page(text)
