"""Calls the API with a command's flags."""

import getpass
import inspect
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any, TypeVar

from imagesmith._util.text import printable
from imagesmith.model.progress import Progress

_Answer = TypeVar("_Answer")


def call(function: Callable[..., _Answer], options: Namespace, **more: Any) -> _Answer:
    """Passes each flag that was given as the keyword of that name."""
    keywords = inspect.signature(function).parameters
    given = {name: value for name, value in vars(options).items() if value is not None}
    return function(**{name: given[name] for name in keywords if name in given} | more)


def call_with_progress(
    function: Callable[..., _Answer], options: Namespace, quiet_for: float = 0, **more: Any
) -> _Answer:
    from imagesmith.cli.display import Display  # slow to import

    with Display(quiet_for) as display:
        return call(function, options, progress=display, **more)


class Notices(Progress):
    """Prints notices alone, for a command that must answer at once."""

    def notice(self, message: str) -> None:
        print(printable(message), file=sys.stderr)


def ask_password(prompt: str) -> str | None:
    return getpass.getpass(prompt) if sys.stdin and sys.stdin.isatty() else None
