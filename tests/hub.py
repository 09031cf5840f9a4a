"""A stand-in for Hugging Face on loopback, with the three calls that `huggingface_hub` makes."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

TOKEN = "hf_" + "plantedSecret" * 3
LARGE = 1000  # bytes from which a file is in LFS, so that the hub states its SHA-256
_API = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?/?")
_FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}  # commits, by repository and revision
        self.commits = {}  # files, by commit
        self.gated = set()
        self.spoiled = set()  # names of files that are served with other content
        self.requests = []

    def publish(self, repository, files, branch="main"):
        """Adds a commit with exactly these files, and returns its hash."""
        commit = hashlib.sha1(repr((repository, files)).encode()).hexdigest()
        self.commits[commit] = files
        self.revisions[repository, branch] = self.revisions[repository, commit] = commit
        return commit

    def downloads(self):
        """Lists the files that were fetched since it was last asked."""
        matches = [_FILE.fullmatch(path) for method, path in self.requests if method == "GET"]
        self.requests.clear()
        return sorted(match[4] for match in matches if match)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        if path.startswith("/v2/"):  # it also stands for a registry that lacks the base
            return self._reply(404, b"", {})
        hub.requests.append((self.command, unquote(path)))
        match = _API.fullmatch(path) or _FILE.fullmatch(path)
        if not match or (match[1], "main") not in hub.revisions:
            return self._reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        commit = hub.revisions.get((match[1], unquote(match[3] or "main")))
        if not commit:
            return self._reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        is_denied = match[1] in hub.gated and self.headers["Authorization"] != f"Bearer {TOKEN}"
        if match[2] == "tree":
            entries = [_entry(name, data, is_denied) for name, data in files.items()]
            return self._reply(200, json.dumps(entries).encode(), {})
        if match[2] != "resolve":
            return self._reply(200, json.dumps({"id": match[1], "sha": commit}).encode(), {})
        if is_denied:
            return self._reply(401, b"", {"X-Error-Code": "GatedRepo"})
        name = unquote(match[4])
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(files[name]).hexdigest()}
        return self._reply(200, files[name][:: -1 if name in hub.spoiled else 1], headers)

    def do_HEAD(self):
        self.do_GET()

    def _reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def _entry(name, data, hides_hash):
    entry = {"type": "file", "path": name, "size": len(data), "oid": "0" * 40}
    if len(data) >= LARGE:
        oid = "*" * 64 if hides_hash else hashlib.sha256(data).hexdigest()
        entry["lfs"] = {"oid": oid, "size": len(data), "pointerSize": 130}
    return entry


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Makes an empty hub the one that imagesmith uses, with no token."""
    with Hub() as served:
        threading.Thread(target=served.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", served.address)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf-home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE"):
            monkeypatch.delenv(name, raising=False)
        yield served
        served.shutdown()
