"""An HTTP client that follows the host's proxy and CA settings."""

import io
import ipaddress
import ssl
from typing import Any

import httpx

from imagesmith.errors import InputError
from imagesmith.network import Network


def http_client(network: Network) -> httpx.Client:
    # httpx drops credentials when a redirect leads to another host.
    timeout = httpx.Timeout(120, connect=15)
    return httpx.Client(
        transport=_Routes(network), trust_env=False, follow_redirects=True, timeout=timeout
    )


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class _Routes(httpx.BaseTransport):
    """httpx's own reading of no_proxy fails on common entries, such as IPv6 ranges."""

    def __init__(self, network: Network) -> None:
        self._proxies = network.proxies
        self._trust = ssl.create_default_context(cafile=network.trusted())
        self._transports: dict[str | None, httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        proxy = self._proxies.get(f"{request.url.scheme}_proxy")
        if is_loopback(request.url.host) or bypasses(
            request.url.host, self._proxies.get("no_proxy", "")
        ):
            proxy = None
        if proxy not in self._transports:
            try:
                address = proxy if proxy is None or "://" in proxy else f"http://{proxy}"
                self._transports[proxy] = httpx.HTTPTransport(verify=self._trust, proxy=address)
            except (ValueError, ImportError, httpx.InvalidURL):
                message = f"{request.url.scheme}_proxy is not the address of an HTTP proxy."
                raise InputError(message, "Correct it, or unset it.") from None
        return self._transports[proxy].handle_request(request)

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()


def bypasses(host: str, no_proxy: str) -> bool:
    for entry in no_proxy.replace(",", " ").lower().split():
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
        except ValueError:
            name = entry.lstrip("*.").partition(":")[0]
            if entry == "*" or host == name or host.endswith(f".{name}"):
                return True
    return False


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
