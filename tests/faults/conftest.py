import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from imagesmith.resolve.fetch import cached, file_sha256
from tests import wheels
from tests.cli_runner import command, imagesmith
from tests.engines import PYTHON_BASE

SLEEPER = "import time; time.sleep(600)"


def processes(*marks):
    """Those whose command lines have all of the marks."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if all(str(mark).encode() in path.read_bytes() for mark in marks):
                found.append(int(path.parent.name))
    return found


def containers(engine, running=False):
    flags = [] if running else ["--all", *["--external"] * (engine.name != "docker")]
    return subprocess.check_output([engine.program(), "ps", "--quiet", *flags]).split()


@pytest.fixture
def start():
    """Starts imagesmith in a process group of its own, as a shell does."""
    started = []

    def run(*arguments):
        pipe = subprocess.PIPE
        started.append(
            subprocess.Popen(
                command(*arguments), stdout=pipe, stderr=pipe, text=True, process_group=0
            )
        )
        return started[-1]

    yield run
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.fixture
def fresh(index, matrix):
    """A locked matrix with a package that no build cache holds yet."""

    def make(engine):
        package = f"p{os.urandom(4).hex()}"
        wheel = wheels.wheel(index.folders["simple"], package, "1.0")
        text = f"frameworks: {{torch: 2.11.0}}\narch: 80\nbase: {PYTHON_BASE}\npip: {package}"
        flags = ["--matrix", matrix(text, f"{package}.yaml"), "--engine", engine.name, "--json"]
        assert imagesmith("lock", *flags).code == 0
        cached(file_sha256(wheel), wheel.name).unlink(missing_ok=True)  # the lock has read it
        index.requests.clear()
        return SimpleNamespace(
            package=package,
            flags=flags,
            tag=f"imagesmith:{package}-torch2.11.0-cuda13.0-cudnn9-py3.11-sm80",
            is_asked_for=lambda: any(f"{package}-1.0" in path for path in index.requests),
        )

    return make
