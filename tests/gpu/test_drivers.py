"""An image's own libcuda, over this host's older driver."""

import os
import shutil
from pathlib import Path

import pytest

from imagesmith.gpu.discovery import find_gpus
from imagesmith.model.versions import major
from tests.cli_runner import codes, imagesmith

pytestmark = pytest.mark.gpu


def test_forward_compatibility(derive, keep):
    if not (compat := os.environ.get("IMAGESMITH_TEST_COMPAT")):
        pytest.skip("IMAGESMITH_TEST_COMPAT names no folder")
    version = next(Path(compat).glob("libcuda.so.*.*")).name.removeprefix("libcuda.so.")
    branch = major(find_gpus().gpus[0].driver)
    image = derive(
        "COPY faults/compat /usr/local/cuda/compat",
        f'ENV NVIDIA_REQUIRE_CUDA="cuda>=13.0 brand=tesla,driver>={branch},driver<{branch + 1}"',
        prepare=lambda folder: shutil.copytree(compat, folder / "compat", symlinks=True),
    )
    workload = ["python", "-c", "import torch; assert torch.ones(9).cuda().sum() == 9"]
    result = keep("compat", imagesmith("certify", image, "--json", "--", *workload).result)
    assert (result["verdict"], result["own_driver"]) == ("certified", version)
    assert "forward-compatibility" in codes(result)
