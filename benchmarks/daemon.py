"""A Docker daemon with an empty store, and a registry, for one side of a benchmark."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imagesmith.engine.docker import buildkit_client


def docker(*arguments: object) -> str:
    command = [buildkit_client(), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def _serving(command: list[str], log: Path, is_up) -> Iterator[None]:
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            while not is_up():
                if server.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.2)
            yield
        finally:
            server.terminate()


@contextmanager
def fresh_daemon(folder: Path) -> Iterator[Path]:
    """Gives its store, which is removed afterwards. DOCKER_HOST names it meanwhile."""
    folder.mkdir()
    (folder / "daemon.json").write_text("{}")
    os.environ["DOCKER_HOST"] = f"unix://{folder}/sock"
    flags = f"--data-root {folder}/data --exec-root {folder}/run --pidfile {folder}/pid"
    flags += f" --config-file {folder}/daemon.json --host unix://{folder}/sock"
    flags += " --bridge=none --iptables=false --ip-forward=false --ip-masq=false"

    def is_up() -> bool:
        return not subprocess.run([buildkit_client(), "info"], capture_output=True).returncode

    try:
        with _serving(["dockerd", *flags.split()], folder / "log", is_up):
            yield folder / "data"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def fresh_registry(folder: Path) -> Iterator[tuple[str, Path]]:
    """Gives its host, and its store, which is removed afterwards."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    host, store = "{}:{}".format(*address), folder / "registry"
    storage = {"filesystem": {"rootdirectory": str(store)}}
    config = folder / "registry.json"
    config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": host}}))

    def is_up() -> bool:
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    store.mkdir()
    try:
        with _serving(["docker-registry", "serve", str(config)], folder / "registry.log", is_up):
            yield host, store
    finally:
        shutil.rmtree(store)


def disk_used(*folders: Path) -> int:
    command = ["du", "--summarize", "--total", "--one-file-system", "--block-size=1"]
    printed = subprocess.check_output([*command, *filter(Path.exists, folders)], text=True)
    return int(printed.splitlines()[-1].split()[0])
