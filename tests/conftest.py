import os
import re
import signal
import subprocess
import tempfile

import pytest

from imagesmith._util.index_settings import pip_settings
from imagesmith._util.network import Network
from tests.index import Index

pytest_plugins = [
    "tests.engines",
    "tests.hub",
    "tests.resolve.judges",
    "tests.resolve.projects",
    "tests.registries",
    "tests.user_facts",
    "tests.watcher.stand_ins",
]

# Started in the background, this process ignores Ctrl-C, and so would the programs under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Modules read facts as they are collected, and must not find the user's own.
os.environ["IMAGESMITH_HOME"] = f"{tempfile.gettempdir()}/imagesmith-none"


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Keeps state and caches out of the user's own."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IMAGESMITH_HOME", str(folder))
        # Tests set their own, which would hide a buildx among the user's plugins halfway.
        patch.setenv("DOCKER_CONFIG", str(tmp_path_factory.mktemp("docker")))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def _no_extra_indexes():
    """Keeps the host's mirror and CA, but none of the other indexes that uv and pip are set to."""
    host = Network.from_host()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if re.fullmatch(r"(UV|PIP)_(\w*INDEX\w*|FIND_LINKS|CONFIG_FILE)", name):
                patch.delenv(name)
        if host.has_own_index:
            patch.setenv("IMAGESMITH_INDEX_URL", host.index)
        if bundle := pip_settings().get("cert"):
            patch.setenv("PIP_CERT", bundle)
        patch.setenv("PIP_CONFIG_FILE", os.devnull)
        patch.setenv("XDG_CONFIG_HOME", f"{tempfile.gettempdir()}/imagesmith-none")
        patch.setenv("UV_NO_SYSTEM_CONFIG", "1")
        yield


@pytest.fixture(autouse=True)
def _no_gpu_unless_marked(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.delenv("IMAGESMITH_ENGINE", raising=False)


@pytest.fixture(autouse=True)
def _no_images_left_in_tmp_path(request):
    """Deletes the large files of an engine test that has passed, since CI keeps them in memory."""
    if not request.node.get_closest_marker("engine") or "tmp_path" not in request.fixturenames:
        yield
        return
    folder, failures = request.getfixturevalue("tmp_path"), request.session.testsfailed
    yield
    if request.session.testsfailed == failures:
        large_files = ["find", folder, "-xdev", "-type", "f", "-size", "+1M", "-delete"]
        subprocess.run(large_files, capture_output=True)


@pytest.fixture(scope="session")
def _served_index(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("index")) as served:
        yield served


@pytest.fixture
def index(_served_index, monkeypatch):
    """Makes a private index, with a password and its own CA, the one that imagesmith uses."""
    _served_index.requests.clear()
    for name, value in _served_index.settings().items():
        monkeypatch.setenv(name, value)
    yield _served_index
    _served_index.faults.clear()


@pytest.fixture
def own_record(tmp_path, monkeypatch):
    """An empty record, and no engine."""
    monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("IMAGESMITH_ENGINE", "docker")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")


@pytest.fixture
def matrix(tmp_path):
    def write(text, name="vision.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def pytest_collection_modifyitems(items):
    """One process makes the base image, while the others run tests that do not wait for it."""

    def turn(item):
        if item.path.name == "test_build.py":
            return 0
        if item.get_closest_marker("frameworks") or item.path.parent.name in ("config", "jetson"):
            return 1
        return 2 if item.get_closest_marker("engine") else 3

    items.sort(key=turn)
