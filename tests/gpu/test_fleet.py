"""What a node runs, on this host's GPU, and a stored run that is judged again."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from imagesmith.gpu.discovery import find_gpus
from imagesmith.pick.gpu_flags import gpu_flags
from tests.cli_runner import imagesmith
from tests.registries import BASIC, RealRegistry

pytestmark = pytest.mark.gpu

# They run the job's script as a node would, so no Slurm is needed.
SBATCH = """#!/bin/bash
for flag; do case $flag in --chdir=*) cd "${flag#*=}" ;; --output=*) out=${flag#*=} ;; esac; done
cat >job.sh
CUDA_VISIBLE_DEVICES=0 bash job.sh >"$out" 2>&1
"""


def is_of_this_gpu(result):
    gpu = find_gpus().gpus[0]
    return result["gpu"] == {"name": gpu.name, "uuid": gpu.uuid, "driver": gpu.driver}


def test_the_last_run_is_judged_again(built):
    image = built["torch"]["image"]
    imagesmith("certify", image)  # another process may have built it
    again, strict = (imagesmith("certify", image, "--json", *f).result for f in ([], ["--strict"]))
    assert [(r["verdict"], r["reused"]) for r in (again, strict)] == [
        ("certified", True),
        ("jit-only", True),
    ]
    forced = imagesmith("certify", image, "--json", "--force").result
    assert (forced["verdict"], forced["reused"]) == ("certified", False)


def test_export_and_import(built, tmp_path, keep):
    ran = imagesmith("export", built["torch"]["image"], "--out", tmp_path, "--json")
    assert ran.code == 0, ran.out
    script = Path(ran.json["exported"][0]["script"])
    subprocess.run(["bash", script], check=True)
    script.with_name("image.tar").unlink()
    result = keep("torch-exported", imagesmith("import", tmp_path, "--json").result)
    assert result["verdict"] == "certified" and is_of_this_gpu(result)


def test_the_script_of_a_slurm_job(built, arch, tmp_path, monkeypatch, keep):
    for name, text in {"sbatch": SBATCH, "squeue": "#!/bin/sh", "scancel": "#!/bin/sh"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with RealRegistry(tmp_path) as registry:
        (tmp_path / "config.json").write_text(
            json.dumps({"auths": {registry.host: {"auth": BASIC}}})
        )
        target = {"kind": "slurm", "runtime": "docker", "registry": f"{registry.host}/staging"}
        target |= {"folder": str(tmp_path / "shared"), "archs": {arch: {}}, "poll": "1s"}
        (tmp_path / "targets").write_text(json.dumps({"targets": {"here": target}}))
        flags = ["--on", "here", "--targets", tmp_path / "targets", "--json"]
        result = keep(
            "cupy-by-script", imagesmith("certify", built["cupy"]["image"], *flags).result
        )
    assert result["verdict"] == "certified" and is_of_this_gpu(result)


def test_an_engine_by_its_address(built, arch, gpu_engine, tmp_path):
    image = gpu_engine.image(built["torch"]["image"])
    flags = gpu_flags(gpu_engine, find_gpus(), image, "auto", None)
    address = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    target = {"kind": "engines", "archs": {arch: address}, "gpu_flags": flags}
    (tmp_path / "targets").write_text(json.dumps({"targets": {"here": target}}))
    ran = imagesmith(
        "certify",
        built["torch"]["image"],
        "--on",
        "here",
        "--targets",
        tmp_path / "targets",
        "--json",
    )
    assert ran.result["verdict"] == "certified" and is_of_this_gpu(ran.result), ran.out
