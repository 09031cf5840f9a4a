"""The example of a Dockerfile: certified, and at work on the GPU without root."""

import json
import shutil
from pathlib import Path

import pytest

from tests.cli_runner import imagesmith

pytestmark = pytest.mark.gpu

EXAMPLES = Path(__file__).parents[2] / "examples"


def workload_of(name, keep, tmp_path, *flags):
    """Each example's workload is its entrypoint."""
    folder = shutil.copytree(EXAMPLES / name, tmp_path / name)
    result = keep(name, imagesmith("build", "--json", *flags, cwd=folder).result)
    assert result["verdict"] == "certified"
    return json.loads(Path(result["certificate"]).read_text())["record"]["workloads"][0]


def test_the_dockerfile(arch, gpu_engine, keep, tmp_path):
    ran = workload_of("dockerfile", keep, tmp_path, "--arch", arch, "--cuda", "13.0")
    assert "78498 primes, on <CUDA Device 0>, as app" in ran["output"]
