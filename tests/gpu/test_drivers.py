"""An image's own libcuda, over this host's older driver."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from imagesmith.gpu.discovery import find_gpus
from imagesmith.model.versions import major
from tests.cli_runner import codes, imagesmith

pytestmark = pytest.mark.gpu


WORKLOAD = ["python", "-c", "import torch; assert torch.ones(9).cuda().sum() == 9"]


@pytest.fixture
def with_own_libcuda(derive):
    """An image that has a newer libcuda than this host, and the version of that library."""
    if not (compat := os.environ.get("IMAGESMITH_TEST_COMPAT")):
        pytest.skip("IMAGESMITH_TEST_COMPAT names no folder")
    version = next(Path(compat).glob("libcuda.so.*.*")).name.removeprefix("libcuda.so.")
    branch = major(find_gpus().gpus[0].driver)
    image = derive(
        "COPY faults/compat /usr/local/cuda/compat",
        f'ENV NVIDIA_REQUIRE_CUDA="cuda>=13.0 brand=tesla,driver>={branch},driver<{branch + 1}"',
        prepare=lambda folder: shutil.copytree(compat, folder / "compat", symlinks=True),
    )
    return image, version


def test_forward_compatibility(with_own_libcuda, keep):
    image, version = with_own_libcuda
    result = keep("compat", imagesmith("certify", image, "--json", "--", *WORKLOAD).result)
    assert (result["verdict"], result["own_driver"]) == ("certified", version)
    assert "forward-compatibility" in codes(result)


def test_forward_compatibility_on_a_node(with_own_libcuda, tmp_path):
    image, version = with_own_libcuda
    ran = imagesmith("export", image, "--out", tmp_path / "usb", "--json", "--", *WORKLOAD)
    script = Path(ran.json["exported"][0]["script"])
    subprocess.run(["bash", script], env=os.environ | {"GPU_ACCESS": "direct"}, check=True)
    script.with_name("image.tar").unlink()
    result = imagesmith("import", tmp_path / "usb", "--json").result
    assert (result["verdict"], result["own_driver"]) == ("certified", version), result
    assert "forward-compatibility" in codes(result)
