"""Planning Jetson images, and their Dockerfiles."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from imagesmith.compat.jetpack import jetpack_of
from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Matrix
from imagesmith.gpu.discovery import Gpu, Host
from imagesmith.model.labels import L4T_LABEL
from imagesmith.oci.image import Image
from imagesmith.plan.base_image import assume_base
from imagesmith.resolve import resolver
from imagesmith.resolve.candidates.planner import HostVersions
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.interface import Options, Request
from tests import wheels
from tests.cli_runner import codes, imagesmith


def plan(*flags):
    found = imagesmith("plan", "--framework", "torch", "--json", *flags).json
    return [cell["id"] for cell in found["cells"]] or codes(found["excluded"][0], "reasons")


def jetson_wheel(folder, version="1.10.0", tag="cp36-cp36m-linux_aarch64"):
    return wheels.wheel(folder, "torch", version, requires=["typing-extensions"], tag=tag)


def test_nothing_is_built_from_source_unasked():
    assert plan("--arch", "Jetson Nano") == plan("--arch", "Orin") == ["platform-unsupported"]
    assert plan("--arch", 53, "--from-source") == ["torch1.10.2-cuda10.2-cudnn8-py3.6-jp4.6.6-sm53"]


def test_a_wheel_decides_the_jetpack(tmp_path):
    old = jetson_wheel(tmp_path)
    new = jetson_wheel(tmp_path, "2.1.0a0+41361538.nv23.6", "cp38-cp38-linux_aarch64")
    assert plan("--arch", 72, "--wheel", old) == ["torch1.10.0-cuda10.2-cudnn8-py3.6-jp4.6.6-sm72"]
    assert plan("--arch", 87, "--wheel", new, "--jetpack", "5.1.2") == [
        "torch2.1.0a0-cuda11.4-cudnn8-py3.8-jp5.1.2-sm87"
    ]
    assert plan("--arch", 87, "--wheel", old) == ["python-unsupported"]
    desktop = jetson_wheel(tmp_path, tag="cp36-cp36m-linux_x86_64")
    assert imagesmith("plan", "--arch", 53, "--wheel", desktop).code == 2


def test_the_jetpack_fixes_the_other_axes():
    assert plan("--arch", 53, "--from-source", "--python", "3.12") == ["no-such-build"]
    assert plan("--arch", 53, "--from-source", "--jetpack", "6") == ["platform-unsupported"]
    assert plan("--arch", "Thor", "--jetpack", "7.0")[0].endswith(
        "cuda13.0-cudnn9-py3.12-jp7.0-sm110"
    )


def test_a_jetpack_that_is_named_in_full_is_that_release():
    named = [plan("--arch", 53, "--from-source", "--jetpack", v)[0] for v in ("4.6", "4.6.0", "4")]
    assert [name.split("-")[-2] for name in named] == ["jp4.6", "jp4.6", "jp4.6.6"]


def test_a_jetson_plans_for_its_own_jetpack():
    matrix = Matrix.model_validate({"frameworks": "torch", "arch": "87", "from_source": "yes"})
    host = HostVersions(jetpack=jetpack_of("35.4.1"))
    request = resolver.Request(matrix, assume_base(), Extras(), host=host)
    (cell,) = resolver.Resolver(request).choose_versions().cells
    assert (cell.axes.variant, cell.base.name[-7:]) == ("jp5.1.2", "r35.4.1")


def test_an_image_for_another_l4t_is_the_hosts_trouble():
    gpu = replace(Gpu(0, "GPU-1", "Orin", 87, "L4T 36.4.0", None, 1, 1), integrated=True)
    image = Image("sha256:0", "linux/arm64", (), {L4T_LABEL: "35.4.1"}, {}, (), "", ())
    request = Request(image, "app", image.id, 87, Options(), (), scan=None)
    record = ContainerRunner(None, Host((gpu,), l4t="36.4.0"))._run_suite(request, gpu, print)
    assert record.trouble.code == "driver-mismatch"


@pytest.mark.parametrize(
    ("flags", "holds"),
    [
        ("53 --framework torch==1.8.1 --from-source", "1.8.1 /opt/wheel block-limit"),
        ("72,87 --combine arch --framework torch==2.0.1 --from-source", "orin-arch"),
        ("87 --jetpack 6.1 --framework torch --from-source", "l4t-jetpack:r36.4.0"),
        ("62 --framework torch --wheel torch-1.10.0-cp36-cp36m-linux_aarch64.whl", "source=wheel"),
        ("110 --framework torch", "arm64v8/debian"),
        ("90 --platform arm64 --framework torch", "arm64v8/debian"),
    ],
)
@pytest.mark.tools
def test_dockerfiles_pass_hadolint(tmp_path, flags, holds):
    jetson_wheel(tmp_path)
    ran = imagesmith(
        "render", "--out", "out", "--lock", "l", "--arch", *flags.split(), cwd=tmp_path
    )
    assert ran.code == 0, ran.out
    (dockerfile,) = tmp_path.glob("out/*/Dockerfile")
    assert holds in dockerfile.read_text()
    assert (
        "x86_64" not in (tmp_path / "l").read_text()
        and "linux-64" not in (tmp_path / "l").read_text()
    )
    hadolint = Path(sys.executable).with_name("hadolint")
    done = subprocess.run([hadolint, "--no-color", dockerfile], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
