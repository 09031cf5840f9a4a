"""Reads parts of a wheel on an index, without downloading all of it."""

import io
from typing import Any

import httpx


class NoRangesError(httpx.HTTPError):
    """Says that the server does not answer range requests."""


class RemoteFile(io.RawIOBase):
    """Reads parts of a file with range requests."""

    def __init__(self, client: httpx.Client, url: str, size: int) -> None:
        self._client = client
        self._url = url
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        """Moves the position as a file's `seek` does, and returns the new position."""
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        """Downloads the next bytes of the file into the buffer, and returns their number."""
        end = min(self._size, self._position + len(buffer))
        if end <= self._position:
            return 0
        headers = {"Range": f"bytes={self._position}-{end - 1}", "Accept-Encoding": "identity"}
        with self._client.stream("GET", self._url, headers=headers) as reply:
            if reply.raise_for_status().status_code != 206:
                raise NoRangesError("the index serves no parts of a wheel")
            data = reply.read()
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
