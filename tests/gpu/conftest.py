"""Real images on this host's GPU. docs/project/testing.md lists the variables that they read."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

from imagesmith._util.network import Network
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.connect import connect
from imagesmith.gpu.discovery import find_gpus
from imagesmith.model.platform import host_platform
from imagesmith.model.progress import Progress
from imagesmith.scan.slow_paths import VERBS_LIBRARY
from imagesmith.watcher.kit import watcher_archive
from tests.cli_runner import imagesmith

FAULTS = Path(__file__).with_name("faults")


@pytest.fixture(scope="session")
def arch():
    return find_gpus().gpus[0].arch


@pytest.fixture(scope="session")
def source_flags():
    wheelhouse = os.environ.get("IMAGESMITH_TEST_WHEELHOUSE")
    base = os.environ.get("IMAGESMITH_TEST_BASE")
    return [
        *(["--wheelhouse", wheelhouse] if wheelhouse else []),
        *(["--base", base] if base else []),
    ]


@pytest.fixture(scope="session")
def gpu_engine():
    if wheelhouse := os.environ.get("IMAGESMITH_TEST_WHEELHOUSE"):
        watcher_archive(host_platform(), Path(wheelhouse), print)  # for every `certify` to come
    return connect(os.environ.get("IMAGESMITH_ENGINE", "auto"), Network.from_host(), Progress())


@pytest.fixture(scope="session")
def keep():
    """Copies a result's certificate out, to become test data."""

    def copy(name, result):
        print(name, result["verdict"], result["seconds"], *result["findings"], sep="\n  ")
        if folder := os.environ.get("IMAGESMITH_TEST_RECORDS"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(result["certificate"], Path(folder, f"{name}.json"))
        return result

    return copy


@pytest.fixture(scope="session")
def built(arch, source_flags, keep, gpu_engine):
    """The default matrix, built and certified: each result by framework."""
    if path := os.environ.get("IMAGESMITH_TEST_BUILT"):
        printed = Path(path).read_text()
    else:
        printed = imagesmith("build", "--arch", arch, "--json", *source_flags).out
    results = json.loads(printed)["results"]
    assert [bool(result["certificate"]) for result in results] == [True, True], printed
    return {name: keep(name, r) for name, r in zip(("torch", "cupy"), results, strict=True)}


@pytest.fixture(scope="session")
def built_from(arch, source_flags, keep):
    """The result of a matrix of one image, which is built once."""

    @cache
    def build(matrix, name):
        ran = imagesmith("build", "--matrix", matrix, "--arch", arch, "--json", *source_flags)
        print(ran.err)
        assert ran.result["certificate"], ran.out
        return keep(name, ran.result)

    return build


@pytest.fixture
def derive(gpu_engine, tmp_path, request):
    """Builds on top of a healthy image. `gencode` compiles faults/scan.cu into it."""

    def make(
        *lines, fault=None, gencode=None, prepare=None, framework="torch", image=None, suffix=""
    ):
        folder = shutil.copytree(FAULTS, tmp_path / "faults")
        if gencode:
            nvcc = ["nvcc", "-shared", "-Xcompiler=-fPIC", f"-gencode={gencode}"]
            subprocess.run([*nvcc, "scan.cu", "-o", "scan.so"], cwd=folder, check=True)
        if prepare:
            prepare(folder)
        if fault:
            lines = ("COPY faults /faults", f"ENV PYTHONPATH=/faults FAULT={fault}", *lines)
        start = f"FROM {image or request.getfixturevalue('built')[framework]['image']}"
        (tmp_path / "Dockerfile").write_text("\n".join([start, *lines, ""]))
        tag = f"imagesmith-test:{request.node.originalname[5:60]}{suffix}"
        gpu_engine.build(BuildJob(tmp_path, tag, {}, offline=True), lambda line: None)
        return tag

    return make


def own_codes(result):
    """Leaves out the warning that an offline build could not add libibverbs to its base."""
    return [f["code"] for f in result["findings"] if f["subject"] != VERBS_LIBRARY]
