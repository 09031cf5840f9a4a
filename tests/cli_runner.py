"""Runs imagesmith as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass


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
        (only,) = self.json["results"]
        return only


def command(*arguments):
    return [sys.executable, "-m", "imagesmith", *map(str, arguments)]


def imagesmith(*arguments, cwd=None, env=None):
    done = subprocess.run(
        command(*arguments), capture_output=True, text=True, cwd=cwd, env=os.environ | (env or {})
    )
    assert "Traceback" not in done.stderr and "a bug in imagesmith" not in done.stderr, done.stderr
    return Ran(done.returncode, done.stdout, done.stderr)


def codes(result, key="findings"):
    return [finding["code"] for finding in result[key]]
