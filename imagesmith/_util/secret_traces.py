"""Recognises a build secret in a file or in a log, whole or in part. Pure.

A build also runs this file inside the image, so it needs only Python 3.6 and its standard library.
"""

import base64
import re
from urllib.parse import quote

_SHORTEST_TRACE = 8  # a shorter text could be a part of any file
_SHORTEST_MASK = 4  # a shorter text would blank ordinary words
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")
# The first two lines of a key describe its kind, and hold its public part.
_START_OF_A_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----\s+\S+\s+\S+\s+(?=[^\s-])")
_LONG_WORD = re.compile(rb"[\w+/-]{16,}")
_SETTING = re.compile(
    rb"(?i)(?:password|passwd|secret|token|key|auth)[\"']?[ \t]*[=: ][ \t]*[\"']?([^\s\"',]+)"
)
_PASSWORD_IN_ADDRESS = re.compile(rb"://[^/\s:@]*:([^/\s@]+)@")


def traces_of(secret: bytes) -> "set[bytes]":
    """Returns the texts that show that a file holds the secret, or the private part of it.

    A secret may be a file of settings, such as a .netrc. Its host names and options are no trace.
    """
    text = _CERTIFICATE.sub(b"", secret).strip()
    parts = set(_SETTING.findall(text) + _PASSWORD_IN_ADDRESS.findall(text))
    for word in _LONG_WORD.findall(_START_OF_A_KEY.sub(b"", text)):
        if len(re.findall(rb"\d[A-Za-z]|[a-z][A-Z]", word)) >= 3:  # unlike a name or a path
            parts.add(word)
    parts.add(text)
    traces = {part for part in parts if len(part) >= _SHORTEST_TRACE}
    if text in traces:
        traces.add(quote(text, safe="").encode())
        traces.update(_in_base64(text))
    return traces


def _in_base64(text: bytes) -> "list[bytes]":
    """Returns how a text looks within base64, for each of the three places where it can start."""
    forms = []
    for skipped in range(3):
        whole_groups = (len(text) - skipped) // 3 * 3
        forms.append(base64.b64encode(text[skipped : skipped + whole_groups])[:64])
    return forms


def masks_of(secrets: "list[bytes]") -> "list[bytes]":
    """Returns the texts to hide in a log, longest first. None has a line break."""
    masks: set[bytes] = set()
    for secret in secrets:
        for text in (secret, *traces_of(secret)):
            masks.update(line.strip() for line in text.splitlines())
    long_masks = [mask for mask in masks if len(mask) >= _SHORTEST_MASK]
    return sorted(long_masks, key=len, reverse=True)


def hidden(output: bytes, masks: "list[bytes]") -> bytes:
    """Returns the output with stars in place of each of the masks."""
    for mask in masks:
        output = output.replace(mask, b"****")
    return output


class Search:
    """Looks for secrets in a stream of bytes, which it is given piece by piece."""

    def __init__(self, traces_by_name: "dict[str, set[bytes]]") -> None:
        self.names: set[str] = set()  # of the secrets that it has seen
        self._traces_by_name = traces_by_name
        self._end = b""  # of the last piece, since a trace may lie across two pieces
        self._longest = 0
        for traces in traces_by_name.values():
            self._longest = max([self._longest, *map(len, traces)])

    def read(self, piece: bytes) -> None:
        """Searches the next piece of the stream."""
        data = self._end + piece
        for name, traces in self._traces_by_name.items():
            if any(trace in data for trace in traces):
                self.names.add(name)
        self._end = data[max(0, len(data) - self._longest) :]
