"""The names that Docker takes, and which login belongs to one."""

import base64
import json
import os

import pytest

from imagesmith.oci.credentials import login_for
from imagesmith.oci.reference import Reference


def write_logins(path, users):
    auths = {
        key: {"auth": base64.b64encode(f"{u}:pw".encode()).decode()} for key, u in users.items()
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"auths": auths}))


@pytest.mark.parametrize(
    ("text", "host", "repository"),
    [
        ("index.docker.io/debian", "index.docker.io", "library/debian"),
        ("[::1]:5000/team/app:1.0", "[::1]:5000", "team/app"),
    ],
)
def test_names(text, host, repository):
    found = Reference.parse(text)
    assert (found.host, found.repository) == (host, repository)


@pytest.mark.parametrize(
    ("repository", "user"),
    [("team/app", "app"), ("team/other", "team"), ("teammate/app", "anybody")],
)
def test_podmans_login_for_the_longest_namespace(logins, repository, user):
    users = {"r.test/team": "team", "r.test/team/app": "app", "r.test": "anybody"}
    write_logins(logins / "auth.json", users)
    assert login_for("r.test", repository).user == user


def test_the_login_of_another_namespace_is_not_used(logins):
    write_logins(logins / "auth.json", {"r.test/team": "team"})
    assert login_for("r.test", "other/app").user == ""


def test_podmans_lasting_file_comes_second(logins):
    write_logins(logins / "containers/auth.json", {"r.test": "lasting", "s.test": "lasting"})
    write_logins(logins / "auth.json", {"s.test": "first"})
    assert [login_for(host).user for host in ("r.test", "s.test")] == ["lasting", "first"]


@pytest.mark.parametrize("host", ["docker.io", "index.docker.io"])
def test_a_helper_is_asked_for_docker_hub_by_its_old_address(logins, monkeypatch, host):
    helper = logins / "docker-credential-echo"
    helper.write_text('#!/bin/sh\necho "{\\"Username\\": \\"$(cat)\\", \\"Secret\\": \\"pw\\"}"\n')
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{logins}:{os.environ['PATH']}")
    (logins / "config.json").write_text('{"credsStore": "echo"}')
    assert login_for(host).user == "https://index.docker.io/v1/"
