"""A GPU arch is a number, such as 80. A target is what code is built for, such as '90a'."""

from functools import cache


def dotted(arch: int) -> str:
    """Returns the arch as a compute capability: 86 gives '8.6'."""
    return f"{arch // 10}.{arch % 10}"


@cache
def split_target(target: str) -> tuple[int, str]:
    """Splits a target into its arch and its suffix: '90a' gives (90, 'a')."""
    digits = target.rstrip("af")
    return int(digits), target[len(digits) :]
