"""What a report shows: a grid of images by arch, and the evidence behind each cell."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from imagesmith.model.finding import Finding
from imagesmith.pick.reach import Reach
from imagesmith.store.certificate import Certificate
from imagesmith.store.entry import Entry

# Every verdict that a cell can have, with its meaning.
VERDICTS = {
    "certified": "ran on that kind of GPU, and every result was right",
    "inspected": "was scanned, but not run on a GPU",
    "jit-only": "needs the driver to compile its code at each start",
    "failed": "showed a fault",
    "error": "could not be tested, which says nothing about the image",
    "withdrawn": "had its certificate taken back",
    "known bug": "was certified, but its release is now known to have a bug",
    "excluded": "is in the matrix, but cannot work",
    "not built": "is in the matrix, and has no certificate yet",
}


@dataclass(slots=True)
class GridCell:
    """One build of an image on one arch. `excluded` and `not built` have no entry."""

    name: str
    arch: int
    verdict: str
    frameworks: tuple[str, ...] = ()
    entry: Entry | None = None
    first_finding: Finding | None = None
    is_earlier_build: bool = False  # a later build has the same name, arch and platform
    is_behind: bool = False  # checks were added or changed since its run
    reference: str | None = None  # by which a certified image can be run
    own_tags: tuple[str, ...] = ()  # the tags that its team chose for it
    reaches: tuple[Reach, ...] = ()  # the hosts for which `pick` would offer it
    obstacle: Finding | None = None  # why `pick` offers a certified image for no host

    @property
    def pinned(self) -> str | None:
        """Returns where the image is published, if it may be used."""
        if self.reference and "@" in self.reference:
            return self.reference
        return None


@dataclass(frozen=True)
class RunCommand:
    """A command line that starts an image, and the host that it is for."""

    # The host that writes the report, any host that can pull, or the host that has the image.
    host: Literal["this-host", "any-host", "its-host"]
    start: str  # all that comes before the image, quoted for a shell
    image: str  # also quoted


@dataclass(frozen=True)
class Evidence:
    """All that the page says about one cell. A report holds only one of these at a time."""

    cell: GridCell
    findings: Sequence[Finding] = ()
    certificate: Certificate | None = None
    behind: Sequence[str] = ()  # the checks that were added or changed since the run
    commands: Sequence[RunCommand] = ()
    tags: Sequence[str] = ()  # under which it was published


@dataclass
class Report:
    """A grid of images by arch. The cells are in the order of their names and archs."""

    title: str
    cells: list[GridCell] = field(default_factory=list)
    has_audit: bool = False  # whether `scan` has put its page in the same folder
    damaged: list[str] = field(default_factory=list)
    created: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def archs(self) -> list[int]:
        """Returns the archs, which are the columns of the grid."""
        return sorted({cell.arch for cell in self.cells})

    @property
    def counts(self) -> dict[str, int]:
        """Returns how many of the latest builds have each verdict, the most common first."""
        verdicts = [cell.verdict for cell in self.cells if not cell.is_earlier_build]
        return dict(Counter(verdicts).most_common())
