"""Images in a real registry, Debian's docker-registry, and behind a token server of our own."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from imagesmith._util.http import bypasses
from tests.registries import LOGIN, RealRegistry
from tests.scan.made import library, oci

INDEX = "application/vnd.oci.image.index.v1+json"
BLOBS, MANIFEST = oci({"a.so": library("80")}, {"a.so": library("90")}, compression="zstd")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with RealRegistry(tmp_path_factory.mktemp("registry")) as running:
        _push(running.host)
        yield running.host


def _push(host):
    transport = httpx.HTTPTransport(retries=6)  # until it listens
    with httpx.Client(
        base_url=f"http://{host}/v2/team/app/", auth=LOGIN, transport=transport
    ) as web:
        for digest, data in BLOBS.items():
            place = web.post("blobs/uploads/").headers["Location"]
            web.put(f"http://{host}{place}&digest={digest}", content=data).raise_for_status()
        index = json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": [MANIFEST]})
        manifests = [(MANIFEST["digest"], MANIFEST["mediaType"], BLOBS[MANIFEST["digest"]])]
        for name, kind, data in [*manifests, ("1.0", INDEX, index)]:
            web.put(
                f"manifests/{name}", content=data, headers={"Content-Type": kind}
            ).raise_for_status()


@pytest.fixture
def log_in(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")

    def write(host):
        auth = base64.b64encode(":".join(LOGIN).encode()).decode()
        (tmp_path / "config.json").write_text(json.dumps({"auths": {host: {"auth": auth}}}))

    return write


def test_with_dockers_credentials_and_no_engine(scan, registry, log_in):
    denied = scan(f"{registry}/team/app:1.0")
    assert (denied["code"], "docker login" in denied["error"]["remedy"]) == (3, True)
    log_in(registry)
    assert scan(f"{registry}/team/app:1.0")["verdict"] == "native"
    assert scan(f"docker://{registry}/team/app@{MANIFEST['digest']}")["verdict"] == "native"
    assert scan(f"{registry}/team/app:2.0")["code"] == 2


def test_tokens_retries_and_a_download_that_is_cut(scan, log_in, monkeypatch):
    script = {"busy": 1, "cut": 1}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, status, body = self.path.rpartition("/")[2], 200, b""
            if self.path.startswith("/token?") and self.headers["Authorization"]:
                body = b'{"token": "granted"}'
            elif self.headers["Authorization"] != "Bearer granted":
                status = 401
            elif script.pop("busy", 0):
                status = 429
            else:
                body = BLOBS[MANIFEST["digest"] if name == "latest" else name]
            self.send_response(status)
            self.send_header("WWW-Authenticate", f'Bearer realm="http://{host}/token",service="s"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:-9] if body[:1] == b"\x28" and script.pop("cut", 0) else body)

        def log_message(self, *_):
            pass

    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        log_in(host)
        outcomes = [scan(f"docker://{host}/app")["code"] for _ in range(2)]
        server.shutdown()
    assert (outcomes, script) == ([3, 0], {})


@pytest.mark.parametrize(
    ("host", "no_proxy", "expected"),
    [
        ("a.corp.example", "localhost, .corp.example", True),
        ("a.corp.example:5000", "*.Corp.example", True),
        ("notcorp.example", ".corp.example", False),
        ("notcorp.example", "corp.example", False),
        ("192.0.2.1", "192.0.2.0/24", True),
        ("192.0.2.1", "10.0.0.0/8", False),
        ("[::1]", "::1", True),
        ("any.example", "*", True),
    ],
)
def test_no_proxy(host, no_proxy, expected):
    assert bypasses(f"https://{host}/v2/", no_proxy) == expected
