"""Runs build-torch on a made-up repository, whose setup.py only records what it was given."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.frameworks.jetson.made import EDIT_TORCH, KERNEL_UTILS, ROOT, THREADS, write_tree

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

SETUP = f"""
import json, os, sys, zipfile
folder, env = sys.argv[-1], os.environ
os.makedirs(folder)
with zipfile.ZipFile(f"{{folder}}/torch-{{env['PYTORCH_BUILD_VERSION']}}-py3.whl", "w") as wheel:
    wheel.write("{KERNEL_UTILS}")
    wheel.write("third_party/part/README")
    settings = ("USE_NCCL", "MAX_JOBS", "TORCH_CUDA_ARCH_LIST")
    wheel.writestr("settings", json.dumps([env[name] for name in settings]))
    if "NO_CUDA" not in env:
        line = "#define AT_CUDNN_ENABLED() " + env.get("HAS_CUDNN", "1")
        wheel.writestr("torch/include/ATen/cuda/CUDAConfig.h", line)
"""
GIT_ENV = {
    "GIT_ALLOW_PROTOCOL": "file",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
}


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    return subprocess.check_output([*command, *arguments], env=GIT_ENV, text=True).strip()


def repository(folder, files, submodule=None):
    write_tree(folder, files)
    git(folder, "init", "-q")
    if submodule:
        git(folder, "submodule", "add", "-q", submodule.as_uri(), "third_party/part")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start")
    git(folder, "tag", "v1.10.0")
    return folder


@pytest.fixture
def build(tmp_path):
    part = repository(tmp_path / "part", {"README": "a submodule"})
    torch = repository(tmp_path / "torch", {"setup.py": SETUP, KERNEL_UTILS: THREADS}, part)
    network = (ROOT / "dockerfiles/scripts/network").read_text()
    script = EDIT_TORCH.with_name("build-torch").read_text()
    files = {
        "network": f"{network}\nTORCH_GIT_URL={torch.as_uri()}\n",
        "build-torch": script.replace("/run/tools/", f"{tmp_path}/"),
        "edit-torch": EDIT_TORCH.read_text(),
        "cuda/bin/nvcc": '#!/bin/sh\nexit "${NVCC_STATUS:-0}"\n',
    }
    write_tree(tmp_path, files)
    (tmp_path / "cuda/bin/nvcc").chmod(0o755)
    usual = {
        "CUDA_HOME": str(tmp_path / "cuda"),
        "TORCH_CUDA_ARCH_LIST": "5.3",
        "TORCH_COMMIT": git(torch, "rev-parse", "HEAD"),
    }

    def run(edit="kernel-threads", **env):
        command = ["sh", tmp_path / "build-torch", "1.10.0", "out", edit]
        env = GIT_ENV | usual | env
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("env", [{}, {"TORCH_COMMIT": ""}])
def test_the_wheel_is_of_the_edited_source(build, tmp_path, env):
    done = build(**env)
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(tmp_path / "out/torch-1.10.0-py3.whl") as wheel:
        assert b"= 512;" in wheel.read(KERNEL_UTILS)
        nccl, jobs, archs = json.loads(wheel.read("settings"))
    assert (nccl, archs) == ("0", "5.3")
    assert 1 <= int(jobs) <= os.cpu_count()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"CUDA_HOME": "nowhere"}, "no nvcc"),
        ({"NVCC_STATUS": "1"}, "cannot build with cuDNN"),
        ({"TORCH_CUDA_ARCH_LIST": ""}, "is not set"),
        ({"TORCH_COMMIT": "0" * 40}, "the tag v1.10.0 is at"),
        ({"edit": "no-neon"}, "no-neon does not apply"),
        ({"NO_CUDA": "1"}, "without CUDA or cuDNN"),
        ({"HAS_CUDNN": "0"}, "without CUDA or cuDNN"),
    ],
)
def test_trouble_leaves_no_wheel(build, tmp_path, settings, words):
    done = build(**settings)
    assert done.returncode == 1
    assert words in done.stderr
    assert not (tmp_path / "out").exists()
