"""Serves a build the wheels that this host has downloaded to read their GPU code.

A file in the build's context would be a part of the layer's cache key, which must not depend on
what one host has cached. An address in a build secret is not.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

from imagesmith.resolve import fetch
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import LockedFile

_SECONDS_TO_NOTICE_THE_END = 0.02


@contextmanager
def serving_cached_wheels(pins: Pins) -> Iterator[str]:
    """Yields the loopback address of a page that links to the locked wheels in the cache.

    Yields "" if the cache has none of them.
    """
    files = _cached_wheels(pins)
    if not files:
        yield ""
        return
    with _Server(files) as server:
        threading.Thread(target=server.serve_forever, args=[_SECONDS_TO_NOTICE_THE_END]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{server.folder}"
        finally:
            server.shutdown()


def _cached_wheels(pins: Pins) -> list[LockedFile]:
    """Lists the wheels that a build would download from an index, and that the cache has."""
    files = []
    for package in pins.stack.packages:
        if not package.origin and package.layer != "built":
            files += [file for file in package.files if _path_of(file).is_file()]
    return files


def _path_of(file: LockedFile) -> Path:
    """Returns where the cache keeps a wheel."""
    return fetch.cached(file.sha256, file.name)


class _Server(ThreadingHTTPServer):
    """Serves wheels below a random path, since other users of this host can reach the port."""

    def __init__(self, files: Sequence[LockedFile]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = f"/{os.urandom(16).hex()}/"
        self.files = {self.folder + quote(file.name): file for file in files}
        # The wheels are hashed only if a step asks, and not when the engine has the layers.
        self.page = cache(self._links_to_intact_wheels)

    def _links_to_intact_wheels(self) -> bytes:
        """Returns a page for `--find-links`. A damaged wheel is left to the index."""
        links = []
        for path, file in self.files.items():
            if fetch.is_intact(_path_of(file), file.sha256):
                links.append(f'<a href="{path}#sha256={file.sha256}">{file.name}</a>\n')
        return "".join(links).encode()


class _Handler(BaseHTTPRequestHandler):
    """Answers one request of the installer."""

    server: _Server

    def do_GET(self) -> None:
        """Sends the page of links, or a wheel."""
        if self.path == self.server.folder:
            page = self.server.page()
            self._send_headers("text/html", len(page))
            self.wfile.write(page)
        elif self.path in self.server.files:
            path = _path_of(self.server.files[self.path])
            self._send_headers("application/zip", path.stat().st_size)
            with path.open("rb") as wheel, suppress(ConnectionError):
                self.connection.sendfile(wheel)
        else:
            self.send_error(404)

    def _send_headers(self, kind: str, size: int) -> None:
        """Starts a reply with a body of this type and size."""
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(size))
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing."""
