"""`list` and `report`."""

from typing import Unpack

from imagesmith.model.answers import certificates as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Words
from imagesmith.options.command import command
from imagesmith.options.picking import SourceKeywords, read_sources
from imagesmith.workflows import listing, reporting


@command
def list_(
    *,
    arch: Words = None,
    all: bool = False,
    progress: Progress | None = None,
    **options: Unpack[SourceKeywords],
) -> answers.Listing:
    """Lists the certificate that counts for each image and arch or, with `all`, every one."""
    return listing.list_certificates(
        arguments.words("arch", arch), all, read_sources(options), progress or Progress()
    )


@command
def report(
    *,
    out: File,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[SourceKeywords],
) -> answers.Report:
    """Writes the stored certificates as a page and as a Markdown summary."""
    return reporting.make_report(
        arguments.file("out", out),
        read_sources(options),
        arguments.engine_name(engine),
        progress or Progress(),
    )
