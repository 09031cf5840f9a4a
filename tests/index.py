"""A package index on loopback, with a password: over TLS with its own CA, and as an HTTP proxy."""

import base64
import hashlib
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from tests import wheels
from tests.wheels import write_files

PASSWORD = "s3cret$pass'word"


class Index:
    def __init__(self, folder):
        self.folders = {"simple": folder / "pypi", "whl/cu126": folder / "cu126"}
        self.folders["private"] = folder / "private"
        self.files = folder / "files"  # served as they are, git repositories too
        self.files.mkdir()
        self.ca, self.requests = folder / "ca.pem", []
        self.faults = {}  # by package: "cut", "wrong" or "stall"
        wheels.fill_pypi(self.folders["simple"])
        wheels.fill_torch_index(self.folders["whl/cu126"])
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), self._handler()) for _ in range(2)]
        tls = self._servers[0]
        tls.socket = tls_context(folder).wrap_socket(tls.socket, server_side=True)
        self.host, self.proxy_host = (f"127.0.0.1:{s.server_port}" for s in self._servers)

    def __enter__(self):
        for server in self._servers:
            threading.Thread(target=server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def address(self, scheme="https", host=None):
        return f"{scheme}://builder:{quote(PASSWORD, safe='')}@{host or self.host}"

    def commit(self, name, files):
        """Adds a commit to a repository, and returns its address and its hash."""
        folder = self.files / name
        write_files(folder, files)
        git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.com"]
        for command in ("init -q -b main", "add -A", "commit -qm change", "update-server-info"):
            subprocess.run([*git, *command.split()], check=True)
        head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
        return f"git+{self.address()}/files/{name}/.git", head

    def settings(self, scheme="https", host=None):
        address = self.address(scheme, host)
        return {
            "IMAGESMITH_INDEX_URL": f"{address}/simple",
            "IMAGESMITH_TORCH_INDEX_URL": f"{address}/whl",
            "IMAGESMITH_CA_BUNDLE": str(self.ca),
        }

    def _reply(self, path):
        if path.startswith("/files/"):
            file = self.files / path.removeprefix("/files/")
            return file.read_bytes() if file.is_file() else b""
        for prefix, folder in self.folders.items():
            if path.startswith(f"/{prefix}/"):
                name = path.removeprefix(f"/{prefix}/").strip("/")
                if name.endswith((".whl", ".tar.gz")):
                    return (folder / name).read_bytes()
                links = [
                    f'<a href="../{quote(file.name)}#sha256='
                    f'{hashlib.sha256(file.read_bytes()).hexdigest()}">{file.name}</a>'
                    for file in folder.glob(name.replace("-", "_") + "-[0-9]*")
                ]
                return "".join(links).encode()
        return b""

    def _handler(index):
        login = "Basic " + base64.b64encode(f"builder:{PASSWORD}".encode()).decode()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                index.requests.append(self.path)
                allowed = self.headers["Authorization"] == login
                body = index._reply(unquote(urlsplit(self.path).path)) if allowed else b""
                self.send_response(200 if body else 404 if allowed else 401)
                self.send_header("WWW-Authenticate", "Basic")
                self.send_header("Content-Type", "text/html")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                package = self.path.rpartition("/")[2].partition("-")[0]
                if self.command == "GET":
                    while index.faults.get(package) == "stall":
                        time.sleep(0.1)
                    spoiled = {"cut": body[:-40], "wrong": body.replace(b"Wheel-V", b"wheel-V")}
                    with suppress(OSError):
                        self.wfile.write(spoiled.get(index.faults.get(package), body))

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        return Handler


def tls_context(folder):
    new = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
    for command in (
        f"{new} -subj /CN=test-ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        f"{new} -subj /CN=index -keyout index.key -out index.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "index.pem", folder / "index.key")
    return context
