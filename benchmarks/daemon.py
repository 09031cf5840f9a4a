"""A Docker daemon with an empty store, and a registry, for one side of a benchmark."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from imagesmith.engine.docker import buildkit_client
from tests.engines import Daemon


def docker(*arguments: object) -> str:
    """Runs a Docker command, and returns its output."""
    command = [buildkit_client(), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def serving(command: list[str], log: Path, is_up: Callable[[], bool]) -> Iterator[None]:
    """Starts a server, waits until it is up, and stops it after the block."""
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            while not is_up():
                if server.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


@contextmanager
def fresh_daemon(folder: Path, newer: Path | None = None) -> Iterator[Daemon]:
    """Starts Docker in a new folder, which is removed afterwards. DOCKER_HOST names it meanwhile.

    With `newer`, the folder of a recent Docker's programs, it uses the containerd store.
    """
    folder.mkdir()
    try:
        with Daemon(folder, newer) as daemon:
            os.environ["DOCKER_HOST"] = daemon.address
            yield daemon
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def free_port() -> int:
    """Returns a port on loopback that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port: int) -> bool:
    """Returns True if a server on loopback takes connections at the port."""
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def fresh_registry(folder: Path, port: int | None = None) -> Iterator[tuple[str, Path]]:
    """Starts a registry, and gives its host and its store. The store is removed afterwards."""
    port = port or free_port()
    host, store = f"127.0.0.1:{port}", folder / "registry"
    storage = {"filesystem": {"rootdirectory": str(store)}}
    config = folder / "registry.json"
    config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": host}}))
    command = ["docker-registry", "serve", str(config)]
    store.mkdir()
    try:
        with serving(command, folder / "registry.log", lambda: is_listening(port)):
            yield host, store
    finally:
        shutil.rmtree(store)


def disk_used(*folders: Path) -> int:
    """Returns how many bytes the folders take on disk."""
    command = ["du", "--summarize", "--total", "--one-file-system", "--block-size=1"]
    printed = subprocess.check_output([*command, *filter(Path.exists, folders)], text=True)
    return int(printed.splitlines()[-1].split()[0])
