"""Warm images of real programs: a new container compiles nothing, however it is run."""

import shutil
import statistics
import subprocess
import time
from pathlib import Path

import pytest

from imagesmith.gpu.discovery import find_gpus
from imagesmith.gpu.passthrough import DRIVER_FOLDER, passthroughs
from tests.cli_runner import imagesmith

pytestmark = pytest.mark.gpu

STEP = ["python", "/app/compiled_step.py", "12"]
CUPY = "import cupy; a = cupy.arange(9.); assert (a * a + cupy.sort(a).cumsum()).sum() == 324"
JAX = "import jax; assert jax.jit(lambda a: (a @ a).sum())(jax.numpy.ones((64, 64))) == 64 ** 3"
RESTRICTED = ["--user=4321", "--read-only"]
COUNT_NEW = "find /tmp /root -type f -newer /tmp/began 2>&- | grep -E '[.](cubin|so)$' | wc -l"


def copy_step(folder):
    shutil.copy(Path(__file__).with_name("programs") / "compiled_step.py", folder)


def certify(image, command, *flags):
    ran = imagesmith("certify", image, "--json", "--timeout=400", *flags, "--", *command)
    print(ran.err[-600:], ran.result["verdict"], ran.result["covers"], *ran.result["findings"])
    return ran.result


def plain_run(engine, image, command, *flags):
    """Runs with the driver in a new place. Returns the seconds, and how many files it compiled."""
    host = find_gpus()
    gpu = next(passthroughs(host.gpus[0], ["direct"], host.driver_folder))
    words = [engine.program(), "run", "--rm", "--network=none", "--tmpfs=/tmp:exec,mode=1777"]
    words += [f"--device={device}" for device in gpu.devices]
    words += [f"-v{file}:/other/{Path(place).name}:ro" for place, file in gpu.mounts.items()]
    words += [f"-v{gpu.mounts[f'{DRIVER_FOLDER}/libcuda.so.1']}:/other/libcuda.so:ro"]
    words += ["-eLD_LIBRARY_PATH=/other", "-eTRITON_LIBCUDA_PATH=/other", *flags, image]
    began = time.monotonic()
    script = f'touch /tmp/began && "$@" && {COUNT_NEW}'
    printed = subprocess.check_output([*words, "sh", "-c", script, "sh", *command])
    return time.monotonic() - began, int(printed.split()[-1])


def test_a_compiled_training_step(derive, gpu_engine, keep):
    image = derive("COPY faults/compiled_step.py /app/", prepare=copy_step)
    cold_id = gpu_engine.image(image).id
    warm = keep("warm-step", certify(image, STEP, "--warm"))
    assert (warm["verdict"], warm["covers"]["compiles"]) == ("certified", [])

    runs = [plain_run(gpu_engine, image, STEP, *flags) for flags in ([], RESTRICTED, [])]
    cold_seconds, cold_files = plain_run(gpu_engine, cold_id, STEP)
    warm_seconds = statistics.median(seconds for seconds, _ in runs)
    print(f"cold {cold_seconds:.1f} s, {cold_files} files; warm {warm_seconds:.1f} s, {runs}")
    assert cold_files > 0 and [files for _, files in runs] == [0, 0, 0]


def test_a_cold_image_is_told_to_warm_and_a_miss_does_not_crash(derive, gpu_engine, keep):
    image = derive("COPY faults/compiled_step.py /app/", prepare=copy_step)
    cold = keep("cold-step", certify(image, STEP))
    assert cold["verdict"] == "certified" and "Inductor" in cold["covers"]["compiles"]
    assert "compiling" in [finding["subject"] for finding in cold["findings"]]
    small = ["python", "-c", "import torch; torch.compile(torch.sin)(torch.ones(9).cuda()).cpu()"]
    assert certify(image, small, "--warm")["covers"]["compiles"] == []
    assert plain_run(gpu_engine, image, [*STEP[:2], "1"], *RESTRICTED)[1] > 0


@pytest.mark.parametrize(("framework", "code"), [("cupy", CUPY), ("jax", JAX)], ids=["cupy", "jax"])
def test_other_caches(derive, built, built_from, gpu_engine, framework, code):
    parent = built["cupy"] if framework == "cupy" else built_from(framework, framework)
    image = derive("ENV OWN=1", image=parent["image"], suffix=framework)
    assert certify(image, ["python", "-c", code], "--warm")["verdict"] == "certified"
    assert gpu_engine.image(image).labels["imagesmith.warm-for"] == find_gpus().gpus[0].name
    result = certify(image, ["python", "-c", code], *RESTRICTED)
    assert (result["verdict"], result["covers"]["compiles"]) == ("certified", [])
