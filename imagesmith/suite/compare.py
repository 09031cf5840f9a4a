"""Compares flat lists of plain numbers, and defines the errors that a check raises."""

import math
from typing import Any, Sequence


class WrongValue(Exception):
    """Raised when a result differs from the expected values."""


class RanOnCpu(Exception):
    """Raised when work that should run on the GPU ran on the CPU."""


class NotComparable(Exception):
    """Raised when an operator of a sweep has no single right answer. Only a sweep may raise it."""


class Lacks(Exception):
    """Raised when the image lacks an optional part. The check must list the part under `needs`."""


def expect(got: Sequence[Any], want: Sequence[Any], what: str, tolerance: float = 0) -> None:
    """Raises WrongValue unless `got` matches `want`, value by value. `what` names the values.

    The tolerance is absolute up to a magnitude of 1, and relative above that. NaN never passes, and
    neither does an empty `want`.
    """
    if len(got) != len(want) or not want:
        raise WrongValue(f"{what}: got {len(got)} values, expected {len(want)}")
    if got == want:
        return
    wrong = []
    for index, (actual, expected) in enumerate(zip(got, want)):
        if actual == expected:
            continue
        allowed_error = tolerance * max(1, abs(expected))
        if not abs(actual - expected) <= allowed_error < math.inf:  # written so that NaN is wrong
            wrong.append(index)
    if wrong:
        first = wrong[0]
        raise WrongValue(
            f"{what}: {len(wrong)} of {len(want)} values are wrong; "
            f"at index {first}, got {got[first]!r}, expected {want[first]!r}"
        )
