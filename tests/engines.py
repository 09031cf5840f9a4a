"""Real engines: a private Docker daemon, and the embedded Podman. Their images go with them."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock

from imagesmith._util import paths, scratch
from imagesmith._util.network import Network
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.connect import connect
from imagesmith.engine.embedded import launcher
from imagesmith.engine.interface import EngineError, Sandbox
from imagesmith.model.progress import Progress
from imagesmith.resolve.system.base_image import default_base
from tests.scan.made import library
from tests.wheels import TORCH

PYTHON_BASE = "imagesmith-test:python"
# The base is saved, pushed and scanned dozens of times, so it only seems to have a compiler.
COMPILER = "/usr/local/bin/g++"
KERNELS = library("75 80 90")
DIST = "/usr/lib/python3/dist-packages"
STORE = os.environ.get("IMAGESMITH_TEST_STORE", "classic")  # or containerd
# For a test of `engine` whose second run is too dear for CI.
PODMAN_IS_SLOW = pytest.mark.parametrize(
    "engine", ["docker", pytest.param("embedded", marks=pytest.mark.slow)], indirect=True
)


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def embedded(home, tmp_path_factory):
    try:
        engine = connect("embedded", Network.from_host(), Progress())
    except EngineError as error:
        unavailable(str(error))
    archive = base_archive(tmp_path_factory)
    with FileLock(archive.with_suffix(".lock")):
        if archive.exists():
            subprocess.run([launcher(), "load", "--quiet", "--input", archive], check=True)
        else:
            save = [launcher(), "save", "--multi-image-archive", "--output", archive]
            subprocess.run([*save, *_make_bases(engine)], check=True)
    yield engine
    subprocess.run([launcher(), "rmi", "--all", "--force"], capture_output=True)
    subprocess.run(["umount", launcher().parent / "images/overlay"], capture_output=True)
    shutil.rmtree(launcher().parent, ignore_errors=True)


def base_archive(tmp_path_factory):
    """The first process that needs the bases makes them, and leaves them here for the others."""
    folder = tmp_path_factory.getbasetemp()
    return (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "bases.tar"


def _make_bases(engine):
    base = default_base(engine, Network.from_host(), Progress()).name
    with scratch.scratch_dir() as work_dir:
        folder = shutil.copytree(paths.bundled("dockerfiles"), Path(work_dir, "context"))
        (folder / "network").write_text(Network.from_host().as_shell())
        (folder / "Dockerfile").write_text(
            f"FROM {base}\n"
            "RUN --mount=type=secret,id=network --mount=type=bind,source=scripts,target=/s"
            " sh /s/install-debs python3-dev python3-pip curl bzip2 ca-certificates"
            " libibverbs1 ibverbs-providers"
            f" && rm /usr/lib/python3*/config-*/libpython*.a && ln -s /bin/false {COMPILER}\n"
        )
        job = BuildJob(folder, PYTHON_BASE, {"network": folder / "network"}, offline=False)
        engine.build(job, print)
    return base, PYTHON_BASE


class Daemon:
    """A private Docker daemon, which can be killed and started again."""

    def __init__(self, folder, newer=None):
        """With `newer`, the folder of a recent Docker, it uses the containerd image store."""
        self.folder, self.address = folder, f"unix://{folder}/docker.sock"
        self._newer, self._containerd = newer, None

    def start(self):
        folder, settings = self.folder, {}
        path = ":".join(map(str, filter(None, [self._newer, os.environ["PATH"], "/usr/sbin"])))
        if not shutil.which("dockerd", path=path) or os.geteuid() != 0:
            unavailable("a private Docker daemon needs dockerd, and root")
        # After a kill, this may name a process that nobody has reaped.
        Path(folder, "run/containerd/containerd.pid").unlink(missing_ok=True)
        flags = f"--data-root {folder}/data --exec-root {folder}/run --pidfile {folder}/pid"
        flags += f" --config-file {folder}/daemon.json --host {self.address}"
        flags += " --bridge=none --iptables=false --ip-forward=false --ip-masq=false"
        with Path(folder, "log").open("w") as log:
            run = partial(subprocess.Popen, stdout=log, stderr=log, env=os.environ | {"PATH": path})
            if self._newer:
                settings = {
                    "features": {"containerd-snapshotter": True},
                    "containerd": f"{folder}/c.sock",
                    "cdi-spec-dirs": [f"{folder}/cdi"],
                    "userland-proxy": False,
                }
                own = f"--root {folder}/content --state {folder}/state --address {folder}/c.sock"
                self._containerd = self._containerd or run(["containerd", *own.split()])
            Path(folder, "daemon.json").write_text(json.dumps(settings))
            self.process = run(["dockerd", *flags.split()])
        while subprocess.run(["docker", "-H", self.address, "ps"], capture_output=True).returncode:
            assert self.process.poll() is None, Path(folder, "log").read_text()
            time.sleep(0.2)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        for process in filter(None, [self.process, self._containerd]):
            process.terminate()
            process.wait()


def newer_docker():
    """Fetches it once for all processes."""
    folder = Path(tempfile.gettempdir(), "imagesmith-test-docker")
    with FileLock(folder.with_suffix(".lock")):
        if subprocess.run([Path(__file__).parents[1] / "scripts/fetch-docker", folder]).returncode:
            unavailable("a Docker with the containerd store could not be fetched")
    return folder / "bin"


@contextmanager
def private_daemon(store=STORE):
    """Gives the address of a new Docker daemon."""
    newer = newer_docker() if store == "containerd" else None
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, newer) as daemon:
        yield daemon.address


def docker_with_base(embedded):
    """That of DOCKER_HOST."""
    engine, image = connect("docker", Network.from_host(), Progress()), embedded.image(PYTHON_BASE)
    printed = str(list(engine._api.load_image(embedded.save(image.id))))
    engine.tag(re.findall(r"Loaded image ID: (sha256:\w+)", printed)[0], PYTHON_BASE)
    return engine


@pytest.fixture(scope="session")
def docker(embedded):
    with private_daemon() as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", address)
        yield docker_with_base(embedded)


@pytest.fixture(params=["docker", "embedded"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def derive(engine, tmp_path):
    def make(base, *lines, tag="imagesmith-test:derived", files=None):
        folder = tmp_path / "derived"
        folder.mkdir(exist_ok=True)
        for name, text in {
            "Dockerfile": "\n".join([f"FROM {base}", *lines]),
            **(files or {}),
        }.items():
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        engine.build(BuildJob(folder, tag, {}, offline=True), print)
        return tag

    return make


@pytest.fixture
def with_torch(derive):
    def make(*lines, where=DIST, code="", cuda="13.0", kernels=KERNELS):
        source = (
            TORCH.format(version="2.11.0", cuda=cuda).replace('cuda="None"', "cuda=None") + code
        )
        return derive(
            PYTHON_BASE,
            f"COPY torch.py {where}/torch/__init__.py",
            f"RUN mkdir {where}/torch/nn && touch {where}/torch/nn/functional.py",
            f"COPY kernels {where}/torch/lib/libtorch_cuda.so",
            *lines,
            files={"torch.py": source, "kernels": kernels},
        )

    return make


def run_in(engine, image, *command):
    with engine.run(Sandbox(engine.image(image).id, command)) as (output, _):
        return b"".join(out + err for out, err in output).decode()
