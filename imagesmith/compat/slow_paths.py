"""Finds the environment variables with which an image works, but slowly."""

import re
from collections.abc import Iterator, Mapping

from imagesmith.compat.tables import bundled
from imagesmith.model.finding import Finding

_ON = "[1-9]|true|on|yes"  # the values that turn a variable on, unless its row names others


def slow_variables(env: Mapping[str, str]) -> Iterator[Finding]:
    """Yields a finding for each variable in `env` that is known to slow GPU programs down."""
    for name, row in bundled("slow_paths").items():
        if re.fullmatch(row.get("value", _ON), env.get(name, ""), re.IGNORECASE):
            message = f"The image sets {name}={env[name]}, so {row['effect']}."
            yield Finding(
                "slow-path",
                message,
                "Remove that variable, unless you are debugging.",
                subject=name,
            )
