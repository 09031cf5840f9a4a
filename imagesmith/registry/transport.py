"""Requests to one repository, with logins and retries. As for Docker, HTTP is for loopback."""

import re
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

from imagesmith.errors import HostError
from imagesmith.network import Network
from imagesmith.registry.credentials import Login, login_for, trusting
from imagesmith.registry.reference import DOCKER_HUB, Reference
from imagesmith.web import http_client, is_loopback

_ATTEMPTS = 5
_ACTIONS = {"GET": "pull", "HEAD": "pull", "DELETE": "pull,push,delete"}
_LONGEST_WAIT = 30
_SCHEME_OR_PARAMETER = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')


class Transport:
    def __init__(self, reference: Reference, network: Network) -> None:
        self._reference, self.network = reference, trusting(network, reference.host)
        self._host = "registry-1.docker.io" if reference.host == DOCKER_HUB else reference.host
        self.scheme = "https"
        self._authorization: str | None = None
        self._client = http_client(self.network)
        # Harbor takes a client that returns its cookie for a browser, and refuses its writes.
        self._client.cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))

    def close(self) -> None:
        self._client.close()

    @cached_property
    def login(self) -> Login:
        return login_for(self._reference.host, self._reference.repository)

    @contextmanager
    def request(
        self, method: str, path: str, headers: Mapping[str, str] = {}, content: bytes | None = None
    ) -> Iterator[httpx.Response]:
        """`path` lies in the repository, or is an address that the registry gave."""
        try:
            reply = self._answer(method, path, headers, content)
            try:
                if reply.request.method != method:  # its 200 would pass for the write's
                    raise HostError(
                        f"{self._reference.host} redirected a {method} request in a way that "
                        "turns it into a read.",
                        "Use the address that it redirects to, or have it redirect with 307.",
                    )
                yield reply
            finally:
                reply.close()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            doing = "read from" if method in ("GET", "HEAD") else "write to"
            raise HostError(
                f"Could not {doing} the registry {self._reference.host}: {error or repr(error)}.",
                "Check the name and the network. For a private CA, set IMAGESMITH_CA_BUNDLE.",
            ) from error

    def _answer(
        self, method: str, path: str, headers: Mapping[str, str], content: bytes | None
    ) -> httpx.Response:
        attempt, logged_in = 0, False
        while True:
            attempt, asked = attempt + 1, ""
            try:
                reply = self._send(method, path, headers, content)
            except (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError):
                if attempt >= _ATTEMPTS:
                    raise
            else:
                status = reply.status_code
                if status == 401 and not logged_in and self._is_own(reply.url):
                    reply.close()  # also when a token has expired, or lacks a right
                    self._authorization, logged_in = self._log_in(reply, method), True
                    continue
                if attempt >= _ATTEMPTS or not (status == 429 or (status >= 500 and status != 501)):
                    return reply
                reply.close()
                asked = reply.headers.get("Retry-After", "")
            time.sleep(_wait(asked, 0.25 * 2**attempt))

    def _root(self) -> httpx.URL:
        return httpx.URL(f"{self.scheme}://{self._host}/v2/{self._reference.repository}/")

    def _is_own(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self._root().scheme, self._root().netloc)

    def _send(
        self, method: str, path: str, headers: Mapping[str, str], content: bytes | None
    ) -> httpx.Response:
        url = self._root().join(path)
        headers = {"Accept-Encoding": "identity", **headers}
        if self._authorization and self._is_own(url):
            headers["Authorization"] = self._authorization
        try:
            request = self._client.build_request(method, url, headers=headers, content=content)
            return self._client.send(request, stream=True)
        except httpx.ConnectError as error:
            no_tls = "SSL" in str(error) and "CERTIFICATE" not in str(error)
            if not (
                url.scheme == "https" and no_tls and is_loopback(url.host) and "://" not in path
            ):
                raise
        self.scheme = "http"
        return self._send(method, path, headers, content)

    def _log_in(self, reply: httpx.Response, method: str) -> str | None:
        query = _challenges(reply.headers.get("WWW-Authenticate", "")).get("bearer")
        user, password = self.login.user, self.login.password
        if query is None:
            return "Basic " + b64encode(f"{user}:{password}".encode()).decode() if user else None
        realm = query.get("realm", "")
        if not (realm.startswith("https://") or self.scheme == "http"):
            raise HostError("The registry's token server has no TLS.", "Tell its administrator.")
        scope = f"repository:{self._reference.repository}:{_ACTIONS.get(method, 'pull,push')}"
        service, scope = query.get("service", ""), query.get("scope") or scope
        for attempt in range(_ATTEMPTS):
            if self.login.identity_token:
                refresh = {"refresh_token": self.login.identity_token, "client_id": "imagesmith"}
                form = {
                    "service": service,
                    "scope": scope,
                    **refresh,
                    "grant_type": "refresh_token",
                }
                granted = self._client.post(realm, data=form, follow_redirects=False)
            else:
                login = (user, password) if user else None
                url = httpx.URL(realm).copy_merge_params(
                    {"service": service, "scope": scope.split()}
                )
                granted = self._client.get(url, auth=login)
            if granted.status_code != 429 and granted.status_code < 500:
                break
            time.sleep(_wait(granted.headers.get("Retry-After", ""), 0.5 * 2**attempt))
        try:
            token = granted.json() if granted.status_code == 200 else {}
            return f"Bearer {token.get('token') or token['access_token']}"
        except (ValueError, KeyError, AttributeError):
            raise self.refusal(granted.status_code) from None

    def refusal(self, status: int, writing: bool = False) -> HostError:
        host, name = self._reference.host, self._reference.repository
        if status in (401, 403):
            what = f"changes to {name}" if writing else f"access to {name}, or has no such image"
            return HostError(
                f"{host} denies {what}.", f"Check the name, and run `docker login {host}`."
            )
        remedy = "Try again later." if status == 429 or status >= 500 else "See the registry's log."
        return HostError(f"{host} answered with HTTP status {status}.", remedy)


def _challenges(header: str) -> dict[str, dict[str, str]]:
    """The parameters of each scheme that WWW-Authenticate offers, with names in lower case."""
    schemes: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for found in _SCHEME_OR_PARAMETER.finditer(header):
        name, quoted, bare = found.groups()
        if quoted is None and bare is None:
            parameters = {}
            schemes.setdefault(name.lower(), parameters)
        else:
            parameters[name.lower()] = bare or re.sub(r"\\(.)", r"\1", quoted or "")
    return schemes


def _wait(retry_after: str, otherwise: float) -> float:
    """Retry-After holds seconds, or a date."""
    if retry_after.isdecimal():
        return min(int(retry_after), _LONGEST_WAIT)
    date = parsedate_tz(retry_after)
    return min(max(mktime_tz(date) - time.time(), otherwise), _LONGEST_WAIT) if date else otherwise
