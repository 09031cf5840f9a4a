"""A server that only its health check exercises, in an image whose `setup` got a secret."""

import pytest

from tests.cli_runner import codes, imagesmith
from tests.wheels import write_files

pytestmark = pytest.mark.gpu

MATRIX = """
name: health
frameworks: {torch: latest}
user: 1000
secrets: [status]
setup: ['test "$STATUS" = planted-0a1B2c3D && echo "$STATUS" && echo 200 >/status']
copy: {server.py: /app/}
cmd: [python, /app/server.py]
healthcheck: [python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000')"]
workloads: [[python, /app/server.py]]
"""
SERVER = """
import http.server, sys, torch

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        assert torch.arange(100, device="cuda").sum().item() == 4950
        self.send_response(int(sys.argv[1] if sys.argv[1:] else open("/status").read()))
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""


def test_a_server_is_certified_only_if_it_gets_healthy(
    arch, source_flags, gpu_engine, keep, tmp_path
):
    write_files(tmp_path, {"imagesmith.yaml": MATRIX, "server.py": SERVER})
    flags = ["--arch", arch, "--json", "--secret", "id=status,env=GIVEN", *source_flags]
    ran = imagesmith("build", *flags, cwd=tmp_path, env={"GIVEN": "planted-0a1B2c3D"})
    print(ran.err, ran.out)
    healthy = keep("health-check", ran.result)
    (workload,) = healthy["workloads"]
    assert (healthy["verdict"], workload["exercise"][0]) == ("certified", "python")

    command = ["python", "/app/server.py", "503"]
    ran = imagesmith("certify", healthy["image"], "--timeout", 25, "--json", "--", *command)
    print(ran.err)
    never = keep("health-check-never", ran.result)
    assert (never["verdict"], codes(never)[0]) == ("failed", "workload-failed")
    assert "its health check never passed" in never["findings"][0]["message"]
