"""Compares flat lists of plain numbers."""

import math
from typing import Any, Sequence


class WrongValue(Exception):
    pass


class RanOnCpu(Exception):
    pass


class NotComparable(Exception):
    """An operator of a sweep has no one right answer. No other check may raise this."""


class Lacks(Exception):
    """The image lacks an optional part. The check must list it under `needs`."""


def expect(got: Sequence[Any], want: Sequence[Any], what: str, tolerance: float = 0) -> None:
    """The tolerance is absolute up to a magnitude of 1, and relative above. NaN never passes."""
    if len(got) != len(want) or not want:
        raise WrongValue(f"{what}: got {len(got)} values, expected {len(want)}")
    if got == want:
        return
    wrong = [
        index
        for index, (a, b) in enumerate(zip(got, want))
        if not (a == b or abs(a - b) <= tolerance * max(1, abs(b)) < math.inf)
    ]
    if wrong:
        first = wrong[0]
        raise WrongValue(
            f"{what}: {len(wrong)} of {len(want)} values are wrong; "
            f"at index {first}, got {got[first]!r}, expected {want[first]!r}"
        )
