"""The real worker under the real supervisor, with torch on the CPU and no driver."""

import json
import tempfile
from pathlib import Path

import pytest

from imagesmith.runners.suite_files import Job, job_files
from imagesmith.suite.supervisor import Supervisor
from tests.suite.checks import checks_for

pytestmark = pytest.mark.frameworks

LAUNCHER = f"""
import sys
from unittest.mock import Mock
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from imagesmith.suite import worker
from tests.suite.cpu_devices import CpuTorch

def open_on_cpu(device, start):
    start["gpu"] = {{"arch": 90, "total_memory": 80 << 30}}
    start["versions"]["cuda"] = "13.0"
    return Mock(free_memory=lambda: 1 << 30)

worker._make_device, worker._start_cuda = lambda framework: CpuTorch(), open_on_cpu
worker.main(__file__, sys.argv[2:])
"""


@pytest.fixture
def scratch():
    """Short, as in a container: the data loader binds a socket in it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield folder


def test_one_worker_reports_every_check_in_order(tmp_path, scratch):
    (tmp_path / "start.py").write_text(LAUNCHER)
    checks = [c for c in checks_for("torch") if not c.spec.needs and not c.spec.component]
    names = [check.name for check in checks]
    job = json.loads(job_files(Job(gpu="GPU-1"), "token")["job.json"]) | {"scratch": scratch}
    supervisor, events = Supervisor(str(tmp_path / "start.py"), job), []
    supervisor.emit = events.append
    supervisor._run_lane("torch", names, jit=False)
    attempts = [(e["check"], e["status"], e["process"]) for e in events[1:]]
    assert len(names) > 40
    assert attempts == [(name, "passed", 0) for name in names]
