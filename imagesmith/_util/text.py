"""Small helpers for messages."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable

from imagesmith._util.addresses import masked


def suggest(word: str, valid: Iterable[str]) -> str:
    """Returns advice after an unknown word: the nearest valid word, or else a list of them all."""
    words = list(valid)
    if near := difflib.get_close_matches(word.lower(), words, n=1):
        return f"Did you mean '{near[0]}'?"
    return f"Use one of: {', '.join(words)}."


def size(count: float) -> str:
    """Returns a number of bytes as text such as '1.5 GB'."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    """Returns a time as text such as '0.4 ms' or '12.0 s'."""
    if seconds < 1:
        return f"{seconds * 1000:.1f} ms"
    return f"{seconds:.1f} s"


def some(names: Iterable[str], most: int = 4) -> str:
    """Joins names with commas. Beyond `most` names, ends with 'and N more'."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def last_lines(output: str, count: int = 6) -> str:
    """Returns the last `count` lines of `output` that are not blank."""
    lines = [line.rstrip() for line in output.splitlines() if line.strip()]
    return "\n".join(lines[-count:])


def printable(text: str) -> str:
    """Returns text that is safe to print. All output passes through here.

    Secrets are masked. Control characters and the commands of CI systems are broken up with '?'.
    """
    text = re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "?", masked(text))
    return re.sub(r"(?m)^([^\S\n]*):(?=:[\w-]+(?: .*)?::)|#(?=#(?:vso)?\[)", r"\1?", text)


def one_line(text: str) -> str:
    """Replaces each line break with '?'. A stored name may have one."""
    return text.replace("\n", "?")


def without_tokens(text: str) -> str:
    """Masks the value that follows a word such as `token=` or `password:` in a log."""
    return re.sub(
        r"(?i)((?:token|password|secret|api.?key)\w*[\"']?[=:] ?|bearer )\S+", r"\1****", text
    )


def tally(words: Iterable[str]) -> str:
    """Counts each word, the commonest first, as in '64 native, 2 runtime-ptx'."""
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def sentence(text: str) -> str:
    """Adds a full stop, unless the text has an ending."""
    if text.endswith((".", "?")):
        return text
    return f"{text}."
