"""`imagesmith publish`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from functools import partial

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import ask_password, call_with_progress
from imagesmith.cli.details import (
    finding_lines,
)
from imagesmith.cli.output import say, say_lines, show_json
from imagesmith.options import building, cells

SUMMARY = "Push certified images, with signed certificates."
EXAMPLE = "--to registry.example.com/cuda"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `publish` to its parser."""
    add = parser.add_argument
    add("images", nargs="*", metavar="IMAGE", help="default: the images of the matrix")
    add("--to", required=True, metavar="REGISTRY/REPO[:TAG]", help="the repository to push them to")
    add("-t", "--tag", action="append", help=building.TAG_HELP)
    add("--key", metavar="FILE", help="the private key; default: IMAGESMITH_KEY, else keygen's")
    flags.add_option(parser, "matrix", cells.MATRIX)
    add("--arch", action="append", help="only for this GPU; default: each that it was tested on")
    flags.add_option(parser, "only", cells.ONLY)
    add("--dry-run", action="store_true", help="show the steps, and change nothing")
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    """Publishes the images and prints the outcome. Returns the highest exit code of a refusal."""
    password = partial(ask_password, "Password of the private key: ")
    publication = call_with_progress(api.publish, options, password=password)
    if options.json:
        show_json(publication)
    else:
        for image in publication.published:
            _show_published(image, publication.dry_run)
        for refused in publication.refused:
            _show_refused(refused)
    return max((refused.exit_code for refused in publication.refused), default=0)


def _show_published(image: api.PublishedImage, dry_run: bool) -> None:
    """Prints a published image's reference and tags. For a dry run, prints the steps instead."""
    if not image.steps:
        state = "already published"
    elif dry_run:
        state = "would be published"
    else:
        state = "published"
    say(f"{image.name}: {state}", "bold")
    lines = [image.reference]
    if dry_run:
        lines += image.steps
    else:
        lines.append(f"tags: {' '.join(image.tags)}")
    say_lines([f"  {line}" for line in lines if line])
    if image.findings:
        say_lines(finding_lines(image.findings))


def _show_refused(refused: api.RefusedImage) -> None:
    """Prints why an image was not published."""
    name = refused.image
    if refused.arch:
        name += f" on sm_{refused.arch}"
    say(f"{name}: not published", "bold red")
    say_lines(finding_lines(refused.findings))
