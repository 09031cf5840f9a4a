import subprocess
from pathlib import Path

import pytest

from imagesmith.builder import disk
from imagesmith.builder.context import Context
from imagesmith.builder.dockerfile import stage_text
from imagesmith.builder.steps import SetEnv, Stage
from imagesmith.model.errors import HostError
from imagesmith.plan.base_image import assume_base
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import read_lock
from tests.cli_runner import imagesmith
from tests.engines import unavailable

STORED = Path(__file__).parents[1] / "stored"
CELL = "torch2.16.0-cuda13.2-cudnn9-py3.12-sm80"


def render(out, *flags):
    chosen = ["--arch", 80, "--framework", "torch==2.16.0", "--lock", STORED / "format-1.lock"]
    return imagesmith("render", *chosen, "--locked", "--out", out, *flags)


def test_exact_text(tmp_path):
    assert render(tmp_path).code == 0
    expected = Path(__file__).with_name("expected.Dockerfile")
    assert (tmp_path / CELL / "Dockerfile").read_text() == expected.read_text()


def test_nvidia_base_by_name_alone(tmp_path):
    ran = render(tmp_path, "--base", "nvidia/cuda:13.2.1-cudnn-runtime-ubuntu24.04")
    wheels = (tmp_path / CELL / "locks/cuda.txt").read_text()
    assert "assumed from its name" in ran.err
    assert "nvidia-cublas" not in wheels and "nvidia-cufft" not in wheels
    assert "nvidia-cudnn" in wheels and "nvidia-cuda-cupti" in wheels


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / CELL).mkdir()
    (tmp_path / CELL / "Dockerfile").write_text("FROM mine")
    assert render(tmp_path).code == 2
    assert (tmp_path / CELL / "Dockerfile").read_text() == "FROM mine"


def test_disk_check_counts_shared_layers_once(tmp_path):
    (stack,) = read_lock(STORED / "format-1.lock").stacks.values()
    pins = Pins(stack, "3.12.1", {}, None)
    assert 8e9 < disk.space_needed([pins]) == disk.space_needed([pins, pins]) < 16e9
    with pytest.raises(HostError, match="need about"):
        disk.check_space(tmp_path / "not yet made", 10**18)


def test_a_render_that_ran_out_of_disk_is_replaced(tmp_path):
    context, small = (
        Context({"Dockerfile": b"FROM x", "locks/big": bytes(1 << 20)}),
        tmp_path / "small",
    )
    small.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8k", "tmpfs", small]).returncode:
        unavailable("needs to mount a small disk")
    try:
        for filler in (8192, 4096, 0):  # the list, the Dockerfile and the lock each meet the end
            (small / "filler").write_bytes(bytes(filler))
            with pytest.raises(OSError, match="No space"):
                context.render(small / "out")
        subprocess.run(["mount", "-o", "remount,size=2m", small], check=True)
        context.render(small / "out")
        assert (small / "out/locks/big").stat().st_size == 1 << 20
    finally:
        subprocess.run(["umount", small], check=True)


@pytest.mark.parametrize(("version", "adds"), [("12.8.1", True), ("12.6.3", False)])
def test_a_base_that_dropped_the_drivers_folder_gets_it_back(version, adds):
    base = assume_base(f"nvidia/cuda:{version}-runtime-ubuntu24.04")
    assert base.lacks_mounted_driver == adds
    stage = Stage(None, "base", [SetEnv({}, [], ["/usr/local/nvidia/lib64"])])
    assert "LD_LIBRARY_PATH=$LD_LIBRARY_PATH:/usr/local/nvidia/lib64" in stage_text(
        stage, offline=True
    )
