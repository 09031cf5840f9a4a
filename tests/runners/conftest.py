"""Servers on loopback, and a small image for them to run."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.builder.test_build import TORCH
from tests.cli_runner import imagesmith
from tests.engines import unavailable
from tests.registries import BASIC, RealRegistry


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name):
    found = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    if not found or os.geteuid() != 0:
        unavailable(f"needs {name}, and root")
    return found


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Starts a program that runs until the module's tests are over."""
    folder = tmp_path_factory.mktemp("logs")
    with ExitStack() as stack:

        def start(*command):
            log = stack.enter_context((folder / Path(command[0]).name).open("a"))
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture(scope="session")
def _staging(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staging")
    with RealRegistry(folder) as registry:
        (folder / "config.json").write_text(json.dumps({"auths": {registry.host: {"auth": BASIC}}}))
        yield f"{registry.host}/staging", folder


@pytest.fixture
def staging(_staging, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(_staging[1]))
    return _staging[0]


@pytest.fixture
def small(docker, index, matrix):
    """The tag of a cell for sm_90."""
    ran = imagesmith("build", "--matrix", matrix(TORCH), "--arch", 90, "--engine=docker", "--json")
    return ran.result["image"]


@pytest.fixture
def on(tmp_path):
    """The flags for a target with these settings."""

    def flags(**settings):
        path = tmp_path / "targets.yaml"
        path.write_text(json.dumps({"targets": {"farm": {"poll": "1s", **settings}}}))
        return ["--on", "farm", "--targets", path, "--engine=docker", "--json"]

    return flags
