"""`imagesmith scan`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from posixpath import commonpath, dirname

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.output import finding_lines, say, show, show_json, show_table

_EXIT_CODES = {"native": 0, "unknown": 3}
_STYLES = {"native": "green", "jit-only": "yellow", "unsupported": "red", "unknown": "magenta"}
_MOST_ROWS = 12  # for one package

SUMMARY = "Read the GPU code in an image, wheel, folder or binary."
EXAMPLE = ".venv --arch 80,90"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="a path, an image, or docker://IMAGE")
    parser.add_argument("--arch", action="append", help="one or several; default: the host GPU's")
    parser.add_argument("--driver", metavar="VERSION", help="the driver that must load the code")
    parser.add_argument("--platform", help="that it must run on; of several, linux/amd64 is taken")
    parser.add_argument("--waive", action="append", metavar="package:NAME", help="leave it out")
    flags.add_extensions(parser)
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    scanned = call_with_progress(api.scan, options, quiet_for=2)
    if options.json:
        show_json(scanned)
    else:
        _show(scanned)
    return _EXIT_CODES.get(scanned.verdict, 1)


def _show(scanned: api.Scan) -> None:
    packages: dict[str, list[api.ScannedFile]] = {}
    for file in scanned.files:
        packages.setdefault(file.package, []).append(file)
    rows = [row for package in sorted(packages) for row in _rows(package, packages[package])]
    if rows:
        styles = {text: _STYLES.get(text.split(" ")[0], "dim") for row in rows for text in row[1:]}
        show_table(["LIBRARY", *(f"sm_{arch}" for arch in scanned.archs)], rows, styles)
        say("\n(NN): through the code for sm_NN.  *: optional, so it does not count.\n", "dim")
    if scanned.findings:
        say("\n".join([*finding_lines(scanned.findings), ""]))
    for arch, verdict in scanned.archs.items():
        show([(f"sm_{arch}: ", ""), (verdict, f"bold {_STYLES.get(verdict, '')}")])


def _rows(package: str, files: list[api.ScannedFile]) -> Iterator[list[str]]:
    blanks = [""] * len(files[0].archs)
    indent = "  " if package else ""
    if package:
        yield [package, *blanks]
    shared = commonpath([dirname(file.path) for file in files])
    if len(files) > _MOST_ROWS:  # the faulty ones first
        files = sorted(files, key=lambda file: file.verdict == "native")
    for file in files[:_MOST_ROWS]:
        name = file.path[len(shared) :].lstrip("/")
        yield [indent + name, *(_cell(judged, arch) for arch, judged in file.archs.items())]
    if len(files) > _MOST_ROWS:
        yield [f"  and {len(files) - _MOST_ROWS} more; see --json", *blanks]


def _cell(judged: api.FileOnArch, arch: str) -> str:
    text: str = judged.verdict
    if judged.via and judged.via != arch:
        text += f" ({judged.via})"
    if judged.role == "optional" and judged.verdict != "native":
        text += "*"
    return text
