"""Usage: python -m benchmarks.models ARCHIVE BASE [REPOSITORY]

Adds a model from Hugging Face to an image on BASE, which has Python and is in the `docker save`
ARCHIVE. The baseline is BuildKit's COPY and `docker push`. Every side has the files on disk, and
has built the image without them, but for the last, which also downloads them. It needs root,
dockerd and docker-registry.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.daemon import docker, fresh_daemon, fresh_registry
from benchmarks.timing import timed
from imagesmith.engine.docker import buildkit_client


def busy_seconds(daemon: Path) -> float:
    """Returns the processor time of this process's children, the daemon among them."""
    fields = Path(f"/proc/{(daemon / 'pid').read_text().strip()}/stat").read_text().split()
    times = os.times()
    in_daemon = sum(map(int, fields[13:17])) / os.sysconf("SC_CLK_TCK")
    return in_daemon + times.children_user + times.children_system


def show(what: str, folder: Path, *command: object) -> None:
    before = busy_seconds(folder / "daemon")
    seconds, _, peak, _ = timed(*command, DOCKER_BUILDKIT="1")
    busy = busy_seconds(folder / "daemon") - before
    print(f"{what}: {seconds:.1f} s, {busy:.1f} core-seconds, {peak / 1e6:.0f} MB", flush=True)


def with_copy(folder: Path, base: str, repository: str) -> None:
    docker("tag", base, repository)
    docker("push", repository)
    (folder / "app/Dockerfile").write_text(f"FROM {base}\nCOPY weights /model\n")
    show("COPY", folder, buildkit_client(), "build", "--tag", repository, folder / "app")
    show("then docker push", folder, buildkit_client(), "push", repository)


def with_imagesmith(folder: Path, base: str, source: str, what: str, *flags: str) -> None:
    matrix = folder / "app/bench.yaml"
    keys = {"pip": "six", "arch": 80, "base": base}
    command = [sys.executable, "-m", "imagesmith", "build", "--matrix", matrix, "--no-certify"]
    command += ["--engine=docker", *flags]
    matrix.write_text(json.dumps(keys))
    timed(*command)
    matrix.write_text(json.dumps(keys | {"models": {"/model": source}}))
    show(what, folder, *command)
    show("  again", folder, *command)


def main(archive: str, base: str, model: str = "facebook/bart-large-mnli") -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["IMAGESMITH_HOME"] = f"{name}/home"
        wanted = ["*.safetensors", "*.json", "*.txt"]
        snapshot_download(model, local_dir=folder / "app/weights", allow_patterns=wanted)
        for side in ("copy", "dockerfile", "layers", "push", "download and push"):
            with fresh_daemon(folder / "daemon"), fresh_registry(folder) as (host, _):
                docker("load", "--input", archive)
                if side == "copy":
                    with_copy(folder, base, f"{host}/app")
                elif side.endswith("push"):
                    source = "weights" if side == "push" else f"hf://{model}"
                    with_imagesmith(folder, base, source, side, "--push", f"{host}/app")
                else:
                    with_imagesmith(folder, base, "weights", side, "--builder", side)
            shutil.rmtree(folder / "home", ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
