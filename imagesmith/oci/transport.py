"""Sends requests to one repository of a registry, with logins and retries.

As in Docker, plain HTTP is used only for a registry on loopback.
"""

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
from imagesmith._util.threads import run_stoppably
from imagesmith.model.errors import HostError
from imagesmith.oci.credentials import Login, login_for, with_engine_cas
from imagesmith.oci.reference import DOCKER_HUB, Reference

_ATTEMPTS = 5
_ACTIONS = {"GET": "pull", "HEAD": "pull", "DELETE": "pull,push,delete"}
_LONGEST_WAIT = 30
_SCHEME_OR_PARAMETER = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')

Content = bytes | Iterable[bytes] | None


class Transport:
    """An HTTP client for one repository, which logs in when the registry asks for that."""

    def __init__(self, reference: Reference, network: Network, pushes: bool = False) -> None:
        """Sets up the client. With `pushes`, even a read asks for a token that may push.

        Quay gives no other token for a repository that does not exist yet.
        """
        self._pushes = pushes
        self._reference = reference
        self.network = with_engine_cas(network, reference.host)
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
        """Returns the user's stored login for this repository."""
        look_up = partial(login_for, self._reference.host, self._reference.repository)
        return run_stoppably(look_up)  # a credential helper may ask a server

    @contextmanager
    def request(
        self, method: str, path: str, headers: Mapping[str, str] = {}, content: Content = None
    ) -> Iterator[httpx.Response]:
        """Sends a request, and yields the reply, whose body has not been read yet.

        `path` is relative to the repository, or is an address that the registry gave. A network
        error raises HostError.
        """
        try:
            reply = self._send_with_login(method, path, headers, content)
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
            action = "read from" if method in ("GET", "HEAD") else "write to"
            raise HostError(
                f"Could not {action} the registry {self._reference.host}: {error or repr(error)}.",
                "Check the name and the network. For a private CA, set IMAGESMITH_CA_BUNDLE.",
            ) from error

    def _send_with_login(
        self, method: str, path: str, headers: Mapping[str, str], content: Content
    ) -> httpx.Response:
        """Sends a request. If the registry answers 401, logs in and sends the request again."""
        reply = _with_retries(partial(self._send, method, path, headers, content))
        if reply.status_code != 401 or not self._is_on_registry(reply.url):
            return reply
        reply.close()  # also when a token has expired, or lacks a right
        self._authorization = self._log_in(reply, method)
        return _with_retries(partial(self._send, method, path, headers, content))

    def _repository_url(self) -> httpx.URL:
        """Returns the base address of the repository's API."""
        return httpx.URL(f"{self.scheme}://{self._host}/v2/{self._reference.repository}/")

    def _is_on_registry(self, url: httpx.URL) -> bool:
        """Returns True if `url` has the registry's scheme and host, and so may get the login."""
        registry_url = self._repository_url()
        return url.scheme == registry_url.scheme and url.netloc == registry_url.netloc

    def _send(
        self, method: str, path: str, headers: Mapping[str, str], content: Content
    ) -> httpx.Response:
        """Sends a request once. Switches to plain HTTP if a registry on loopback has no TLS."""
        url = self._repository_url().join(path)
        headers = {"Accept-Encoding": "identity", **headers}
        if self._authorization and self._is_on_registry(url):
            headers["Authorization"] = self._authorization
        try:
            request = self._client.build_request(method, url, headers=headers, content=content)
            return self._client.send(request, stream=True)
        except httpx.ConnectError as error:
            speaks_no_tls = "SSL" in str(error) and "CERTIFICATE" not in str(error)
            may_use_http = url.scheme == "https" and is_loopback(url.host) and "://" not in path
            if not (speaks_no_tls and may_use_http):
                raise
        self.scheme = "http"
        return self._send(method, path, headers, content)

    def _log_in(self, reply: httpx.Response, method: str) -> str | None:
        """Returns the Authorization header that answers a 401 reply, or None with no login."""
        challenge = _challenges(reply.headers.get("WWW-Authenticate", "")).get("bearer")
        login = self.login
        if challenge is not None:
            return f"Bearer {self._bearer_token(challenge, method)}"
        if not login.user:
            return None
        return "Basic " + b64encode(f"{login.user}:{login.password}".encode()).decode()

    def _bearer_token(self, challenge: Mapping[str, str], method: str) -> str:
        """Gets a token for a request of this method, from the server that the challenge names."""
        realm = challenge.get("realm", "")
        if not (realm.startswith("https://") or self.scheme == "http"):
            raise HostError("The registry's token server has no TLS.", "Tell its administrator.")
        actions = _ACTIONS.get(method, "pull,push")
        scope = challenge.get("scope") or f"repository:{self._reference.repository}:{actions}"
        if self._pushes and scope.endswith(":pull"):
            scope += ",push"
        service = challenge.get("service", "")
        reply = _with_retries(partial(self._ask_for_token, realm, service, scope))
        if reply.status_code != 200:
            raise self.refusal(reply)
        try:
            answer = reply.json()
            return str(answer.get("token") or answer["access_token"])
        except (ValueError, KeyError, AttributeError):
            raise self.refusal(reply) from None

    def _ask_for_token(self, realm: str, service: str, scope: str) -> httpx.Response:
        """Sends the user's login to the token server at `realm`, and returns the reply."""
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
        """Returns the error to raise for a reply that has an unwanted status."""
        host = self._reference.host
        repository = self._reference.repository
        status = reply.status_code
        if status in (401, 403):
            remedy = f"Check the name, and run `docker login {host}`."
            if reply.request.method in ("GET", "HEAD"):
                message = f"{host} denies access to {repository}, or has no such image."
            else:
                message = f"{host} denies changes to {repository}."
        else:
            message = f"{host} answered with HTTP status {status}."
            is_temporary = status == 429 or status >= 500
            remedy = "Try again later." if is_temporary else "See the registry's log."
        explanation = _explanation(reply)
        if explanation:
            message += f" It says: {explanation}"
        return RefusedError(message, remedy, status, explanation)


