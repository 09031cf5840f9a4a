"""Network connections for httpx that a pool of threads can stop."""

import socket
import ssl
from collections.abc import Iterable
from functools import partial
from typing import Any

import httpcore

from imagesmith._util.threads import run_stoppably, woken_by


class StoppableBackend(httpcore.SyncBackend):
    """Opens connections on which every wait ends when the waiting thread's pool is stopped."""

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore.SOCKET_OPTION] | None = None,
    ) -> httpcore.NetworkStream:
        connect = partial(super().connect_tcp, host, port, timeout, local_address, socket_options)
        return _StoppableStream(run_stoppably(connect, discard=lambda stream: stream.close()))


class _StoppableStream(httpcore.NetworkStream):
    """One connection. A stop shuts its socket down, which ends a read or a write."""

    def __init__(self, stream: httpcore.NetworkStream) -> None:
        self._stream = stream
        self._socket: socket.socket = stream.get_extra_info("socket")

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        with woken_by(partial(_shut_down, self._socket)):
            return self._stream.read(max_bytes, timeout)

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        with woken_by(partial(_shut_down, self._socket)):
            self._stream.write(buffer, timeout)

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.NetworkStream:
        # The handshake takes the file descriptor away from the socket, so a stop needs a copy.
        copy = socket.fromfd(self._socket.fileno(), self._socket.family, self._socket.type)
        with copy, woken_by(partial(_shut_down, copy)):
            return _StoppableStream(self._stream.start_tls(ssl_context, server_hostname, timeout))

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


def _shut_down(connection: socket.socket) -> None:
    """Ends a connection. An SSLSocket's own `shutdown` would also turn its encryption off."""
    socket.socket.shutdown(connection, socket.SHUT_RDWR)
