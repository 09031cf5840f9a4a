"""`imagesmith list`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.output import say, show_json, show_table
from imagesmith.options import picking

SUMMARY = "List the images that were tested, with their verdicts."
EXAMPLE = "--arch 80"


_HEADER = ("IMAGE", "ID", "ARCH", "VERDICT", "WHEN (UTC)", "DRIVER", "CHECKS", "PUBLISHED IN")


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `list` to its parser."""
    add = parser.add_argument
    add("--arch", action="append", help="only the verdicts for this GPU")
    add("--all", action="store_true", help="every run, not only the one that decides")
    flags.add_group(parser, picking.SourceKeywords)


def run(options: Namespace) -> int:
    """Prints a table of the stored certificates, and returns 0."""
    listing = call_with_progress(api.list_, options)
    if options.json:
        show_json(listing)
    elif listing.images:
        show_table(_HEADER, [_table_row(image) for image in listing.images])
        if any(image.behind for image in listing.images):
            say(
                "\nbehind: checks were added or changed since. The certificate is still valid; "
                "`imagesmith recertify` runs today's checks."
            )
    else:
        say("No certificate is stored. `imagesmith build` makes and certifies images.")
    return 0


def _table_row(image: api.StoredCertificate) -> tuple[str, ...]:
    """Returns the texts of one certificate's row in the table."""
    name = image.name
    if image.environment:
        name += " (environment)"
    if image.verdict != "certified":
        checks = "-"
    elif image.behind:
        checks = f"behind by {len(image.behind)}"
    else:
        checks = "current"
    repositories = [reference.partition("@")[0] for reference in image.published]
    return (
        name,
        image.config_digest[7:19],
        f"sm_{image.arch}",
        image.verdict,
        f"{image.created:%Y-%m-%d %H:%M}",
        image.driver or "-",
        checks,
        " ".join(repositories),
    )
