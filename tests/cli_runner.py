"""Runs imagesmith as a user does."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests import cli_process

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([cli_process.__name__])


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def result(self):
        assert "results" in self.json, self.out
        (only,) = self.json["results"]
        return only


def command(*arguments):
    return [sys.executable, "-m", "imagesmith", *map(str, arguments)]


def imagesmith(*arguments, cwd=None, env=None):
    """In a process of its own, forked from one that has done the slow imports."""
    with tempfile.TemporaryDirectory() as folder:
        given = (list(map(str, arguments)), cwd or Path.cwd(), os.environ | (env or {}), folder)
        process = _FORKS.Process(target=cli_process.run, args=given)
        process.start()
        process.join()
        out, err = (Path(folder, name).read_text() for name in ("out", "err"))
    return _checked(Ran(process.exitcode, out, err))


def in_new_python(*arguments, cwd=None, env=None):
    """For a test of what Python or imagesmith reads as it starts."""
    done = subprocess.run(
        command(*arguments), capture_output=True, text=True, cwd=cwd, env=os.environ | (env or {})
    )
    return _checked(Ran(done.returncode, done.stdout, done.stderr))


def _checked(ran):
    assert "Traceback" not in ran.err and "a bug in imagesmith" not in ran.err, ran.err
    return ran


def codes(result, key="findings"):
    return [finding["code"] for finding in result[key]]
