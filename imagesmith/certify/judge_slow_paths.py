"""Warns of what made a framework slow, as it was set up in the run. Pure."""

from collections.abc import Iterator

from imagesmith.compat import plugins
from imagesmith.compat.slow_paths import slow_variables
from imagesmith.model.record import Record
from imagesmith.model.verdict import Violation, violation


def slow_paths(record: Record) -> Iterator[Violation]:
    for process in record.processes:
        for finding in slow_variables(process.variables):
            yield Violation(None, finding)
        known = plugins.data_of(process.framework or "").get("slow_paths", {})
        for name in process.slow_paths:
            row = known.get(name, {"message": f"{process.framework}: {name}.", "remedy": ""})
            yield violation(None, "slow-path", row["message"], row["remedy"])
