"""Which driver and which GPU a container gets, on a driver that is a stand-in."""

import json
import os
import subprocess
from dataclasses import replace

import pytest

from imagesmith import api
from imagesmith.gpu.discovery import Host, MigInstance
from imagesmith.runners.job import node_script
from tests.engines import PYTHON_BASE
from tests.runners.nodes import Node
from tests.runners.tickets import TICKET
from tests.watcher.stand_ins import GPU, files_of_a_bare_image, with_gpu_code

pytestmark = pytest.mark.engine

INSTANCE = replace(
    GPU,
    uuid="MIG-cdcdcdcd-cdcd-cdcd-cdcd-cdcdcdcdcdcd",
    mig=True,
    instance=MigInstance(0, 1, 0, GPU.uuid),
)
REQUIRES = 'ENV NVIDIA_REQUIRE_CUDA="cuda>=13.1 brand=tesla,driver>=580,driver<581"'


@pytest.fixture
def engine(docker):
    return docker


@pytest.fixture
def certify(engine, stand_ins, stand_in_watcher, monkeypatch):
    monkeypatch.setattr("imagesmith.gpu.passthrough._load_uvm", lambda: None)

    def run(image, gpu=GPU):
        monkeypatch.setattr(
            "imagesmith.workflows.certify.find_gpus", lambda: Host((gpu,), stand_ins)
        )
        (result,) = api.certify(image, workload="/app/program add", engine="docker").results
        return result

    return run


@pytest.fixture
def with_python(derive, stand_ins):
    def build(*lines):
        files = {name[4:]: data for name, data in files_of_a_bare_image(stand_ins).items()}
        files = {name: files[name] for name in ("program", "libcufft.so.12")}
        copy = ["COPY program libcufft.so.12 /app/", "RUN chmod +x /app/program"]
        return derive(PYTHON_BASE, *copy, *lines, files=files)

    return build


def codes(result):
    return [finding.code for finding in result.findings]


def test_a_mig_instance_is_told_from_its_gpu(certify, bare, with_python):
    for image in (bare("ENV IS_MIG=1"), with_python("ENV IS_MIG=1")):
        result = certify(image, INSTANCE)
        assert (result.verdict, result.gpu.uuid) == ("certified", INSTANCE.uuid), result.findings
    of_the_gpu = certify(image, GPU)
    assert (of_the_gpu.verdict, codes(of_the_gpu)) == ("error", ["gpu-not-visible"])


def test_a_way_that_failed_is_named(certify, bare, engine, monkeypatch):
    monkeypatch.setattr(type(engine), "gpu_modes", lambda self: ["gpus"])
    result = certify(bare())
    assert (result.verdict, codes(result)) == ("certified", ["gpu-access-refused"])
    assert "`--gpus`" in result.findings[0].message and "direct" in result.findings[0].message


@pytest.fixture
def with_own_libcuda(derive, stand_ins, tmp_path):
    """Builds an image that has a libcuda for forward compatibility, with more lines."""
    files = {name: (stand_ins / name).read_bytes() for name in ("program", "libcufft.so.12")}
    files |= {"libcuda": (stand_ins / "libcuda.so.1").read_bytes()}
    files["libops.so"] = with_gpu_code(tmp_path, "90")
    lines = [
        "COPY program libcufft.so.12 libops.so /app/",
        "COPY libcuda /usr/local/cuda-13.1/compat/libcuda.so.590.44.01",
        "RUN chmod +x /app/program && ln -s cuda-13.1 /usr/local/cuda"
        " && ln -s libcuda.so.590.44.01 /usr/local/cuda/compat/libcuda.so.1",
    ]
    return lambda *more: derive(PYTHON_BASE, *lines, *more, files=files)


def test_direct_loads_the_driver_that_the_toolkit_would(certify, with_own_libcuda):
    image = with_own_libcuda(REQUIRES)
    result = certify(image)
    assert (result.verdict, result.own_driver) == ("certified", "590.44.01"), result.findings
    assert codes(result) == ["forward-compatibility"]
    assert json.loads(result.certificate.read_text())["compat_driver"]["branches"] == [580]

    newer = certify(image, replace(GPU, driver="595.45"))
    assert (newer.verdict, newer.own_driver, codes(newer)) == ("certified", None, [])
    unlisted = certify(with_own_libcuda())
    assert (unlisted.verdict, unlisted.own_driver) == ("certified", None)
    assert codes(unlisted) == ["libcuda-compat"]


def test_a_node_loads_that_driver_too(with_own_libcuda, stand_ins, stand_in_watcher, tmp_path):
    settings = {"arch": 90, "workload": "/app/program add", "engine": "docker"}
    (export,) = api.export(with_own_libcuda(REQUIRES), out=tmp_path / "out", **settings).exported
    node = Node(tmp_path / "node")
    node.add_gpu(GPU.driver)
    env = os.environ | node.env | {"RUNTIME": "docker", "LD_LIBRARY_PATH": str(stand_ins)}
    subprocess.run(["bash", export.script], env=env, check=True)
    (result,) = api.import_(tmp_path / "out", engine="docker").results
    assert (result.verdict, result.own_driver) == ("certified", "590.44.01"), result.findings
    assert codes(result) == ["forward-compatibility"]


SMI = """#!/bin/sh
case "$*" in
-L) cat <<END
GPU 0: NVIDIA H100 (UUID: GPU-aaaa)
  MIG 3g.40gb     Device  0: (UUID: MIG-bbbb)
  MIG 1g.10gb     Device  1: (UUID: MIG-cccc)
END
;;
*--id=MIG*) echo "No devices were found"; exit 6 ;;
*) echo "GPU-aaaa, [Insufficient Permissions], Default, 9.0" ;;
esac
"""


def run_on_a_node(folder, **variables):
    """Returns what the script says, for an environment that is not there."""
    (folder / "nvidia-smi").write_text(SMI)
    (folder / "nvidia-smi").chmod(0o755)
    ticket = TICKET.model_copy(update={"environment": "/none", "arch": 90})
    env = {"PATH": f"{folder}:{os.environ['PATH']}", **variables}
    script = node_script(ticket, {"start": b""}, "auto").encode()
    return subprocess.run(["bash"], input=script, env=env, capture_output=True).stdout.decode()


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({}, " gpu MIG-bbbb"),
        ({"CUDA_VISIBLE_DEVICES": "MIG-cccc"}, " gpu MIG-cccc"),
        ({"CUDA_VISIBLE_DEVICES": "MIG-dddd"}, "does not list MIG-dddd"),
    ],
)
def test_a_node_takes_the_instance_that_its_job_was_given(tmp_path, variables, words):
    assert words in run_on_a_node(tmp_path, **variables)
