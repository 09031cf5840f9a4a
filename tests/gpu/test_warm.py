"""Warm images of real programs: a new container compiles nothing, however it is run."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.first_result import PROGRAMS, RESTRICTED, plain_run, warm, write_matrix
from imagesmith.gpu.discovery import find_gpus
from tests.cli_runner import imagesmith

pytestmark = pytest.mark.gpu

STEP = ["python", "/app/compiled_step.py", "12"]
CUPY = "import cupy; a = cupy.arange(9.); assert (a * a + cupy.sort(a).cumsum()).sum() == 324"
JAX = "import jax; assert jax.jit(lambda a: (a @ a).sum())(jax.numpy.ones((64, 64))) == 64 ** 3"
# FlashInfer compiles with the nvcc that vLLM's wheels bring, and links to cudart and the driver.
TOOLKIT = "/opt/venv/lib/python3/site-packages/nvidia/cu13"
WITH_FLASHINFER = (
    f"RUN cd {TOOLKIT} && mkdir -p lib64/stubs && ln -s ../lib/libcudart.so.13 lib64/libcudart.so"
    " && gcc -shared -Wl,-soname,libcuda.so.1 -x c /dev/null -o lib64/stubs/libcuda.so",
    f"ENV CUDA_HOME={TOOLKIT} VLLM_USE_FLASHINFER_SAMPLER=1",
)


def copy_step(folder):
    shutil.copy(PROGRAMS / "compiled_step.py", folder)


def certify(image, command, *flags):
    ran = imagesmith("certify", image, "--json", "--timeout=400", *flags, "--", *command)
    print(ran.err[-600:], ran.result["verdict"], ran.result["covers"], *ran.result["findings"])
    return ran.result


def compiled_by(engine, image, command, *flags):
    run = plain_run(engine, image, command, *flags)
    print(flags, run.output)
    return run.compiled


@pytest.fixture
def build(arch, source_flags, gpu_engine, tmp_path):
    """Builds an image whose workload is one of the programs, and returns the result."""

    def build(program, packages, flag):
        matrix = write_matrix(tmp_path, program, packages)
        ran = imagesmith("build", "--matrix", matrix, "--arch", arch, "--json", flag, *source_flags)
        print(ran.err, ran.out)
        return ran.result

    return build


def test_a_compiled_training_step(derive, gpu_engine, keep):
    image = derive("COPY faults/compiled_step.py /app/", prepare=copy_step)
    cold_id = gpu_engine.image(image).id
    result = keep("warm-step", certify(image, STEP, "--warm"))
    assert (result["verdict"], result["covers"]["compiles"]) == ("certified", [])
    assert compiled_by(gpu_engine, image, STEP, *RESTRICTED) == []
    assert compiled_by(gpu_engine, cold_id, STEP)


def test_a_cold_image_is_told_to_warm_and_a_miss_does_not_crash(derive, gpu_engine, keep):
    image = derive("COPY faults/compiled_step.py /app/", prepare=copy_step)
    cold = keep("cold-step", certify(image, STEP))
    assert cold["verdict"] == "certified" and "Inductor" in cold["covers"]["compiles"]
    assert "compiling" in [finding["subject"] for finding in cold["findings"]]
    small = ["python", "-c", "import torch; torch.compile(torch.sin)(torch.ones(9).cuda()).cpu()"]
    assert certify(image, small, "--warm")["covers"]["compiles"] == []
    assert compiled_by(gpu_engine, image, [*STEP[:2], "1"], *RESTRICTED)


@pytest.mark.parametrize(("framework", "code"), [("cupy", CUPY), ("jax", JAX)], ids=["cupy", "jax"])
def test_other_caches(derive, built, built_from, gpu_engine, framework, code):
    parent = built["cupy"] if framework == "cupy" else built_from(framework, framework)
    image = derive("ENV OWN=1", image=parent["image"], suffix=framework)
    assert certify(image, ["python", "-c", code], "--warm")["verdict"] == "certified"
    assert gpu_engine.image(image).labels["imagesmith.warm-for"] == find_gpus().gpus[0].name
    result = certify(image, ["python", "-c", code], *RESTRICTED)
    assert (result["verdict"], result["covers"]["compiles"]) == ("certified", [])


def test_numba(build, gpu_engine, keep):
    result = keep(
        "warm-numba", build("numba_kernel.py", ["numba-cuda[cu13]", "numpy<2.4"], "--warm")
    )
    command = ["python", "/app/numba_kernel.py"]
    assert compiled_by(gpu_engine, result["image"], command, *RESTRICTED) == []
    assert compiled_by(gpu_engine, result["image"], command, "--env=NUMBA_CACHE_DIR=/tmp/empty")
    assert (result["verdict"], result["covers"]["compiles"]) == ("certified", [])


def test_vllm_with_flashinfer(build, derive, gpu_engine, keep):
    built = build("vllm_token.py", ["vllm"], "--no-certify")
    image = derive(*WITH_FLASHINFER, image=built["image"])
    warm(gpu_engine, image, image, wheelhouse=None)
    with ThreadPoolExecutor(1) as pool:  # each of the two takes a minute or more
        command = ["python", "/app/vllm_token.py"]
        compiled = pool.submit(compiled_by, gpu_engine, image, command, *RESTRICTED)
        ran = imagesmith("certify", image, "--json", "--timeout=400")
        print(ran.err, ran.out)
    result = keep("warm-vllm", ran.result)
    listing = plain_run(gpu_engine, image, ["tar", "-tf", "/opt/warm/caches.tar"]).output
    assert "/sampling.so\n" in listing and "/rank_0_0/model\n" in listing
    assert compiled.result() == []
    assert (result["verdict"], result["covers"]["compiles"]) == ("certified", [])
