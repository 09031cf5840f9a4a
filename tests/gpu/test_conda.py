"""A conda environment with LightGBM's CUDA build, which no wheel has.

Offline, the wheelhouse must hold what `imagesmith wheelhouse --project conda_project` fetches.
"""

import shutil
from pathlib import Path

import pytest

from tests.cli_runner import codes, imagesmith

pytestmark = pytest.mark.gpu


def test_a_conda_only_cuda_package_is_certified(arch, source_flags, gpu_engine, keep, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("conda_project"), tmp_path / "boosting")
    matrix = folder / "imagesmith.yaml"
    # The entrypoint is the application, so the checks must activate the environment without it.
    matrix.write_text("project: .\nentrypoint: python train.py\ncmd: cuda\nworkloads: [[cuda]]\n")
    ran = imagesmith("build", "--matrix", matrix, "--arch", arch, "--json", *source_flags)
    print(ran.err, ran.out)
    result = keep("conda", ran.result)
    assert result["verdict"] == "certified"

    on_cpu = imagesmith("certify", result["image"], "--json", "--", "python", "train.py", "cpu")
    print(on_cpu.err, on_cpu.out)
    assert on_cpu.result["verdict"] == "failed" and "cpu-fallback" in codes(on_cpu.result)
