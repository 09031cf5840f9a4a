"""Warm images in real containers, on a driver that is a stand-in."""

import json
import re
import shlex
import subprocess

import pytest

from imagesmith import api
from imagesmith.certify.judge import judge
from imagesmith.runners.container import ContainerRunner
from tests.certify.records import captured
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE
from tests.watcher.test_images import certify, codes  # noqa: F401

# Its caches are valid as real ones are: at one absolute path, and with the files' own times.
APPLICATION = """
import os, subprocess, sys, time
import uncompiled
from pathlib import Path

def use(folder, name):
    path = Path(folder, name)
    if path.exists() and path.read_text() == f"{path} {int(path.stat().st_mtime) // 3600}":
        return
    print("compiled", path.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{path} {int(time.time()) // 3600}")

triton = os.environ.get("TRITON_CACHE_DIR") or os.path.expanduser("~/.triton/cache")
for name in sys.argv[2:]:
    use(triton, f"key/{name}.cubin")
for name in ["op", *os.environ.get("MORE_OPS", "").split()]:
    library = Path(os.environ["JITTOR_HOME"], f"{name}.so")
    if not library.exists():
        print("compiled", library.name)
        library.write_text("op")
if "CUDA_CACHE_PATH" in os.environ:
    Path(os.environ["CUDA_CACHE_PATH"], "from-the-jit").touch()
if sys.argv[1]:
    subprocess.run(["/app/program", *sys.argv[1].split()], check=True)
"""
LINES = (
    "COPY app.py program libcufft.so.12 /app/",
    "RUN chmod +x /app/program && mkdir /opt/filled && touch /opt/filled/core.so",
    "ENV JITTOR_HOME=/opt/filled PYTHONDONTWRITEBYTECODE=1",
    "RUN site=$(python3 -c 'import sysconfig; print(sysconfig.get_path(\"purelib\"))')"
    " && mkdir -p $site/uncompiled && touch $site/uncompiled/__init__.py",
)
WORKLOAD = ["python3", "/app/app.py", "add", "kernel"]


@pytest.fixture
def cold(derive, stand_ins):
    files = {name: (stand_ins / name).read_bytes() for name in ("program", "libcufft.so.12")}
    return derive(PYTHON_BASE, *LINES, files=files | {"app.py": APPLICATION}, tag="warm-test:app")


def compiled_by(engine, image, *flags, kernels=("kernel",)):
    command = [engine.program(), "run", "--rm", "--network=none", *flags, image]
    printed = subprocess.check_output([*command, *WORKLOAD[:2], "", *kernels], text=True)
    return printed.replace("compiled", "").split()


@pytest.mark.engine
@PODMAN_IS_SLOW
def test_a_warm_image_compiles_nothing_however_it_is_run(certify, engine, cold, stand_ins):  # noqa: F811
    cold_id = engine.image(cold).id
    assert certify(cold, WORKLOAD).covers.compiles == ("Triton", "Jittor")

    result = certify(cold, WORKLOAD, warm=True)
    warm = engine.image(cold)
    assert (result.verdict, result.image_id, result.covers.compiles) == ("certified", warm.id, ())
    assert warm.id != cold_id and warm.labels["imagesmith.warm-for"] == "Stand-in"

    restricted = ["--user=4321", "--read-only", "--tmpfs=/tmp:exec,mode=1777"]
    assert compiled_by(engine, cold, *restricted) == []
    assert compiled_by(engine, cold, *restricted, kernels=["kernel", "new"]) == ["new.cubin"]
    assert compiled_by(engine, cold, *restricted, "--env=MORE_OPS=new") == ["new.so"]
    assert compiled_by(engine, cold, "--env=TRITON_CACHE_DIR=/mine") == ["kernel.cubin"]
    assert compiled_by(engine, cold, "--tmpfs=/tmp:noexec") == ["kernel.cubin"]

    def shell(line, *flags):
        command = [
            engine.program(),
            "run",
            "--rm",
            "--network=none",
            *flags,
            cold,
            "sh",
            "-c",
            line,
        ]
        return subprocess.check_output(command, text=True).strip()

    assert shell("tar -tf /opt/warm/caches.tar") == "Triton/key/kernel.cubin"
    imports = shell("python3 -v -c 'import uncompiled' 2>&1", *restricted)
    assert re.search(r"uncompiled/__pycache__/\S+ matches", imports)
    show = "import os; print(*os.listdir(os.environ['TRITON_CACHE_DIR'] + '/key'))"
    second_user = (
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {show!r}], user=9)"
    )
    assert shell(shlex.join(["python3", "-c", second_user])) == "kernel.cubin"
    driver = [f"--volume={stand_ins}:/elsewhere:ro", "--env=LD_LIBRARY_PATH=/elsewhere"]
    linked = shell(
        """python3 -c 'import os; os.system("echo $TRITON_LIBCUDA_PATH/*.1")'""", *driver
    )
    assert linked == warm.labels["imagesmith.warm-folder"] + "/driver/libcuda.so.1"


@pytest.mark.engine
@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_build_warms_once_and_keeps_out_what_comes_from_outside(
    certify,  # noqa: F811
    engine,
    cold,
    matrix,
    tmp_path,
    monkeypatch,
):
    runs = []
    exercise = ContainerRunner.exercise
    monkeypatch.setattr(ContainerRunner, "exercise", lambda *all: runs.append(1) or exercise(*all))
    (tmp_path / "Dockerfile").write_text(f"FROM {cold}\n")
    private = ["sh", "-c", "python3 /app/app.py add $TOKEN"]
    workloads = [{"command": WORKLOAD}, {"command": private, "env": {"TOKEN": "hunter2"}}]
    path = matrix(json.dumps({"dockerfile": "Dockerfile", "warm": True, "workloads": workloads}))

    (built,) = api.build(path, arch=90, gpu_access="direct").results
    assert (built.verdict, codes(built)[-1]) == ("certified", "not-warmed")
    assert built.covers.compiles == ("Triton",)
    listing = [engine.program(), "run", "--rm", "--network=none", built.image, "tar", "-tf"]
    assert (
        subprocess.check_output([*listing, "/opt/warm/caches.tar"]) == b"Triton/key/kernel.cubin\n"
    )
    (again,) = api.build(path, arch=90, gpu_access="direct").results
    assert (again.image_id, len(runs)) == (built.image_id, 1)

    (untested,) = api.build(path, arch=90, no_certify=True).results
    assert untested.image_id != built.image_id and codes(untested) == ["not-warmed"]


@pytest.mark.engine
@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_workload_that_needs_the_jit_warms_nothing(certify, engine, cold):  # noqa: F811
    cold_id = engine.image(cold).id
    needs_jit = ["sh", "-c", 'python3 /app/app.py "add scale_ptx" a && test $CUDA_DISABLE_JIT = 0']
    result = certify(cold, needs_jit, warm=True)
    assert (result.verdict, result.image_id) == ("jit-only", cold_id)


@pytest.mark.parametrize(("name", "is_slow"), [("cold-step", True), ("warm-step", False)])
def test_long_compiling_is_a_slow_path(name, is_slow):
    certificate = captured(name)
    judgement = judge(certificate.record, certificate.scan, certificate.question())
    remedies = [finding.remedy for finding in judgement.findings if finding.subject == "compiling"]
    assert judgement.verdict == "certified"
    assert ["`warm: true`" in remedy for remedy in remedies] == [True] * is_slow
