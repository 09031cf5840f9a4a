"""Usage: python -m benchmarks.build [--sides NAME,...] [--work one,three] [--keep DIR]

Builds torch images from a lock and bare Debian, into a registry and into the engine. The sides are
pip and uv, in hand-written Dockerfiles; push, which is `build --push --no-certify`; and dockerfile
and layers, which are `build --no-certify` with that builder. Each gets a new Docker daemon, home
and registry. It needs root, dockerd, docker-registry and 50 GB of disk, and takes 45 minutes.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks import baseline
from benchmarks.daemon import disk_used, docker, fresh_daemon, fresh_registry
from imagesmith._util.network import Network
from imagesmith.engine.connect import connect
from imagesmith.model.progress import Progress
from imagesmith.oci.manifest import MANIFEST
from imagesmith.resolve.system.base_image import default_base

TORCH, NEXT_TORCH, PYTHONS = "2.14.0", "2.14.1", ["3.12", "3.11", "3.13"]
BASE, SMALL_PACKAGE = "bare-debian", "humanize"
IMPORT = "import time; t = time.perf_counter(); import torch; print(time.perf_counter() - t)"


def timed(*command: object, **env: str) -> tuple[float, int, str]:
    """Returns the seconds, the peak memory of it and its children together, and its output."""
    os.sync()  # so that no side pays for the writes of the one before
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        words = list(map(str, command))
        process = subprocess.Popen(words, env=os.environ | env, stdout=out, stderr=errors)
        while process.poll() is None:
            peak = max(peak, memory_of(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - began
        out.seek(0), errors.seek(0)
        if process.returncode:
            raise SystemExit(out.read() + errors.read())
        return seconds, peak, out.read()


def memory_of(pid: int, parent: bytes = b"") -> int:
    with suppress(OSError):
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        if command == parent:  # until it starts its program, a child shows its parent's memory
            return 0
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(each) for at in lists for each in at.read_text().split()]
        return own + sum(memory_of(each, command) for each in children)
    return 0


@dataclass
class Job:
    folder: Path
    pythons: list[str]
    torch: str = TORCH
    more: tuple[str, ...] = ()

    def imagesmith(self, *arguments: object, **env: str) -> tuple[float, int, str]:
        keys = {"frameworks": {"torch": self.torch}, "python": self.pythons, "arch": 80}
        keys |= {"base": BASE, "pip": self.more, "copy": {"serve.py": "/app/"}}
        (self.folder / "bench.yaml").write_text(json.dumps(keys))
        flags = ["--matrix", self.folder / "bench.yaml", "--engine=docker", "--json"]
        return timed(sys.executable, "-m", "imagesmith", *arguments, *flags, **env)

    def build(self, side: str, repository: str) -> tuple[str, list[str]]:
        """Returns the figures, and the images."""
        if side in baseline.INSTALL:
            return self._build_baseline(side, repository)
        flags = ["--push", repository] if side == "push" else ["--builder", side]
        home = str(self.folder / "daemon/home")
        seconds, peak, out = self.imagesmith("build", "--no-certify", *flags, IMAGESMITH_HOME=home)
        images = [each["pushed"] or each["image"] for each in json.loads(out)["results"]]
        return f"{seconds:.1f} s, at most {peak / 1e6:.0f} MB", images

    def _build_baseline(self, side: str, repository: str) -> tuple[str, list[str]]:
        lock = self.folder / "bench.lock"
        if self.more or self.torch != TORCH:
            lock = self.folder / "changed.lock"
            lock.unlink(missing_ok=True)
            self.imagesmith("lock", "--lock", lock)
        seconds, _, _ = timed(*baseline.prepare(side, BASE, lock, self.pythons, self.folder))
        figures, began = f"{seconds:.1f} s to build", time.perf_counter()
        if side == "uv":
            baseline.push(self.pythons, repository)
            figures += f", {seconds + time.perf_counter() - began:.1f} s with the push"
        return figures, [f"baseline:{python}" for python in self.pythons]


def make_base_and_lock(folder: Path) -> None:
    with fresh_daemon(folder / "daemon"):
        network = Network.from_host()
        docker(
            "tag",
            default_base(connect("docker", network, Progress()), network, Progress()).name,
            BASE,
        )
        (folder / "serve.py").write_text("")
        Job(folder, PYTHONS).imagesmith("lock")
        (folder / "bench.lock").rename(folder / "first.lock")
        docker("save", "--output", folder / "base.tar", BASE)


def bytes_to_pull(held: str, wanted: str) -> int:
    """Docker pulls every layer from the first one that differs."""
    old, new = (
        httpx.get(
            "http://" + each.replace("/", "/v2/", 1).replace("@", "/manifests/"),
            headers={"Accept": MANIFEST},
            trust_env=False,
        ).json()["layers"]
        for each in (held, wanted)
    )
    first = next(n for n, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return sum(layer["size"] for layer in new[first:])


def measure(side: str, work: str, folder: Path) -> None:
    job = Job(folder, PYTHONS if work == "three" else PYTHONS[:1])
    shutil.copy(folder / "first.lock", folder / "bench.lock")
    (folder / "serve.py").write_text("print(1)\n")

    def show(what: str, figures: str) -> None:
        print(f"{work:6} {side:11} {what:20} {figures}", flush=True)

    with fresh_daemon(folder / "daemon") as store, fresh_registry(folder) as (host, blobs):

        def build(what: str) -> list[str]:
            before = disk_used(blobs)
            figures, images = job.build(side, f"{host}/images")
            show(what, f"{figures}, {(disk_used(blobs) - before) / 1e6:.1f} MB pushed")
            return images

        docker("load", "--input", folder / "base.tar")
        images = build("cold")
        show("disk, with caches", f"{disk_used(store, folder / 'daemon/home') / 1e9:.2f} GB")
        if work == "one" and side != "push":
            run = ["run", "--rm", "--network=none", images[0], "python", "-c", IMPORT]
            show(
                "import torch", f"{statistics.median(float(docker(*run)) for _ in range(7)):.2f} s"
            )
        if work == "one" and side in ("uv", "push"):
            (folder / "serve.py").write_text("print(2)\n")
            build("one line changed")
            job.more = (SMALL_PACKAGE,)
            (held,) = build("one package added")
            job.torch = NEXT_TORCH
            (wanted,) = build("the next torch")
            if side == "push":
                show("to pull of that", f"{bytes_to_pull(held, wanted) / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__.removeprefix("Usage: "))
    parser.add_argument("--sides", default="push,uv,pip,dockerfile,layers")
    parser.add_argument("--work", default="one,three")
    parser.add_argument("--keep", type=Path, help="keep the base and the lock here, for next time")
    options = parser.parse_args()
    os.environ |= {"DOCKER_BUILDKIT": "1", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        folder.mkdir(exist_ok=True)
        os.environ["IMAGESMITH_HOME"] = str(folder / "home")
        if not (folder / "base.tar").exists():
            make_base_and_lock(folder)
        for work in options.work.split(","):
            for side in options.sides.split(","):
                if (work, side) != ("three", "pip"):
                    measure(side, work, folder)


if __name__ == "__main__":
    main()
