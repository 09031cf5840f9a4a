"""An HTTP client that follows the host's proxy and CA settings."""

import ipaddress
import ssl
from functools import cache
from pathlib import Path

import httpx

from imagesmith._util.network import Network
from imagesmith.model.errors import InputError

TIMEOUT = httpx.Timeout(120, connect=15)  # seconds of silence


def http_client(network: Network) -> httpx.Client:
    """Returns a client that uses the network's proxies and certificates, and follows redirects."""
    # httpx drops credentials when a redirect leads to another host.
    return httpx.Client(
        transport=_ProxyRouter(network), trust_env=False, follow_redirects=True, timeout=TIMEOUT
    )


def is_loopback(host: str) -> bool:
    """Returns True if a host name or an IP address means this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@cache
def _tls_context(bundle: Path | None) -> ssl.SSLContext:
    """Returns a TLS context that trusts the bundle.

    The result is cached, because making one is slow. A bundle's path changes with its content.
    """
    return ssl.create_default_context(cafile=bundle)


class _ProxyRouter(httpx.BaseTransport):
    """Sends each request through the right proxy.

    httpx's own reading of no_proxy fails on common entries, such as IPv6 ranges.
    """

    def __init__(self, network: Network) -> None:
        self._proxies = network.proxies
        self._trust = _tls_context(network.trusted())
        self._transports: dict[str | None, httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """Sends a request through its proxy, or directly."""
        proxy = self._proxy_for(request.url)
        if proxy not in self._transports:
            self._transports[proxy] = self._new_transport(proxy, request.url.scheme)
        return self._transports[proxy].handle_request(request)

    def _proxy_for(self, url: httpx.URL) -> str | None:
        """Returns the proxy for an address, or None if the address is reached directly."""
        proxy = self._proxies.get(f"{url.scheme}_proxy")
        no_proxy = self._proxies.get("no_proxy", "")
        if proxy and (is_loopback(url.host) or bypasses(str(url), no_proxy)):
            return None
        return proxy

    def _new_transport(self, proxy: str | None, scheme: str) -> httpx.HTTPTransport:
        """Returns a pool of connections through `proxy`. `scheme` names its variable in errors."""
        from imagesmith._util.connections import StoppableBackend  # slow to import

        if proxy is not None and "://" not in proxy:
            proxy = f"http://{proxy}"
        try:
            transport = httpx.HTTPTransport(verify=self._trust, proxy=proxy)
        except (ValueError, ImportError, httpx.InvalidURL):
            message = f"{scheme}_proxy is not the address of an HTTP proxy."
            raise InputError(message, "Correct it, or unset it.") from None
        transport._pool._network_backend = StoppableBackend()  # httpx has no argument for it
        return transport

    def close(self) -> None:
        """Closes all connections."""
        for transport in self._transports.values():
            transport.close()


def bypasses(url: str, no_proxy: str) -> bool:
    """Returns True if the list `no_proxy` exempts an address from the proxy."""
    from requests.utils import should_bypass_proxies  # slow to import

    return should_bypass_proxies(url, no_proxy.lower().replace("*.", "."))
