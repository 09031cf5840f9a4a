"""Reads parts of a wheel on an index, without downloading all of it."""

import io
from typing import Any

import httpx


class NoRangesError(httpx.HTTPError):
    pass


class RemoteFile(io.RawIOBase):
    """Reads parts of a file with range requests."""

    def __init__(self, client: httpx.Client, url: str, size: int) -> None:
        self._client, self._url, self._size, self._at = client, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, (0, self._at, self._size)[whence] + offset)
        return self._at

    def readinto(self, buffer: Any) -> int:
        end = min(self._size, self._at + len(buffer))
        if end <= self._at:
            return 0
        headers = {"Range": f"bytes={self._at}-{end - 1}", "Accept-Encoding": "identity"}
        with self._client.stream("GET", self._url, headers=headers) as reply:
            if reply.raise_for_status().status_code != 206:
                raise NoRangesError("the index serves no parts of a wheel")
            data = reply.read()
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
