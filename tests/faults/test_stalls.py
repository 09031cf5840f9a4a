"""After an error or Ctrl-C, nothing waits for a thread that is stuck in the network."""

import asyncio
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress
from dataclasses import replace

import pytest

from imagesmith import api
from imagesmith._util import conda
from imagesmith._util.http import http_client
from imagesmith._util.jobs import Jobs
from imagesmith._util.network import Network
from imagesmith._util.threads import map_in_threads, run_async, run_stoppably
from imagesmith.model.errors import ImagesmithError
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import opened
from imagesmith.resolve import fetch
from imagesmith.resolve.models import hub
from tests.cli_runner import command

SOON = 10  # seconds; each wait below would last 15 s or more


class StallingServer:
    """Takes connections, sends `greeting` on each, and then says nothing more."""

    def __init__(self):
        self.greeting, self.connections, self.is_reached = b"", [], threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.host = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections.append(connection)
                select.select([connection], [], [], SOON)
                connection.sendall(self.greeting)
                self.is_reached.set()

    def require_hung_up(self):
        """Fails if a thread or a process still holds one of the connections."""
        for connection in self.connections:
            connection.settimeout(SOON)
            with suppress(ConnectionError):
                while connection.recv(1 << 20):
                    pass

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        for connection in (self._listener, *self.connections):
            connection.close()


@pytest.fixture
def server():
    with closing(StallingServer()) as stalling:
        yield stalling


def network():
    return Network.from_host()


def for_a_handshake(server, folder):
    with opened(Reference.parse(f"{server.host}/app"), network()) as registry:
        registry.tags()


def for_a_reply(server, folder):
    fetch.download(f"{server.url}/a.whl", folder / "a.whl", None, network())


def for_the_rest_of_a_body(server, folder):
    """The body has no length, so a connection that is cut looks like its end."""
    server.greeting = b"HTTP/1.0 200 OK\r\n\r\nhalf"
    for_a_reply(server, folder)


def to_write(server, folder):
    with http_client(network()) as client:
        client.put(server.url, content=(bytes(1 << 20) for _ in range(1000)))


def in_a_pool_of_its_own(server, folder):
    map_in_threads(lambda _: for_a_reply(server, folder), range(5), at_once=2)


def in_a_thread_of_asyncio(server, folder):
    run_async(asyncio.to_thread(for_a_reply, server, folder))


def for_git(server, folder):
    fetch.fetch_commit(f"{server.url}/a.git", "0" * 40, "a.tar.gz", network())


def for_a_channel(server, folder):
    conda.solve(["python"], "2.36", replace(network(), conda_channel=f"{server.url}/conda-forge"))


def for_the_hub(server, folder):
    hub.download("team/model", "0" * 40, ["config.json"], folder, network(), lambda count: None)


@pytest.mark.parametrize(
    "wait",
    [
        for_a_handshake,
        for_a_reply,
        for_the_rest_of_a_body,
        to_write,
        in_a_pool_of_its_own,
        in_a_thread_of_asyncio,
        for_git,
        for_a_channel,
        for_the_hub,
    ],
)
def test_closing_the_jobs_ends_a_wait(server, tmp_path, monkeypatch, wait):
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    jobs = Jobs(1)
    future = jobs.start("waiting", lambda: wait(server, tmp_path))
    assert server.is_reached.wait(90), future
    jobs.close()
    error = future.exception(SOON)
    assert isinstance(error, ImagesmithError) and "Interrupted" in error.finding.message
    assert not (tmp_path / "a.whl").exists()
    if wait is not for_a_channel:  # rattler closes its connections in its own time
        server.require_hung_up()


def test_an_error_does_not_wait_for_earlier_jobs(server, tmp_path):
    def fail():
        server.is_reached.wait()
        raise ValueError("the second job")

    steps = [lambda: for_a_reply(server, tmp_path), fail]
    with closing(Jobs(1)) as jobs:
        future = jobs.start("both", lambda: map_in_threads(lambda step: step(), steps, at_once=2))
        assert str(future.exception(SOON)) == "the second job"


def test_jobs_outlive_a_pool_that_made_them_and_ended_well():
    (jobs,) = map_in_threads(Jobs, [1], at_once=1)
    with closing(jobs):
        assert jobs.start("later", lambda: run_stoppably(lambda: 7)).result(SOON) == 7


def test_closing_the_jobs_ends_the_look_up_of_a_name(monkeypatch, tmp_path):
    is_asked, may_answer = threading.Event(), threading.Event()

    def look_up(*_):
        is_asked.set()
        may_answer.wait()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    jobs = Jobs(1)
    future = jobs.start(
        "waiting", lambda: fetch.download("http://localhost/a", tmp_path / "a", None, network())
    )
    assert is_asked.wait(90)
    jobs.close()
    try:
        assert isinstance(future.exception(SOON), api.HostError)
    finally:
        may_answer.set()


@pytest.mark.parametrize("through_api", [False, True])
def test_an_interrupted_process_ends(server, tmp_path, through_api):
    """The signal goes to the process alone, so its uv gets none."""
    packages = ["alpha==1", "beta==1"]
    words = command("scan", "--arch=80", *(f"--package={package}" for package in packages))
    if through_api:
        program = f"from imagesmith import api; api.scan(None, package={packages}, arch=80)"
        words = [sys.executable, "-c", program]
    env = os.environ | {"IMAGESMITH_INDEX_URL": f"{server.url}/simple"}
    process = subprocess.Popen(words, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True)
    try:
        assert server.is_reached.wait(90)
        process.send_signal(signal.SIGINT)
        assert "Interrupt" in process.communicate(timeout=SOON)[1]
    finally:
        process.kill()
    server.require_hung_up()


@pytest.mark.slow
def test_a_silent_channel_is_an_error(server, tmp_path, monkeypatch):
    monkeypatch.setattr(conda, "_LONGEST_REQUEST", 1)
    with closing(Jobs(1)) as jobs:
        error = jobs.start("waiting", lambda: for_a_channel(server, tmp_path)).exception(90)
    assert isinstance(error, api.HostError) and "timed out" in error.finding.message
