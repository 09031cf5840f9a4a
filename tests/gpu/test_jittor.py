"""Jittor's compile cache. IMAGESMITH_TEST_JITTOR names an image that another host has built."""

import os

import pytest

from imagesmith.engine.interface import Sandbox
from imagesmith.gpu.discovery import find_gpus
from imagesmith.gpu.passthrough import DRIVER_FOLDER, passthroughs
from tests.cli_runner import imagesmith
from tests.gpu.conftest import own_codes

pytestmark = pytest.mark.gpu

FIRST_UNIQUE = """
import pathlib, time
def compiled():
    return {path: path.stat().st_mtime_ns for path in pathlib.Path("/opt/jittor").rglob("*.so")}
before, began = compiled(), time.monotonic()
import jittor as jt, numpy
jt.flags.use_cuda = 1
found = jt.unique(jt.array(numpy.random.randint(0, 5, (2, 3, 256, 256)).astype("int32"))).numpy()
print(f"first unique in {time.monotonic() - began:.1f} s")
print(found.tolist(), "compiled:", [p.name for p, t in compiled().items() if before.get(p) != t])
"""


@pytest.fixture(scope="module")
def warmed(request, keep):
    if image := os.environ.get("IMAGESMITH_TEST_JITTOR"):
        return keep("jittor", imagesmith("certify", image, "--warm", "--json").result)
    return request.getfixturevalue("built_from")("jittor", "jittor")


def test_the_warmed_image_is_the_certified_one(warmed, gpu_engine):
    assert (warmed["verdict"], own_codes(warmed)) == ("certified", ["runtime-ptx"])
    assert gpu_engine.image(warmed["image_id"]).labels["imagesmith.warmed"]


@pytest.mark.parametrize("user", ["0", "4321"])
def test_a_fresh_container_compiles_nothing_for_its_first_unique(warmed, gpu_engine, derive, user):
    host = find_gpus()
    gpu = next(passthroughs(host.gpus[0], [*gpu_engine.gpu_modes(), "direct"], host.driver_folder))
    image = derive(f"USER {user}", f"ENV LD_LIBRARY_PATH={DRIVER_FOLDER}", image=warmed["image"])
    sandbox = Sandbox(gpu_engine.image(image).id, ["python", "-c", FIRST_UNIQUE], gpu=gpu)
    with gpu_engine.run(sandbox) as (output, _):
        printed = b"".join(out + err for out, err in output).decode()
    print(printed)
    assert "[0, 1, 2, 3, 4] compiled: []" in printed


def test_a_broken_compiler_does_not_hide_behind_the_cache(warmed, derive, keep):
    image = derive("RUN rm /opt/nvcc/bin/ptxas", image=warmed["image"])
    result = keep("jittor-no-ptxas", imagesmith("certify", image, "--json").result)
    failed = [check["name"] for check in result["checks"] if check["status"] == "failed"]
    assert (result["verdict"], failed) == ("failed", ["jittor.new_kernel"])
