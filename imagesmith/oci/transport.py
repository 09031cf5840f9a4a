"""Requests to one repository, with logins and retries. As for Docker, HTTP is for loopback."""

import json
import re
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    retry_if_result,
    stop_after_attempt,
    wait_exponential,
)

from imagesmith._util.http import http_client, is_loopback
from imagesmith._util.network import Network
from imagesmith._util.text import sentence
from imagesmith.model.errors import HostError
from imagesmith.oci.credentials import Login, login_for, trusting
from imagesmith.oci.reference import DOCKER_HUB, Reference

_ATTEMPTS = 5
_ACTIONS = {"GET": "pull", "HEAD": "pull", "DELETE": "pull,push,delete"}
_LONGEST_WAIT = 30
_SCHEME_OR_PARAMETER = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')

Content = bytes | Iterable[bytes] | None


class Transport:
    def __init__(self, reference: Reference, network: Network, pushes: bool = False) -> None:
        """One that `pushes` asks for that right at once: Quay has no other for a new repository."""
        self._pushes = pushes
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
        self, method: str, path: str, headers: Mapping[str, str] = {}, content: Content = None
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
        self, method: str, path: str, headers: Mapping[str, str], content: Content
    ) -> httpx.Response:
        reply = _with_retries(partial(self._send, method, path, headers, content))
        if reply.status_code != 401 or not self._is_own(reply.url):
            return reply
        reply.close()  # also when a token has expired, or lacks a right
        self._authorization = self._log_in(reply, method)
        return _with_retries(partial(self._send, method, path, headers, content))

    def _root(self) -> httpx.URL:
        return httpx.URL(f"{self.scheme}://{self._host}/v2/{self._reference.repository}/")

    def _is_own(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self._root().scheme, self._root().netloc)

    def _send(
        self, method: str, path: str, headers: Mapping[str, str], content: Content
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
        if self._pushes and scope.endswith(":pull"):
            scope += ",push"
        granted = _with_retries(partial(self._ask_for_token, realm, service, scope))
        try:
            token = granted.json() if granted.status_code == 200 else {}
            return f"Bearer {token.get('token') or token['access_token']}"
        except (ValueError, KeyError, AttributeError):
            raise self.refusal(granted) from None

    def _ask_for_token(self, realm: str, service: str, scope: str) -> httpx.Response:
        login = self.login
        if login.identity_token:
            form = {
                "service": service,
                "scope": scope,
                "refresh_token": login.identity_token,
                "client_id": "imagesmith",
                "grant_type": "refresh_token",
            }
            return self._client.post(realm, data=form, follow_redirects=False)
        url = httpx.URL(realm).copy_merge_params({"service": service, "scope": scope.split()})
        return self._client.get(url, auth=(login.user, login.password) if login.user else None)

    def refusal(self, reply: httpx.Response) -> "RefusedError":
        host, name, status = self._reference.host, self._reference.repository, reply.status_code
        said = _explanation(reply)
        quote = f" It says: {said}" if said else ""
        if status in (401, 403):
            is_read = reply.request.method in ("GET", "HEAD")
            what = f"access to {name}, or has no such image" if is_read else f"changes to {name}"
            remedy = f"Check the name, and run `docker login {host}`."
            return RefusedError(f"{host} denies {what}.{quote}", remedy, status, said)
        remedy = "Try again later." if status == 429 or status >= 500 else "See the registry's log."
        return RefusedError(
            f"{host} answered with HTTP status {status}.{quote}", remedy, status, said
        )


class RefusedError(HostError):
    def __init__(self, message: str, remedy: str, status: int, said: str) -> None:
        super().__init__(message, remedy)
        self.status, self.said = status, said


def _explanation(reply: httpx.Response) -> str:
    """The messages of an error in the form that the distribution specification gives it."""
    try:
        body = json.loads(next(reply.iter_bytes(1 << 14), b""))
        said = " ".join(str(each.get("message") or each["code"]) for each in body["errors"])
    except (httpx.HTTPError, httpx.StreamError, ValueError, KeyError, TypeError, AttributeError):
        return ""
    return sentence(" ".join(said.split())[:300]) if said else ""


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


def _with_retries(send: Callable[[], httpx.Response]) -> httpx.Response:
    """Sends again while the server is busy or the connection breaks. The last reply counts."""
    broken = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
    retrying = Retrying(
        retry=retry_if_exception_type(broken) | retry_if_result(_is_busy),
        stop=stop_after_attempt(_ATTEMPTS),
        wait=_wait,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    return retrying(send)


def _is_busy(reply: httpx.Response) -> bool:
    status = reply.status_code
    if status == 429 or (status >= 500 and status != 501):
        with suppress(httpx.HTTPError):
            reply.read()  # that frees the connection, and keeps the explanation
        reply.close()
        return True
    return False


def _wait(state: RetryCallState) -> float:
    """Follows Retry-After, which holds seconds or a date, and else backs off."""
    backoff = wait_exponential(0.5)(state)
    if state.outcome is None or state.outcome.failed:
        return backoff
    asked = state.outcome.result().headers.get("Retry-After", "")
    if asked.isdecimal():
        return min(int(asked), _LONGEST_WAIT)
    date = parsedate_tz(asked)
    return min(max(mktime_tz(date) - time.time(), backoff), _LONGEST_WAIT) if date else backoff
