"""The one shape in which planning, building and certifying report something."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    remedy: str
