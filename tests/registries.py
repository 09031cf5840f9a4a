"""Debian's docker-registry, and a front for it that acts as other registries do."""

import base64
import json
import re
import shutil
import socket
import subprocess
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from tests.engines import unavailable

LOGIN = ("reader", "s3cret")
BASIC = base64.b64encode(":".join(LOGIN).encode()).decode()
HTPASSWD = "reader:$2a$04$nZtHK/8cDhFOvowJsuxyCeEnKup/TW.yrf023JtN9R4BKAaxFkWRu"
INDEX = "application/vnd.oci.image.index.v1+json"


class RealRegistry:
    def __init__(self, folder):
        if not shutil.which("docker-registry"):
            unavailable("needs Debian's docker-registry")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.host = f"127.0.0.1:{probe.getsockname()[1]}"
        (folder / "htpasswd").write_text(HTPASSWD)
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder)}, "delete": {"enabled": True}},
            "http": {"addr": self.host, "relativeurls": True, "secret": "test"},
            "auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
        }
        self._config = folder / "config.yml"
        self._config.write_text(json.dumps(config))

    def start(self):
        command, quiet = ["docker-registry", "serve", self._config], subprocess.DEVNULL
        self._process = subprocess.Popen(command, stdout=quiet, stderr=quiet)
        for _ in range(200):
            try:
                return httpx.get(f"http://{self.host}/v2/", trust_env=False)
            except httpx.TransportError:
                time.sleep(0.05)
        raise TimeoutError("the registry did not start")

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


class Front:
    """With `modern`: tokens, the referrers API, and lists in pages of two.

    `before` gets each request's method and path, and may answer in its place: with a status, or
    with a status and a message.
    """

    def __init__(self, behind, modern=False, tls=None):
        self.behind, self.modern, self.before = behind, modern, lambda method, path: None
        self.is_new = False
        self.referrers, self.scheme = {}, "https" if tls else "http"
        self._server = ThreadingHTTPServer(
            ("127.0.0.1", 0), type("H", (_Handler,), {"front": self})
        )
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.host = f"127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def handle_one_request(self):
        if self.front.scheme == "http" and self.rfile.peek(1)[:1] == b"\x16":  # a TLS greeting
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            self.close_connection = True
        else:
            super().handle_one_request()

    def _serve(self):
        body, front, url = self._body(), self.front, urlsplit(self.path)
        if status := front.before(self.command, url.path):
            status, *said = status if isinstance(status, tuple) else (status,)
            errors = {"errors": [{"code": "DENIED", "message": text} for text in said]}
            data = json.dumps(errors).encode() if said and self.command != "HEAD" else b""
            return self._reply(status, {"Retry-After": "0"}, data)
        names = (name for name in self.headers if name.lower() != "transfer-encoding")
        headers = {name: ", ".join(self.headers.get_all(name)) for name in names}
        if front.modern:
            if refusal := self._token(url):
                return self._reply(*refusal)
            headers["Authorization"] = f"Basic {BASIC}"
            if "/referrers/" in url.path:
                entries = [
                    e for subject, e in front.referrers.values() if url.path.endswith(subject)
                ]
                return self._page(
                    {"schemaVersion": 2, "mediaType": INDEX}, "manifests", entries, url
                )
        connection = HTTPConnection(front.behind.host)
        connection.request(self.command, self.path, body, headers)
        reply = connection.getresponse()
        data, headers = reply.read(), dict(reply.getheaders())
        if front.modern and url.path.endswith("/tags/list") and reply.status == 200:
            return self._page({}, "tags", sorted(json.loads(data)["tags"] or ()), url)
        if front.modern and "/manifests/" in url.path and reply.status in (201, 202):
            headers |= self._track(url.path.rpartition("/")[2], body)
        self._reply(reply.status, headers, data)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = _serve

    def _token(self, url):
        """A token is the list of its own rights."""
        given = self.headers.get("Authorization", "")
        if url.path == "/token":
            rights = ",".join(s.rpartition(":")[2] for s in parse_qs(url.query).get("scope", ()))
            token = json.dumps({"token": f"may,{rights}"}).encode()
            return (200, {}, token) if given == f"Basic {BASIC}" else (401, {})
        right = {"GET": "pull", "HEAD": "pull", "DELETE": "delete"}.get(self.command, "push")
        if self.front.is_new and url.path != "/v2/":  # as Quay, which a push makes a repository in
            right, self.front.is_new = "push", "push" not in given
        if given.startswith("Bearer may") and (right in given or url.path == "/v2/"):
            return None
        realm = f"{self.front.scheme}://{self.front.host}/token"
        return 401, {"WWW-Authenticate": f'Bearer realm="{realm}",service="test"'}

    def _track(self, digest, body):
        manifest = json.loads(body or "{}")
        self.front.referrers.pop(digest, None)
        if "subject" not in manifest:
            return {}
        entry = {key: manifest[key] for key in ("mediaType", "artifactType", "annotations")}
        subject = manifest["subject"]["digest"]
        self.front.referrers[digest] = (subject, {**entry, "digest": digest, "size": len(body)})
        return {"OCI-Subject": subject}

    def _page(self, fields, key, items, url):
        start = int(parse_qs(url.query).get("start", ["0"])[0])
        size = 2 if re.search("httpx", self.headers["User-Agent"]) else 99
        more = (
            {"Link": f'<{url.path}?start={start + size}>; rel="next"'}
            if items[start + size :]
            else {}
        )
        data = json.dumps({**fields, key: items[start : start + size]}).encode()
        self._reply(200, {"Content-Type": INDEX, **more}, data)

    def _body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _reply(self, status, headers, data=b""):
        self.send_response(status)
        length = {} if self.command == "HEAD" else {"Content-Length": len(data)}
        for name, value in (headers | length).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with RealRegistry(tmp_path_factory.mktemp("registry")) as running:
        yield running
