"""The project's own workflows for GitHub, and the script that they call."""

import shutil
import subprocess
from pathlib import Path

import pytest

from imagesmith._util import conda
from imagesmith._util.network import Network

ROOT = Path(__file__).parents[1]


@pytest.mark.tools
def test_the_workflows_pass_actionlint():
    actionlint = conda.install("actionlint", ["actionlint"], Network.from_host()) / "bin/actionlint"
    workflows = sorted(ROOT.glob(".github/workflows/*.yaml"))
    assert workflows
    subprocess.run([actionlint, *workflows], cwd=ROOT, check=True)


def test_each_default_test_is_in_exactly_one_job(tmp_path):
    """`scripts/test` runs here with stand-ins for the installer and for pytest."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "scripts/install").write_text("#!/bin/sh\n")
    fake_pytest = tmp_path / ".venv/bin/pytest"
    fake_pytest.parent.mkdir(parents=True)
    fake_pytest.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    fake_pytest.chmod(0o755)

    def jobs_with(*marks):
        known = ("engine", "frameworks", "tools", "slow", "wheels", "gpu")
        jobs = []
        for job in ("--quick", "--rest"):
            words = subprocess.check_output([tmp_path / "scripts/test", job], text=True)
            if eval(words.splitlines()[-1], {mark: mark in marks for mark in known}):
                jobs.append(job)
        return jobs

    assert jobs_with() == ["--quick"]
    for mark in ("engine", "frameworks", "tools"):
        assert jobs_with(mark) == ["--rest"]
    for mark in ("slow", "wheels", "gpu"):
        assert jobs_with(mark) == jobs_with(mark, "engine") == []
