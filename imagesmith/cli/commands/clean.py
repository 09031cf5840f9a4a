"""`imagesmith clean`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith._util.text import size
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.output import say_lines, show_json

SUMMARY = "Remove the images that imagesmith built, and its caches."
EXAMPLE = "--dry-run"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `clean` to its parser."""
    add = parser.add_argument
    add("--all", action="store_true", help="also remove certified images and downloaded tools")
    add("--dry-run", action="store_true", help="list them, and remove nothing")
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    """Removes images and caches, prints what was removed, and returns 0."""
    cleaned = call_with_progress(api.clean, options)
    if options.json:
        show_json(cleaned)
    else:
        _show_cleaned(cleaned)
    return 0


def _show_cleaned(cleaned: api.Cleaned) -> None:
    """Prints a line for each image and folder that was removed, and then for each kept image."""
    verb = "Would remove" if cleaned.dry_run else "Removed"
    removed, kept = [], []
    for image in cleaned.images:
        if image.kept:
            kept.append(f"Kept {image.name}, as {image.kept}")
        else:
            removed.append(f"{verb} {image.name} from {image.engine}")
    for folder in cleaned.folders:
        removed.append(f"{verb} {folder.path} ({size(folder.bytes)})")
    if not removed:
        removed = ["There is nothing to remove."]
    say_lines(removed + kept)
