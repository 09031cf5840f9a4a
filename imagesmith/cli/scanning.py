"""The `scan` command."""

import argparse
from posixpath import commonpath, dirname

from rich.text import Text

from imagesmith.cli import as_json, tables
from imagesmith.cli.arguments import request
from imagesmith.cli.display import Display
from imagesmith.flows import scanning
from imagesmith.flows.requests import Scan
from imagesmith.scan.judge import Judged

_EXIT_CODES = {"native": 0, "unknown": 3}
_STYLES = {"native": "green", "jit-only": "yellow", "unsupported": "red", "unknown": "magenta"}
_MOST_ROWS = 12  # for one package


def scan(options: argparse.Namespace) -> int:
    with Display(quiet_for=2) as display:
        scanned = scanning.scan(request(Scan, options), display)
    if options.json:
        as_json.show(scanned.fields())
    else:
        _show(scanned)
    return _EXIT_CODES.get(scanned.verdict, 1)


def _cell(judged: Judged, arch: int) -> str:
    verdict, via = judged.assessment.verdict, judged.assessment.via
    text = verdict + (f" ({via})" if via and via != str(arch) else "")
    return f"{text}*" if judged.role == "optional" and verdict != "native" else text


def _show(scanned: scanning.Scanned) -> None:
    reports, findings = scanned.reports, scanned.findings
    packages: dict[str, list[tuple[Judged, ...]]] = {}
    for row in scanned.rows:
        packages.setdefault(row[0].file.package, []).append(row)
    lines = []
    for package, rows in sorted(packages.items()):
        lines += [[package, *[""] * len(reports)]] if package else []
        shared = commonpath([dirname(row[0].file.path) for row in rows])
        if len(rows) > _MOST_ROWS:  # the faulty ones first
            rows.sort(key=lambda row: all(j.assessment.verdict == "native" for j in row))
        for row in rows[:_MOST_ROWS]:
            cells = [_cell(judged, each.arch) for each, judged in zip(reports, row, strict=True)]
            lines.append(
                [("  " if package else "") + row[0].file.path[len(shared) :].lstrip("/"), *cells]
            )
        if len(rows) > _MOST_ROWS:
            lines.append([f"  and {len(rows) - _MOST_ROWS} more; see --json", *[""] * len(reports)])
    if lines:
        styles = {
            text: _STYLES.get(text.split(" ")[0], "dim") for line in lines for text in line[1:]
        }
        tables.show_table(["LIBRARY", *(f"sm_{each.arch}" for each in reports)], lines, styles)
        tables.say(
            "\n(NN): through the code for sm_NN.  *: optional, so it does not count.\n", "dim"
        )
    if findings:
        tables.say("\n".join([*tables.finding_lines(findings), ""]))
    for each in reports:
        tables.show(
            Text.assemble(
                f"sm_{each.arch}: ", (each.verdict, f"bold {_STYLES.get(each.verdict, '')}")
            )
        )
