"""Usage: python -m benchmarks.build [--work NAME,...] [--stack torch|jax] [--runs N] ...

Builds images from a lock, beside uv in BuildKit with zstd, and has nodes pull them. The sides take
turns, each with a new Docker 28 (containerd store), cache and registry on loopback. The works are:

  one      one cold image into a registry, and its pull by an empty node
  three    three Pythons into a registry
  change   one package changed: build, push, and pull by a node that has the old image
  local    one cold image into the engine
  certify  the first `certify` of an image that this host pushed and then pulled; no baseline

It needs root, docker-registry and 45 GB of disk, or 90 GB for `change`. Install pigz, so that nodes
unpack a base quickly.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.baseline import Baseline
from benchmarks.daemon import (
    disk_used,
    docker,
    free_port,
    fresh_daemon,
    fresh_registry,
    is_listening,
    serving,
)
from benchmarks.nodes import containerd_node, docker_node
from benchmarks.timing import Timing, timed
from imagesmith._util.network import Network
from imagesmith.engine.connect import connect
from imagesmith.model.progress import Progress
from imagesmith.resolve.system.base_image import default_base
from tests.engines import newer_docker

PYTHONS = ["3.12", "3.11", "3.13"]
SMALL_PACKAGES = ["humanize", "tabulate", "colorama", "toolz", "idna"]


class Bench:
    """Runs the works, and keeps their timings by row and side."""

    def __init__(self, options: argparse.Namespace, folder: Path, wheels_url: str | None) -> None:
        self.options = options
        self.folder = folder
        self.wheels_url = wheels_url
        self.docker_folder = newer_docker()
        self.base = f"127.0.0.1:{options.port}/base:latest"
        self.repository = f"127.0.0.1:{options.port}/images"
        self.timings: dict[str, dict[str, list[Timing]]] = defaultdict(lambda: defaultdict(list))

    def prepare(self) -> None:
        """Keeps a registry's store with the base in it, and a lock for each work."""
        if (self.folder / "base-store").exists():
            return
        with (
            fresh_daemon(self.folder / "daemon", self.docker_folder),
            fresh_registry(self.folder, self.options.port) as (_, store),
        ):
            docker("tag", self._load_base(), self.base)
            docker("push", "--quiet", self.base)
            (self.folder / "serve.py").write_text("print(1)\n")
            pythons = PYTHONS[:1] if self.options.wheelhouse else PYTHONS
            self._imagesmith("lock", pythons, [], self.folder / "home")
            (self.folder / "bench.lock").rename(self.folder / "first.lock")
            shutil.copytree(store, self.folder / "base-store")

    def one(self, side: str) -> None:
        """Builds one cold image into a registry, and has empty nodes pull it."""
        with self._new_registry() as store:
            with self._new_builder():
                timing, image = self._build(side, PYTHONS[:1])
            self._record("One cold image into a registry", side, timing)
            print(f"  the registry holds {disk_used(store) / 1e9:.2f} GB")
            if not self.options.no_docker_node:
                with docker_node(self.folder / "node", self.docker_folder) as pull:
                    self._record("A pull by an empty node", side, pull(image))
            if self.options.containerd:
                with containerd_node(self.folder / "node", self.options.containerd) as pull:
                    self._record("A pull with parallel unpack", side, pull(image))

    def three(self, side: str) -> None:
        """Builds cold images for three Pythons into a registry."""
        with self._new_registry(), self._new_builder():
            timing, _ = self._build(side, PYTHONS)
        self._record("Three Pythons into a registry", side, timing)

    def local(self, side: str) -> None:
        """Builds one cold image into the engine."""
        with self._new_registry(), self._new_builder():
            timing, _ = self._build(side, PYTHONS[:1], pushes=False)
        self._record("One cold image into the engine", side, timing)

    def change(self, side: str) -> None:
        """Swaps a small package several times. Each time builds, pushes, and has a node pull."""
        with (
            self._new_registry(),
            docker_node(self.folder / "node", self.docker_folder) as pull,
            self._new_builder(),
        ):
            for number, package in enumerate(SMALL_PACKAGES[: self.options.runs + 1]):
                self._imagesmith("lock", PYTHONS[:1], [package], self.folder / "home")
                build, image = self._build(side, PYTHONS[:1], [package])
                pulled = pull(image)
                if number:  # the first image is the old one
                    seconds = build.seconds + pulled.seconds
                    core_seconds = build.core_seconds + pulled.core_seconds
                    both = Timing(seconds, core_seconds, build.peak_memory, "")
                    self._record("One package changed, and pulled", side, both)

    def certify(self, side: str) -> None:
        """Pushes an image, pulls it into the engine, and certifies it there for the first time."""
        if side == "baseline":
            return
        with self._new_registry(), self._new_builder():
            _, image = self._build(side, PYTHONS[:1])
            docker("pull", "--quiet", image)
            command = [sys.executable, "-m", "imagesmith", "certify", image, "--arch=90", "--json"]
            if self.options.wheelhouse:
                command.append(f"--wheelhouse={self.options.wheelhouse}")
            timing = timed(
                *command, "--engine=docker", IMAGESMITH_HOME=f"{self.folder}/daemon/home"
            )
        print(f"  the verdict is {json.loads(timing.output)['results'][0]['verdict']}")
        self._record("First certify of a pulled image", side, timing)

    def _load_base(self) -> str:
        """Puts the base in the engine, and returns its name there."""
        if self.options.base:
            return docker("load", "--input", self.options.base).split()[-1]
        network = Network.from_host()
        return default_base(connect("docker", network, Progress()), network, Progress()).name

    @contextmanager
    def _new_registry(self) -> Iterator[Path]:
        """Starts a registry that has only the base, and gives its store."""
        with fresh_registry(self.folder, self.options.port) as (_, store):
            shutil.copytree(self.folder / "base-store", store, dirs_exist_ok=True)
            yield store

    @contextmanager
    def _new_builder(self) -> Iterator[None]:
        """Starts an engine that has only the base, and puts the first lock in place."""
        shutil.copy(self.folder / "first.lock", self.folder / "bench.lock")
        with fresh_daemon(self.folder / "daemon", self.docker_folder):
            docker("pull", "--quiet", self.base)
            yield

    def _build(
        self, side: str, pythons: list[str], packages: list[str] | None = None, pushes: bool = True
    ) -> tuple[Timing, str]:
        """Builds an image for each Python. Returns the timing, and the first image's reference."""
        repository = self.repository if pushes else None
        if side == "baseline":
            buildx = self.docker_folder / "docker-buildx"
            baseline = Baseline(self.folder, buildx, self.base, self.wheels_url, bool(packages))
            command = baseline.command(self.folder / "bench.lock", pythons, repository)
            timing = timed(*command, BUILDX_CONFIG=str(self.folder / "daemon/buildx"))
            return timing, f"{repository}:{pythons[0]}"
        flags = ["--no-certify", *self.options.flags.split()]
        if repository:
            flags += ["--push", repository]
        home = self.folder / "daemon/home"
        timing = self._imagesmith("build", pythons, packages or [], home, *flags)
        return timing, json.loads(timing.output)["results"][0]["pushed"]

    def _imagesmith(
        self, command: str, pythons: list[str], packages: list[str], home: Path, *flags: str
    ) -> Timing:
        """Writes the matrix, and runs a command of imagesmith on it."""
        framework, _, version = self.options.stack.partition("=")
        matrix = {"frameworks": {framework: version or "latest"}, "python": pythons, "arch": 90}
        matrix |= {"base": self.base, "pip": packages, "copy": {"serve.py": "/app/"}}
        (self.folder / "bench.yaml").write_text(json.dumps(matrix))
        flags += (f"--matrix={self.folder}/bench.yaml", "--engine=docker", "--json")
        if self.options.wheelhouse:
            flags += (f"--wheelhouse={self.options.wheelhouse}",)
        return timed(sys.executable, "-m", "imagesmith", command, *flags, IMAGESMITH_HOME=str(home))

    def _record(self, row: str, side: str, timing: Timing) -> None:
        """Keeps a timing, and prints it."""
        self.timings[row][side].append(timing)
        figures = f"{timing.seconds:.1f} s, {timing.core_seconds:.0f} core-seconds"
        print(f"{row}, {side}: {figures}, {timing.peak_memory / 1e6:.0f} MB", flush=True)

    def print_medians(self) -> None:
        """Prints each row's median for both sides, and how many times as fast imagesmith is."""
        for row, by_side in self.timings.items():
            medians = {}
            for side, timings in by_side.items():
                medians[side] = statistics.median(timing.seconds for timing in timings)
            figures = [f"{side} {seconds:.1f} s" for side, seconds in medians.items()]
            if len(medians) == 2:
                figures.append(f"{medians['baseline'] / medians['imagesmith']:.2f} times as fast")
            print(f"Median. {row}: {', '.join(figures)}")


