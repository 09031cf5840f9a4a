"""The page of the report that shows an audit: which images run on which GPUs."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from imagesmith._util.text import printable
from imagesmith.report.html import frame, template

AUDIT_PAGE = "audit.html"

Cause = tuple[str, Any]  # a GPU's key, and the cell that some images have for that GPU


def audit_page(audit: Any, has_report: bool) -> str:
    """Returns the API's answer to an audit as HTML. With `has_report`, it links to the report."""
    tallies = {gpu.key: Counter[str]() for gpu in audit.gpus}
    waived_counts = Counter[str]()
    for row in audit.targets:
        for key, cell in row.cells.items():
            tallies[key][cell.verdict] += 1
            waived_counts[key] += bool(cell.waived)
    causes = _images_by_cause(audit)
    columns = {gpu.key: gpu for gpu in audit.gpus}
    repository = _common_repository([row.target for row in audit.targets])
    page = template("audit.html.j2").render(
        frame("audit.js"),
        audit=audit,
        columns=columns,
        repository=repository,
        tallies=tallies,
        waived_counts=waived_counts,
        causes=causes,
        numbers={cause: number for number, cause in enumerate(causes, 1)},
        created=datetime.now(UTC),
        has_report=has_report,
    )
    return printable(page) + "\n"


def _images_by_cause(audit: Any) -> dict[Cause, list[str]]:
    """Groups the images that have the same findings on a GPU, so they share one explanation.

    The groups are in the order of the GPUs, and for each GPU the largest comes first.
    """
    images: dict[Cause, list[str]] = {}
    for row in audit.targets:
        for key, cell in row.cells.items():
            if (cell.findings or cell.waived) and not row.error:
                images.setdefault((key, cell), []).append(row.target)
    gpu_keys = [gpu.key for gpu in audit.gpus]

    def position(cause: Cause) -> tuple[int, int]:
        """Returns the sort key of a group."""
        return gpu_keys.index(cause[0]), -len(images[cause])

    return {cause: images[cause] for cause in sorted(images, key=position)}


def _common_repository(targets: list[str]) -> str:
    """Returns `REPOSITORY:` if all targets are tags of that repository, or else an empty text."""
    repositories = set()
    for target in targets:
        repository, colon, _ = target.rpartition(":")
        repositories.add(repository + colon)
    if len(repositories) == 1 and "@" not in targets[0]:
        return repositories.pop()
    return ""
