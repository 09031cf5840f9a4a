"""Dotted versions of toolkits, drivers and Pythons."""

import re
from functools import cache

AUTO, LATEST = "auto", "latest"  # these may stand for a version that is yet to be chosen


@cache
def numbers(version: str) -> tuple[int, ...]:
    """Returns the leading numbers of a version: '2.11.0+cu130' gives (2, 11, 0)."""
    match = re.match(r"\d+(\.\d+)*", version)
    if match is None:
        return ()
    return tuple(map(int, match[0].split(".")))


def major(version: str) -> int:
    """Returns the first number of a version: '12.4.1' gives 12."""
    return numbers(version)[0]


def series(version: str) -> str:
    """Returns the first two numbers of a version: '12.4.1' gives '12.4'."""
    return ".".join(map(str, numbers(version)[:2]))


def starts_with(version: str, prefix: str) -> bool:
    """Returns True if `version` starts with the numbers of `prefix`: 9 covers 9.1, but not 91."""
    return numbers(version)[: len(numbers(prefix))] == numbers(prefix)


def at_least(version: str, floor: str) -> bool:
    """Returns True if `version` is not older than `floor`.

    Compares only the numbers that both have, so that a driver given as 535 means any driver of
    that branch.
    """
    depth = min(len(numbers(version)), len(numbers(floor)))
    return numbers(version)[:depth] >= numbers(floor)[:depth]