def parse_options() -> argparse.Namespace:
    """Returns the options of the command line."""
    parser = argparse.ArgumentParser(usage=__doc__.removeprefix("Usage: "))
    parser.add_argument("--work", default="one,three,change,local")
    parser.add_argument("--sides", default="imagesmith,baseline")
    parser.add_argument("--stack", default="torch=2.11.0", help="FRAMEWORK[=VERSION]")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--flags", default="", help="more flags for `imagesmith build`")
    parser.add_argument("--base", type=Path, help="a saved image, in place of bare Debian")
    parser.add_argument(
        "--wheelhouse", type=Path, help="in place of the index; needs a Python 3.12"
    )
    parser.add_argument("--containerd", type=Path, help="a folder with containerd 2.2+ and ctr")
    parser.add_argument("--no-docker-node", action="store_true", help="leave out its pull")
    parser.add_argument("--port", type=int, default=5117, help="of the registry")
    parser.add_argument("--keep", type=Path, help="keep the base and the lock here, for next time")
    return parser.parse_args()


def serve_wheels(wheelhouse: Path, folder: Path, cleanup: ExitStack) -> str:
    """Serves a wheelhouse on loopback until `cleanup` ends, and returns its URL."""
    port = free_port()
    command = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", str(wheelhouse)]
    log = folder / "wheels.log"
    cleanup.enter_context(serving([*command, str(port)], log, lambda: is_listening(port)))
    return f"http://127.0.0.1:{port}/"


def main() -> None:
    options = parse_options()
    with ExitStack() as cleanup:
        folder = options.keep or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder = folder.absolute()
        folder.mkdir(exist_ok=True)
        os.environ["IMAGESMITH_HOME"] = str(folder / "home")
        wheels_url = options.wheelhouse and serve_wheels(options.wheelhouse, folder, cleanup)
        bench = Bench(options, folder, wheels_url)
        use_docker_client(bench.docker_folder, folder / "docker-config")
        bench.prepare()
        for work in options.work.split(","):
            for _ in range(1 if work == "change" else options.runs):
                for side in options.sides.split(","):
                    getattr(bench, work)(side)
        bench.print_medians()


def use_docker_client(docker_folder: Path, config: Path) -> None:
    """Makes the client and the buildx in `docker_folder` the ones that commands find."""
    config.mkdir(exist_ok=True)
    (config / "config.json").write_text(json.dumps({"cliPluginsExtraDirs": [str(docker_folder)]}))
    os.environ["DOCKER_CONFIG"] = str(config)
    os.environ["PATH"] = f"{docker_folder}:{os.environ['PATH']}:/usr/sbin"


if __name__ == "__main__":
    main()
