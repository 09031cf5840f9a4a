"""Dotted versions of toolkits, drivers and Pythons."""

import re
from functools import cache

AUTO, LATEST = "auto", "latest"  # these may stand for a version that is yet to be chosen


@cache
def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers: '2.11.0+cu130' gives (2, 11, 0)."""
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def major(version: str) -> int:
    return numbers(version)[0]


def series(version: str) -> str:
    """'12.4.1' gives '12.4'."""
    return ".".join(map(str, numbers(version)[:2]))


def starts_with(version: str, prefix: str) -> bool:
    """Whether `version` is one of those that `prefix` stands for: 9 covers 9.1, but not 91."""
    return numbers(version)[: len(numbers(prefix))] == numbers(prefix)


def at_least(version: str, floor: str) -> bool:
    """Compares as far as both go, so that a driver given as 535 means any driver of that branch."""
    depth = min(len(numbers(version)), len(numbers(floor)))
    return numbers(version)[:depth] >= numbers(floor)[:depth]
