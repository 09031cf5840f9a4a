"""Challenges, tokens, cookies, redirects and retries."""

import json
import time
from email.utils import formatdate
from urllib.parse import parse_qs

import pytest
from httpx import Response

from imagesmith.model.errors import HostError
from imagesmith.oci.manifest import MANIFEST
from imagesmith.oci.registry import Manifest
from tests.registries import BASIC

REALM = "https://tokens.test/token"
SCOPES = ["repository:team/app:pull", "repository:base:pull"]
TAGS = {"tags": ["1.0"]}


def guarded(challenges, asked):
    """Wants a token. `asked` gets the requests for one."""

    def answer(request):
        if request.url.host == "tokens.test":
            asked.append(request)
            return Response(200, json={"access_token": "granted"})
        if request.headers.get("Authorization") == "Bearer granted":
            return Response(200, json=TAGS)
        return Response(401, headers=[("WWW-Authenticate", each) for each in challenges])

    return answer


@pytest.mark.parametrize(
    "challenges",
    [
        ['Basic realm="a, Bearer b"', f'Bearer realm="{REALM}",service="s"'],
        [f'Bearer realm="{REALM}",service="s"', 'Basic realm="other"'],
        [f'Negotiate, bearer Realm="{REALM}", Service=s'],
        [f'Bearer error="a \\"b\\"",realm="{REALM}",service="\\s"'],
    ],
)
def test_the_bearer_challenge_is_found(answering, challenges):
    asked = []
    assert answering(guarded(challenges, asked)).tags() == ["1.0"]
    assert dict(asked[0].url.params) == {"service": "s", "scope": SCOPES[0]}


def test_scopes_are_asked_for_one_by_one_and_the_realm_keeps_its_query(answering):
    asked, challenge = [], f'Bearer realm="{REALM}?tenant=a",scope="{" ".join(SCOPES)}"'
    answering(guarded([challenge], asked)).tags()
    query = asked[0].url.params
    assert (query.get_list("scope"), query.get("tenant")) == (SCOPES, "a")


def test_an_identity_token_is_posted_with_the_scopes_in_one_field(answering, logins):
    auths = {"registry.test": {"identitytoken": "refresh"}}
    (logins / "config.json").write_text(json.dumps({"auths": auths}))
    asked, challenge = [], f'Bearer realm="{REALM}",scope="{" ".join(SCOPES)}"'
    answering(guarded([challenge], asked)).tags()
    form = parse_qs(asked[0].content.decode())
    assert (form["scope"], form["refresh_token"]) == ([" ".join(SCOPES)], ["refresh"])


def test_no_cookie_is_sent_back(answering):
    def answer(request):
        status = 403 if "Cookie" in request.headers else 200
        return Response(status, headers={"Set-Cookie": "sid=1; Path=/"}, json=TAGS)

    registry = answering(answer)
    assert [registry.tags(), registry.tags()] == [["1.0"]] * 2


def test_a_write_that_is_redirected_into_a_read_is_no_success(answering):
    def answer(request):
        moved = Response(302, headers={"Location": "https://mirror.test/"})
        return moved if request.url.host == "registry.test" else Response(200)

    with pytest.raises(HostError, match="redirected a PUT"):
        answering(answer).put_manifest("1.0", Manifest(b"{}", MANIFEST))
    with pytest.raises(HostError, match="redirected a DELETE"):
        answering(answer).delete("sha256:" + "0" * 64)


def test_a_login_does_not_follow_a_redirect_to_another_host(answering, logins):
    (logins / "config.json").write_text(json.dumps({"auths": {"registry.test": {"auth": BASIC}}}))

    def answer(request):
        given = request.headers.get("Authorization")
        if request.url.host == "store.test":
            return Response(200, json={"tags": [str(given)]})
        moved = Response(307, headers={"Location": "https://store.test/"})
        return moved if given else Response(401, headers={"WWW-Authenticate": "Basic"})

    assert answering(answer).tags() == ["None"]


@pytest.mark.parametrize("busy", ["registry.test", "tokens.test"])
@pytest.mark.parametrize(
    ("retry_after", "expected"),
    [("7", 7), ("900", 30), (formatdate(1_000_012, usegmt=True), 12), ("soon", 0.5)],
)
def test_retry_after(answering, waits, monkeypatch, busy, retry_after, expected):
    monkeypatch.setattr(time, "time", lambda: 1_000_000)
    later = guarded([f'Bearer realm="{REALM}"'], [])

    def answer(request):
        if request.url.host == busy and not waits:
            return Response(429, headers={"Retry-After": retry_after})
        return later(request)

    assert (answering(answer).tags(), waits) == (["1.0"], [expected])
