"""Writes a report into a folder, and leaves alone every file that imagesmith did not write."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from imagesmith._util import paths
from imagesmith.model.errors import InputError
from imagesmith.report.model import Report
from imagesmith.report.page import FIRST_PAGE, MORE_PAGES, is_our_page, pages
from imagesmith.report.summary import is_our_summary, summary

_SUMMARY = "summary.md"
_FURTHER_PAGE = re.compile(r"(evidence|grid)-\d+\.html")


def write_report(report: Report, folder: Path) -> tuple[Path, Path]:
    """Replaces the report in `folder`, and returns the paths of the first page and the summary.

    If another program's file is in the way, raises InputError before anything is written.
    """
    earlier_pages = [
        path for path in (folder / MORE_PAGES).glob("*") if _FURTHER_PAGE.fullmatch(path.name)
    ]
    for path in (folder / FIRST_PAGE, *earlier_pages):
        require_ours(path)
    require_ours(folder / _SUMMARY, is_our_summary)

    for path in earlier_pages:  # the new report may have fewer
        path.unlink()
    for name, text in pages(report):
        paths.write_atomically(folder / name, text)
    paths.write_atomically(folder / _SUMMARY, summary(report))
    return folder / FIRST_PAGE, folder / _SUMMARY


def require_ours(path: Path, is_ours: Callable[[str], bool] = is_our_page) -> None:
    """Raises InputError if `path` exists, and `is_ours` does not know its text as imagesmith's."""
    if not os.path.lexists(path):
        return
    if not (path.is_file() and is_ours(path.read_text("utf-8", "replace"))):
        raise InputError(f"{path} is not a report of imagesmith's.", "Choose another folder.")
