"""`imagesmith scan`."""

from __future__ import annotations

from argparse import Action, ArgumentParser, Namespace
from posixpath import commonpath, dirname
from typing import Any

from imagesmith import api
from imagesmith._util import paths
from imagesmith.cli import flags
from imagesmith.cli.audit import show_audit
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.details import (
    finding_lines,
)
from imagesmith.cli.output import SCAN_STYLES, say, say_lines, say_pieces, show_json, show_table
from imagesmith.options import gpus

SUMMARY = "Show which GPUs an image or package has code for. Needs no GPU."
EXAMPLE = "'registry.example.com/team/app:*' --arch A100@535,B200@580"


_EXIT_CODES = {"native": 0, "unknown": 3}
_MEANINGS = {
    "native": "Its code is built for this GPU.",
    "jit-only": "The driver has to compile some of its code for this GPU, at each start.",
    "unsupported": "Some of its code cannot run on this GPU.",
    "no-gpu-code": "It has no GPU code.",
    "unknown": "Some of its code could not be read.",
}
_TARGET_HELP = (
    "an image, docker://IMAGE, REPOSITORY:GLOB, or a file or folder, also a lock or matrix"
)
_MOST_ROWS = 12  # for one package


class _InPlaceOfTarget(Action):
    """A flag that can be repeated, and that makes TARGET optional. `const` is TARGET's action."""

    def __call__(self, parser: ArgumentParser, options: Namespace, value: Any, *_: Any) -> None:
        """Appends the value to the flag's list, and marks TARGET as no longer required."""
        earlier_values = getattr(options, self.dest) or []
        setattr(options, self.dest, [*earlier_values, value])
        self.const.required = False


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `scan` to its parser."""
    add = parser.add_argument
    target = add(
        "target",
        metavar="TARGET",
        help=_TARGET_HELP,
    )
    add("more", nargs="*", default=[], metavar="TARGET", help="more targets, shown in one table")
    for flag, metavar, help_text in (
        ("--from-file", "FILE", "more targets, one on each line"),
        ("--package", "NAME==VERSION", "scan this release and what it needs, with no build"),
        ("--project", "DIR", "scan this project's packages, with no build"),
    ):
        add(flag, action=_InPlaceOfTarget, const=target, metavar=metavar, help=help_text)
    flags.add_group(parser, gpus.GpuKeywords)
    add("--driver", metavar="VERSION", help="the driver of each GPU that names none")
    add("--platform", help="linux/amd64 (the default) or linux/arm64")
    add(
        "--waive",
        action="append",
        metavar="package:NAME|jit:NAME",
        help="leave this package out of the verdict, or let it use the driver's JIT",
    )
    flags.add_extension(parser)
    flags.add_junit(parser)
    add("--report", type=flags.path, metavar="DIR", help="also write the table there, as a page")
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    """Scans the targets and prints the verdicts. Returns 0 for native, 3 for unknown, else 1."""
    target = options.target
    if options.more or options.junit:  # a list asks the API for an audit
        target = [*filter(None, [target]), *options.more]
    scan = call_with_progress(api.scan, options, quiet_for=2, target=target)
    if options.junit and isinstance(scan, api.Audit):
        from imagesmith.cli.junit import audit_xml  # slow to import

        paths.write_atomically(options.junit, audit_xml(scan))
    if options.json:
        show_json(scan)
    elif isinstance(scan, api.Audit):
        show_audit(scan)
    else:
        _show_scan(scan)
    return _EXIT_CODES.get(scan.verdict, 1)


def _show_scan(scan: api.Scan) -> None:
    """Prints the verdict on each arch, the findings, and the table of files, for one target."""
    for arch, verdict in scan.archs.items():
        style = f"bold {SCAN_STYLES.get(verdict, '')}"
        say_pieces([(f"sm_{arch}: ", ""), (verdict, style), (f". {_meaning(scan, arch)}", "")])
    if scan.findings:
        say_lines(finding_lines(scan.findings))
    if scan.files:
        _show_files(scan)


def _meaning(scan: api.Scan, arch: str) -> str:
    """Returns a sentence that explains the verdict. It blames the code only if a file does."""
    verdict = scan.archs[arch]
    verdicts_of_files = {file.archs[arch].verdict for file in scan.files}
    if verdict == "unsupported" and verdict not in verdicts_of_files:
        return "It cannot run there, for the reason below."
    return _MEANINGS[verdict]


def _show_files(scan: api.Scan) -> None:
    """Prints a table of the files, by package, with a column for each arch, and its legend."""
    files_by_package: dict[str, list[api.ScannedFile]] = {}
    for file in scan.files:
        files_by_package.setdefault(file.package, []).append(file)
    rows = []
    for package in sorted(files_by_package):
        rows += _package_rows(package, files_by_package[package])
    styles = {}
    for row in rows:
        for text in row[1:]:
            styles[text] = SCAN_STYLES.get(text.split(" ")[0], "dim")
    say()
    archs = [f"sm_{arch}" for arch in scan.archs]
    show_table(["LIBRARY", *archs], rows, styles)
    if any(text.endswith((")", "*")) for text in styles):
        say("\n(NN): runs the code built for sm_NN.  *: optional, so it does not count.", "dim")


def _package_rows(package: str, files: list[api.ScannedFile]) -> list[list[str]]:
    """Returns a row with the package's name, and a row for each of its files, up to a limit."""
    blanks = [""] * len(files[0].archs)
    rows, indent = [], ""
    if package:
        rows.append([package, *blanks])
        indent = "  "
    common_folder = commonpath([dirname(file.path) for file in files])
    if len(files) > _MOST_ROWS:  # the faulty files come first, so that they are shown
        files = sorted(files, key=lambda file: file.verdict == "native")
    for file in files[:_MOST_ROWS]:
        name = file.path[len(common_folder) :].lstrip("/")
        verdicts = [_verdict_text(on_arch, arch) for arch, on_arch in file.archs.items()]
        rows.append([indent + name, *verdicts])
    if len(files) > _MOST_ROWS:
        rows.append([f"  and {len(files) - _MOST_ROWS} more; see --json", *blanks])
    return rows


def _verdict_text(on_arch: api.FileOnArch, arch: str) -> str:
    """Returns a file's verdict, marked "(NN)" if it runs another arch's code, "*" if optional."""
    text: str = on_arch.verdict
    if on_arch.via and on_arch.via != arch:
        text += f" ({on_arch.via})"
    if on_arch.role == "optional" and on_arch.verdict != "native":
        text += "*"
    return text