class RefusedError(HostError):
    """A registry refused a request. `explanation` is the reason that the registry gave, if any."""

    def __init__(self, message: str, remedy: str, status: int, explanation: str) -> None:
        super().__init__(message, remedy)
        self.status = status
        self.explanation = explanation


def _explanation(reply: httpx.Response) -> str:
    """Returns the error messages in a reply's body as one sentence, or an empty string.

    The body must have the form that the distribution specification gives to errors.
    """
    try:
        body = json.loads(next(reply.iter_bytes(1 << 14), b""))
        text = " ".join(str(error.get("message") or error["code"]) for error in body["errors"])
    except (httpx.HTTPError, httpx.StreamError, ValueError, KeyError, TypeError, AttributeError):
        return ""
    if not text:
        return ""
    return sentence(" ".join(text.split())[:300])


def _challenges(header: str) -> dict[str, dict[str, str]]:
    """Parses a WWW-Authenticate header into the parameters of each scheme, named in lower case."""
    schemes: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for match in _SCHEME_OR_PARAMETER.finditer(header):
        name, quoted, bare = match.groups()
        if quoted is None and bare is None:  # a word with no value starts a scheme
            parameters = {}
            schemes.setdefault(name.lower(), parameters)
        else:
            parameters[name.lower()] = bare or re.sub(r"\\(.)", r"\1", quoted or "")
    return schemes


def _with_retries(send: Callable[[], httpx.Response]) -> httpx.Response:
    """Calls `send` again while the server is busy or the connection breaks.

    After five attempts, it returns the last reply or raises the last error.
    """
    broken = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
    retrying = Retrying(
        retry=retry_if_exception_type(broken) | retry_if_result(_is_busy),
        stop=stop_after_attempt(_ATTEMPTS),
        wait=_seconds_until_retry,
        sleep=lambda seconds: run_stoppably(partial(time.sleep, seconds)),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    return retrying(send)


def _is_busy(reply: httpx.Response) -> bool:
    """Returns True if the reply's status is worth a retry, and in that case closes the reply."""
    status = reply.status_code
    if status == 429 or (status >= 500 and status != 501):
        with suppress(httpx.HTTPError):
            reply.read()  # that frees the connection, and keeps the explanation
        reply.close()
        return True
    return False


def _seconds_until_retry(state: RetryCallState) -> float:
    """Returns the wait that Retry-After asks for, as seconds or a date, or else a backoff."""
    backoff = wait_exponential(0.5)(state)
    if state.outcome is None or state.outcome.failed:
        return backoff
    retry_after = state.outcome.result().headers.get("Retry-After", "")
    if retry_after.isdecimal():
        return min(int(retry_after), _LONGEST_WAIT)
    date = parsedate_tz(retry_after)
    if not date:
        return backoff
    seconds_until_date = mktime_tz(date) - time.time()
    return min(max(seconds_until_date, backoff), _LONGEST_WAIT)
