"""A registry whose answers each test gives, reached with no socket."""

import time

import httpx
import pytest

from imagesmith._util import http as web
from imagesmith._util.network import Network
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry


@pytest.fixture(autouse=True)
def logins(tmp_path, monkeypatch):
    """The folder in which Docker's and Podman's logins are looked for."""
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))
    return tmp_path


@pytest.fixture
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


@pytest.fixture
def answering(monkeypatch, waits):
    def make(answer):
        monkeypatch.setattr(web, "_ProxyRouter", lambda network: httpx.MockTransport(answer))
        reference = Reference.parse("registry.test/team/app")
        return Registry(reference, Network.from_host(indexes=False))

    return make
