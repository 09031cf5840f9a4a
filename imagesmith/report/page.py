"""The report as HTML. A small report is a single page that needs no other file."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice

from imagesmith._util.text import printable
from imagesmith.compat.jetpack import jetpacks
from imagesmith.model.verdict import PASSED_STATUSES
from imagesmith.report.cells import CellReader
from imagesmith.report.html import frame, template
from imagesmith.report.model import VERDICTS, Evidence, Report
from imagesmith.report.outputs import failing_outputs
from imagesmith.report.page_data import page_data

FIRST_PAGE = "index.html"
EVIDENCE_FOLDER = "pages"
EVIDENCE_START = "// Made by imagesmith.\n"  # of each file in that folder
_CELLS_A_FILE = 80  # each takes up to 20 kB
_BEFORE_IMAGE = "<wbr>"  # in a command, which up to there is the same for many images
_SCRIPTS = ("copy.js", "host.js", "grid.js", "evidence.js", "address.js")


def pages(report: Report, reader: CellReader) -> Iterator[tuple[str, str]]:
    """Reads the cells into the report, and yields the path and the text of each of its files.

    The page of a large report has every cell, and loads a cell's evidence when that is opened.
    """
    is_large = len(reader) > _CELLS_A_FILE
    sections = _read_cells(report, reader, is_brief=is_large)
    stamp = report.created.isoformat()  # tells this report's files from those of a later one
    number = 0
    while is_large and (part := list(islice(sections, _CELLS_A_FILE))):
        yield f"{EVIDENCE_FOLDER}/evidence-{number}.js", _evidence_file(part, number, stamp)
        number += 1
    inline_sections = list(map(printable, sections))
    report.damaged += [path.name for path in reader.damaged]
    yield FIRST_PAGE, _first_page(report, inline_sections, stamp)


def _read_cells(report: Report, reader: CellReader, is_brief: bool) -> Iterator[str]:
    """Adds each of the reader's cells to the report, and yields the HTML of its evidence."""
    for evidence in reader:
        report.cells.append(evidence.cell)
        yield _evidence_html(evidence, is_brief)


def _evidence_html(evidence: Evidence, is_brief: bool) -> str:
    """Returns one cell's evidence as HTML. A brief one lacks the times and the scanned files."""
    certificate = evidence.certificate
    checks = certificate.checks if certificate else []
    outputs = []
    if certificate and certificate.verdict != "certified":
        outputs = failing_outputs(certificate)
    passed = [check for check in checks if check.status in PASSED_STATUSES]
    problems, notes = list(evidence.findings), []
    if certificate:
        problems = [finding for finding in evidence.findings if finding.needs_action]
        notes = [finding for finding in evidence.findings if not finding.needs_action]
    return template("evidence.html.j2").render(
        vars(evidence),
        entry=evidence.cell.entry,
        outputs=outputs,
        problems=problems,
        notes=notes,
        passed=passed,
        passed_names=[check.name for check in passed],
        not_passed=[check for check in checks if check.status not in PASSED_STATUSES],
        is_brief=is_brief,
    )


def _evidence_file(sections: Sequence[str], number: int, stamp: str) -> str:
    """Returns a script that hands the page the HTML of these sections.

    Sections have most lines in common. So each piece is stored once, and a section lists pieces.
    """
    positions: dict[str, int] = {}
    section_pieces = []
    for section in sections:
        pieces = []
        for part in section.split(_BEFORE_IMAGE):
            pieces += part.splitlines(keepends=True)
        section_pieces.append([positions.setdefault(piece, len(positions)) for piece in pieces])
    arguments = [stamp, number, list(map(printable, positions)), section_pieces]
    as_json = json.dumps(arguments, separators=(",", ":"))
    return f"{EVIDENCE_START}receiveEvidence(...{as_json});\n"


def _first_page(report: Report, sections: Sequence[str], stamp: str) -> str:
    """Returns the page. `sections` has the evidence of every cell, or of none."""
    data = page_data(report)
    data["evidence"] = {"folder": EVIDENCE_FOLDER, "cellsAFile": _CELLS_A_FILE, "stamp": stamp}
    tested_gpus = {cell.entry.gpu for cell in report.cells if cell.entry and cell.entry.gpu}
    html = template("page.html.j2").render(
        frame(*_SCRIPTS),
        report=report,
        data=data,
        sections=sections,
        verdicts=VERDICTS,
        tested_gpus=sorted(tested_gpus),
        jetpacks=[jetpack.version for jetpack in jetpacks()],
    )
    return html + "\n"
