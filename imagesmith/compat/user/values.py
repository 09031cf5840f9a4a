"""Defines the kinds of value in a facts file.

These values reach requirements and Dockerfiles, so each must match a strict pattern.
"""

import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from imagesmith.model.versions import numbers

T = TypeVar("T")
_NUMBER = r"(0|[1-9]\d{0,3})"


class BadFactError(ValueError):
    """A mistake in a user's facts file, with the next step."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem)
        self.remedy = remedy


def _text(pattern: str, what: str, example: str) -> BeforeValidator:
    """Returns a validator that accepts only text which matches the pattern.

    `what` and `example` go into the error message. An integer is read as its digits.
    """

    def read(value: Any) -> str:
        """Returns the value as text, or raises if it does not match the pattern."""
        text = str(value) if type(value) is int else value
        if isinstance(text, str) and re.fullmatch(pattern, text, re.ASCII):
            return text
        raise BadFactError(f"{value!r} is not {what}", f'Write it like "{example}", in quotes.')

    return BeforeValidator(read)


def _integer(least: int, most: int, what: str, example: int) -> BeforeValidator:
    """Returns a validator that accepts only an integer from `least` to `most`.

    `what` and `example` go into the error message.
    """

    def read(value: Any) -> int:
        """Returns the value as an integer, or raises if it is not one within the limits."""
        if re.fullmatch(r"[1-9][0-9]{0,3}", str(value)) and least <= int(value) <= most:
            return int(value)
        raise BadFactError(f"{value!r} is not {what}", f"Write a whole number such as {example}.")

    return BeforeValidator(read)


def _require_range(span: list[str]) -> list[str]:
    """Returns the range unchanged, or raises unless it is two versions with the older first."""
    if len(span) != 2 or numbers(span[0]) > numbers(span[1]):
        raise BadFactError(
            f"{span} is not a range", "Give two versions: the oldest, then the newest."
        )
    return span


Some = Annotated[list[T], Field(min_length=1)]
Span = Annotated[list[T], AfterValidator(_require_range)]

# A release has one spelling, or else 1.12 would be planned without the bugs of 1.12.0.
Release = Annotated[str, _text(rf"{_NUMBER}(\.{_NUMBER}){{2}}(\.[1-9])?", "a release", "2.17.0")]
Cuda = Annotated[str, _text(r"[1-9]\d?\.[1-9]?\d", "a CUDA version in two parts", "13.6")]
Cudnn = Annotated[str, _text(rf"[1-9]\d?(\.{_NUMBER}){{0,2}}", "a cuDNN version", "9.30.0")]
CudnnSeries = Annotated[str, _text(r"[1-9]\d?\.[1-9]?\d", "a cuDNN version in two parts", "10.0")]
Python = Annotated[str, _text(r"3\.[1-9]\d?", "a Python version", "3.12")]
Driver = Annotated[str, _text(r"[1-9]\d{2,3}(\.\d{1,4}){0,2}", "a driver version", "630.41.02")]
Ptx = Annotated[str, _text(r"[1-9]\d?\.\d\d?", "a PTX version", "9.6")]
GpuName = Annotated[
    str, _text(r"(?=.*[A-Za-z])[A-Za-z\d]+([ -][A-Za-z\d]+)*", "a GPU's plain name", "RTX 6090")
]
BugId = Annotated[str, _text(r"[a-z\d]+(-[a-z\d]+)*", "an id", "torch-sort-hangs")]
Line = Annotated[str, _text(r"[^\x00-\x1f\x7f-\x9f\ufffd]+", "one line of text", "sort hangs")]

Arch = Annotated[int, _integer(30, 999, "an arch", 90)]
Gcc = Annotated[int, _integer(4, 99, "a major version of GCC", 16)]
CudaMajor = Annotated[int, _integer(9, 99, "a major version of CUDA", 13)]
# Before CUDA 11 each toolkit needs its own driver, and a row would lower that floor.
CompatibleMajor = Annotated[int, _integer(11, 99, "a major version of CUDA from 11 on", 14)]
