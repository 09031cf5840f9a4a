"""Reads the matrix's `healthcheck`, in the forms that Docker Compose takes. Pure."""

import re
from typing import Annotated

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
)

from imagesmith.config.yaml_file import is_written_null
from imagesmith.model.healthcheck import NANOSECONDS, Healthcheck

_NANOSECONDS_IN = {
    "ms": NANOSECONDS // 1000,
    "s": NANOSECONDS,
    "m": 60 * NANOSECONDS,
    "h": 3600 * NANOSECONDS,
}
_TIME_PART = r"(\d{1,6}(?:\.\d+)?)(ms|s|m|h)"
_LONGEST_TIME = 24 * _NANOSECONDS_IN["h"]


def _test_words(value: object) -> tuple[str, ...]:
    """Returns a check as an image's config holds it, from a shell's line or a list of words."""
    if isinstance(value, str) and value.strip() and not is_written_null(value):
        words = ["NONE"] if value.upper() == "NONE" else ["CMD-SHELL", value.strip()]
    elif value and isinstance(value, list) and all(isinstance(word, str) for word in value):
        words = value if value[0] in ("CMD", "CMD-SHELL", "NONE") else ["CMD", *value]
    else:
        raise ValueError("expected a command, or a list of its words; quote one that holds ': '")
    kind, *command = words
    if any("\0" in word for word in command):
        raise ValueError("a command cannot hold a zero byte")
    if kind == "NONE" and command:
        raise ValueError("NONE turns the check off, and takes no command")
    if kind != "NONE" and not "".join(command).strip():
        raise ValueError(f"{kind} needs a command after it")
    if kind == "CMD-SHELL":
        return (kind, " ".join(command))
    return (kind, *command)


def _nanoseconds(value: object) -> int:
    """Parses a time such as 30s or 1m30s. A number with no unit is in seconds."""
    text = str(value).replace(" ", "").lower()
    if text[-1:].isdigit():
        text += "s"
    if not re.fullmatch(f"(?:{_TIME_PART})+", text, re.ASCII):
        raise ValueError(f"'{value}' is not a time such as 30s or 1m30s")
    parts = re.findall(_TIME_PART, text)
    total = sum(round(float(number) * _NANOSECONDS_IN[unit]) for number, unit in parts)
    if total > _LONGEST_TIME or total % _NANOSECONDS_IN["ms"]:
        raise ValueError(f"'{value}' is not a time in whole milliseconds, of at most 24h")
    return total


_SCALAR = WithJsonSchema({"type": ["string", "number"]})
_Time = Annotated[int, BeforeValidator(_nanoseconds), _SCALAR]


class HealthcheckEntry(BaseModel):
    """A command that passes while the image's server is ready."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    test: Annotated[
        tuple[str, ...], PlainValidator(_test_words), WithJsonSchema({"type": ["string", "array"]})
    ]
    """A program and its arguments, a line for the shell, or NONE to turn off the base's check."""
    interval: _Time = 0
    """The time between two checks, such as 10s. The engine's default is 30s."""
    timeout: _Time = 0
    """The time that one check may take. The engine's default is 30s."""
    start_period: _Time = 0
    """The time that the server needs to start, in which a failed check does not count."""
    retries: Annotated[int, Field(ge=0, le=10_000), _SCALAR] = 0
    """How many checks in a row must fail. The engine's default is 3."""

    def for_image(self) -> Healthcheck:
        """Returns the health check as an image holds it."""
        if self.test == ("NONE",):
            return Healthcheck(self.test)
        return Healthcheck(self.test, self.interval, self.timeout, self.start_period, self.retries)


def healthcheck_entry(value: object) -> object:
    """Expands a health check that is given as a line or a list to {test: VALUE}."""
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if not is_written_null(item)}
    if value is None:
        return None
    return {"test": value}
