"""The examples of a project and of a Dockerfile: certified, and at work on the GPU without root."""

import shutil
from pathlib import Path

import pytest

from imagesmith.engine.interface import Sandbox
from imagesmith.gpu.discovery import find_gpus
from imagesmith.gpu.passthrough import passthroughs
from tests.cli_runner import codes, imagesmith

pytestmark = pytest.mark.gpu

EXAMPLES = Path(__file__).parents[2] / "examples"
ASK = """
import subprocess, sys, urllib.request, time
server = subprocess.Popen(sys.argv[1:])
for _ in range(120):
    try:
        print(urllib.request.urlopen("http://127.0.0.1:8000", b"[[1,0],[0,1],[1,0.1]]").read())
        break
    except OSError:
        time.sleep(0.5)
server.kill()
"""


def certified(name, tmp_path, *flags):
    ran = imagesmith(
        "build", "--json", *flags, cwd=shutil.copytree(EXAMPLES / name, tmp_path / name)
    )
    assert ran.result["verdict"] == "certified", ran.out
    assert "entrypoint-skipped" not in codes(ran.result)
    return ran.result


def printed(engine, image, command, through_entrypoint):
    host = find_gpus()
    gpu = next(
        iter(passthroughs(host.gpus[0], [*engine.gpu_modes(), "direct"], host.driver_folder))
    )
    return "".join(engine.output_of(Sandbox(image.id, command, through_entrypoint, gpu=gpu)))


def test_the_service(arch, source_flags, gpu_engine, keep, tmp_path):
    result = keep("service", certified("service", tmp_path, "--arch", arch, *source_flags))
    image = gpu_engine.image(result["image"])
    answer = printed(gpu_engine, image, ["python", "-c", ASK, *image.entrypoint], False)
    print(answer)
    assert image.user == "1000" and '{"pair": [0, 2], "device": "cuda:0", "user": "app"}' in answer


def test_the_dockerfile(arch, gpu_engine, keep, tmp_path):
    result = keep("dockerfile", certified("dockerfile", tmp_path, "--arch", arch, "--cuda", "13.0"))
    answer = printed(gpu_engine, gpu_engine.image(result["image"]), [], True)
    print(answer)
    assert "78498 primes, on <CUDA Device 0>, as app" in answer
