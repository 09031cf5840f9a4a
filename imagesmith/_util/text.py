"""Small helpers for messages."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable

from imagesmith._util.addresses import masked


def suggest(word: str, valid: Iterable[str]) -> str:
    """The next step after an unknown word: the nearest valid one, or else all of them."""
    words = list(valid)
    if near := difflib.get_close_matches(word.lower(), words, n=1):
        return f"Did you mean '{near[0]}'?"
    return f"Use one of: {', '.join(words)}."


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def some(names: Iterable[str], most: int = 4) -> str:
    """A list of names, cut short if it is long."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def last_lines(output: str, count: int = 6) -> str:
    return "\n".join([line.rstrip() for line in output.splitlines() if line.strip()][-count:])


def printable(text: str) -> str:
    """All output passes here. It loses its secrets, and what would steer a terminal or a CI job."""
    text = re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "?", masked(text))
    return re.sub(r"(?m)^([^\S\n]*):(?=:[\w-]+(?: .*)?::)|#(?=#(?:vso)?\[)", r"\1?", text)


def one_line(text: str) -> str:
    """For a name, which may have been stored with a line break."""
    return text.replace("\n", "?")


def without_tokens(text: str) -> str:
    """Masks what a line of somebody's log sets a password, token or key to."""
    return re.sub(
        r"(?i)((?:token|password|secret|api.?key)\w*[\"']?[=:] ?|bearer )\S+", r"\1****", text
    )


def tally(words: Iterable[str]) -> str:
    """Counts each word, the commonest first, as in '64 native, 2 runtime-ptx'."""
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def sentence(text: str) -> str:
    """Adds a full stop, unless the text has an ending."""
    return text if text.endswith((".", "?")) else f"{text}."
