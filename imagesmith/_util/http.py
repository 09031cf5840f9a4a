"""An HTTP client that follows the host's proxy and CA settings."""

import ipaddress
import ssl
from functools import cache
from pathlib import Path

import httpx

from imagesmith._util.network import Network
from imagesmith.model.errors import InputError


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


@cache
def _trusting(bundle: Path | None) -> ssl.SSLContext:
    """It takes as long to make as 10 MB take to download. A bundle is named by its content."""
    return ssl.create_default_context(cafile=bundle)


class _Routes(httpx.BaseTransport):
    """httpx's own reading of no_proxy fails on common entries, such as IPv6 ranges."""

    def __init__(self, network: Network) -> None:
        self._proxies = network.proxies
        self._trust = _trusting(network.trusted())
        self._transports: dict[str | None, httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        proxy = self._proxies.get(f"{request.url.scheme}_proxy")
        no_proxy = self._proxies.get("no_proxy", "")
        if proxy and (is_loopback(request.url.host) or bypasses(str(request.url), no_proxy)):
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


def bypasses(url: str, no_proxy: str) -> bool:
    from requests.utils import should_bypass_proxies  # slow to import

    return should_bypass_proxies(url, no_proxy.lower().replace("*.", "."))
