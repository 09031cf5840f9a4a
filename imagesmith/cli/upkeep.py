"""The commands that set up and tidy up: init, completion and clean."""

import argparse
import os
import shlex
from dataclasses import asdict

from imagesmith import paths
from imagesmith.cli import as_json, tables
from imagesmith.cli.display import Display
from imagesmith.cli.parser import make_parser
from imagesmith.engine.gpus import Host, find_gpus
from imagesmith.errors import InputError
from imagesmith.facts.archs import parse_arch
from imagesmith.flows.flags import read_flag
from imagesmith.flows.starter import starter_matrix
from imagesmith.matrix import values
from imagesmith.matrix.load import DEFAULT_FILES, name_from
from imagesmith.text import size

_WITHOUT_A_GPU = 80
_FILES = ("DIR", "FILE", "FILE_OR_NAME", "LOG", "RESULT", "TARGET")


def init(options: argparse.Namespace) -> int:
    path = options.out or DEFAULT_FILES[0]
    for existing in filter(os.path.lexists, [options.out] if options.out else DEFAULT_FILES):
        raise InputError(f"{existing} exists, and is not replaced.", "Edit it, or give --out.")
    archs = read_flag("arch", parse_arch, options.arch or ())
    host = Host() if archs else find_gpus()
    frameworks: dict[str, list[str]] = {}
    for name, version in read_flag(
        "framework", values.framework_and_release, options.framework or ["torch"]
    ):
        frameworks.setdefault(name, []).append(version or values.LATEST)
    chosen = archs or host.archs or (_WITHOUT_A_GPU,)
    name = name_from(path.stem if options.out else path.absolute().parent.name) or "images"
    paths.write_atomically(path, starter_matrix(name, chosen, frameworks, host))
    if options.json:
        as_json.show({"matrix": str(path.absolute()), "archs": list(map(str, chosen))})
        return 0
    guess = "" if archs or host.gpus else " This host shows no GPU, so check that arch."
    flag = f" --matrix {shlex.quote(str(path))}" if options.out else ""
    tables.say(f"Wrote {path}, for sm_{', sm_'.join(map(str, chosen))}.{guess}")
    tables.say(f"Next: `imagesmith plan{flag}`, then `imagesmith build{flag}`.")
    return 0


def completion(options: argparse.Namespace) -> int:
    import shtab

    script = shtab.complete(_with_files(make_parser(), shtab.FILE), options.shell)
    if options.json:
        as_json.show({"script": script})
    else:
        print(script)
    return 0


def _with_files(parser: argparse.ArgumentParser, files: object) -> argparse.ArgumentParser:
    """Marks the arguments that the shell completes with names of files."""
    for action in parser._actions:
        if action.metavar in _FILES and action.dest != "on":
            action.complete = files  # type: ignore[attr-defined]
        for command in action.choices.values() if isinstance(action.choices, dict) else ():
            _with_files(command, files)
    return parser


def clean(options: argparse.Namespace) -> int:
    from imagesmith.flows import cleaning

    with Display() as display:
        cleaned = cleaning.clean(options.engine, options.all, options.dry_run, display)
    if options.json:
        folders = [{"path": str(path), "bytes": count} for path, count in cleaned.folders.items()]
        images = list(map(asdict, cleaned.images))
        as_json.show({"dry_run": options.dry_run, "images": images, "folders": folders})
        return 0
    verb = "Would remove" if options.dry_run else "Removed"
    lines = [f"{verb} {each.name} from {each.engine}" for each in cleaned.images if not each.kept]
    lines += [f"{verb} {path} ({size(count)})" for path, count in cleaned.folders.items()]
    lines = lines or ["There is nothing to remove."]
    lines += [f"Kept {each.name}, as {each.kept}" for each in cleaned.images if each.kept]
    tables.say("\n".join(lines))
    return 0
