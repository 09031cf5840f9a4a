"""The page of the report that shows an audit: which images run on which GPUs."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from imagesmith._util.text import printable
from imagesmith.report.page import template

AUDIT_PAGE = "audit.html"


def audit_page(audit: Any, has_report: bool) -> str:
    """`audit` is the API's answer. Images that have the same trouble share one explanation."""
    causes: dict[tuple[str, Any], list[str]] = {}
    tallies = {gpu.key: Counter[str]() for gpu in audit.gpus}
    for row in audit.targets:
        for key, cell in row.cells.items():
            tallies[key][cell.verdict] += 1
            if cell.findings and not row.error:
                causes.setdefault((key, cell), []).append(row.target)
    order = list(tallies)
    causes = dict(sorted(causes.items(), key=lambda each: (order.index(each[0][0]), -len(each[1]))))
    page = template("audit.html.j2").render(
        audit=audit,
        columns={gpu.key: gpu for gpu in audit.gpus},
        repository=_only_repository([row.target for row in audit.targets]),
        tallies=tallies,
        causes=causes,
        numbers={cause: number for number, cause in enumerate(causes, 1)},
        created=datetime.now(UTC),
        has_report=has_report,
    )
    return printable(page) + "\n"


def _only_repository(targets: list[str]) -> str:
    """Returns it with its colon, if all the targets are tags of one."""
    repositories = {"".join(target.rpartition(":")[:2]) for target in targets}
    return repositories.pop() if len(repositories) == 1 and "@" not in targets[0] else ""
