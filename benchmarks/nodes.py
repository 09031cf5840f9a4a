"""Nodes that pull an image: Docker with the containerd store, and containerd by itself."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.daemon import fresh_daemon, serving
from benchmarks.timing import Timing, timed

Pull = Callable[[str], Timing]  # downloads and unpacks the image with this reference

PARALLEL_UNPACK = """\
version = 3
disabled_plugins = ["io.containerd.grpc.v1.cri"]
[plugins."io.containerd.transfer.v1.local"]
max_concurrent_downloads = 8
max_concurrent_unpacks = 8
"""


@contextmanager
def docker_node(folder: Path, docker_folder: Path) -> Iterator[Pull]:
    """Starts an empty Docker with the containerd store, and gives the function that pulls."""
    with fresh_daemon(folder, docker_folder) as daemon:
        client = [docker_folder / "docker", "--host", daemon.address]
        yield lambda reference: timed(*client, "pull", "--quiet", reference)


@contextmanager
def containerd_node(folder: Path, containerd_folder: Path) -> Iterator[Pull]:
    """Starts an empty containerd that unpacks in parallel, and gives the function that pulls."""
    folder.mkdir()
    address = folder / "sock"
    (folder / "config.toml").write_text(PARALLEL_UNPACK)
    flags = f"--config {folder}/config.toml --root {folder}/root --state {folder}/state"
    command = [str(containerd_folder / "containerd"), *flags.split(), f"--address={address}"]
    client = [containerd_folder / "ctr", "--address", address]
    try:
        with serving(command, folder / "log", address.exists):
            yield lambda reference: timed(*client, "images", "pull", "--plain-http", reference)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
