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


def call(function: Callable[..., _Answer], options: Namespace, **extra_keywords: Any) -> _Answer:
    """Calls an API function, and passes each flag that the user gave as the keyword of that name.

    Flags that only shape the output have no keyword, and are left out.
    """
    keywords = {}
    for name in inspect.signature(function).parameters:
        value = getattr(options, name, None)
        if value is not None:
            keywords[name] = value
    keywords.update(extra_keywords)
    return function(**keywords)


def call_with_progress(
    function: Callable[..., _Answer],
    options: Namespace,
    quiet_for: float = 0,
    **extra_keywords: Any,
) -> _Answer:
    """Calls an API function with the flags, and shows its progress on stderr meanwhile.

    Outside a terminal, a task that ends within `quiet_for` seconds prints nothing.
    """
    from imagesmith.cli.display import Display  # slow to import

    with Display(quiet_for) as display:
        return call(function, options, progress=display, **extra_keywords)


class Notices(Progress):
    """Prints notices and no other progress, for a command that must answer at once."""

    def notice(self, message: str) -> None:
        """Prints the message on stderr."""
        print(printable(message), file=sys.stderr)


def ask_password(prompt: str) -> str | None:
    """Asks for a password on the terminal. Returns None if stdin is not a terminal."""
    if sys.stdin and sys.stdin.isatty():
        return getpass.getpass(prompt)
    return None
