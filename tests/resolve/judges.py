"""Asks uv and pip what they would install for a project."""

import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from imagesmith._util.network import Network
from tests import wheels


@pytest.fixture
def uv(project, index):
    """Runs uv in the project. The main index has `ourcorp` 9.0."""
    public = index.folders["simple"]
    for name in ("left", "right", "spare"):
        wheels.wheel(public, name, "1.0")
    wheels.wheel(public, "ourcorp", "9.0")
    wheels.wheel(public, "left", "2.0")
    wheels.wheel(public, "strict", "1.0", requires=["left<2", "spare"])

    def run(*words):
        env = Network.from_host().tool_env() | {"UV_NO_CACHE": "1", "UV_PYTHON": sys.executable}
        env["UV_DEFAULT_INDEX"] = f"{index.address()}/simple"
        command = [find_uv_bin(), "-q", *words]
        return subprocess.check_output(command, cwd=project.folder, env=env, text=True)

    return run


def installed_by(uv, project):
    """Returns what `uv sync` installs from indexes and files, and leaves no uv.lock."""
    uv("sync", "--no-dev", "--no-install-workspace")
    listed = json.loads(uv("pip", "list", "--format=json", "--python=.venv"))
    (project.folder / "uv.lock").rename(project.folder.parent / "uv.lock")
    return {package["name"]: package["version"] for package in listed}


def locked(project, **flags):
    versions = project.versions(**flags)
    del versions["pip"]
    return versions


def restore_uv_lock(project):
    (project.folder.parent / "uv.lock").rename(project.folder / "uv.lock")


def run_pip(project, index, *words):
    env = Network.from_host().tool_env() | {"PIP_INDEX_URL": f"{index.address()}/simple"}
    env |= dict.fromkeys(["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"], str(index.ca))
    command = [sys.executable, "-m", "pip", "--quiet", "--no-cache-dir", *words]
    return subprocess.check_output(command, cwd=project.folder, env=env)


def chosen_by_pip(project, index):
    """Returns what `pip install -r requirements.txt` would install."""
    words = ["install", "-r", "requirements.txt", "--report=-", "--dry-run", "--ignore-installed"]
    report = json.loads(run_pip(project, index, *words))
    return {entry["metadata"]["name"]: entry["metadata"]["version"] for entry in report["install"]}
