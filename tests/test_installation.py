"""Installed outside the checkout, it still has its matrices, templates and suite."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from imagesmith import __version__
from tests.engines import PYTHON_BASE

pytestmark = pytest.mark.engine

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(
    params=[
        "uv wheel",
        *(pytest.param(way, marks=pytest.mark.slow) for way in ("uv git", "pip wheel", "pip git")),
    ]
)
def installed(request, tmp_path):
    (installer, kind), folder = request.param.split(), tmp_path / "mes outils"
    source = f"git+{CHECKOUT.as_uri()}"  # its last commit
    if kind == "wheel":
        subprocess.run([find_uv_bin(), "build", "--wheel", "-o", tmp_path, CHECKOUT], check=True)
        (source,) = tmp_path.glob("*.whl")
    if installer == "pip":
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", source], check=True)
    else:
        env = {**os.environ, "UV_TOOL_DIR": folder / "tools", "UV_TOOL_BIN_DIR": folder / "bin"}
        install = [find_uv_bin(), "tool", "install", "--python", sys.executable, source]
        subprocess.run(install, env=env, check=True)

    def run(*arguments):
        command = [folder / "bin/imagesmith", *arguments]
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    return run


def test_the_main_job(docker, installed, index, tmp_path):
    assert __version__ in installed("--version")
    flags = ("--arch=80", "--framework=torch==2.11.0", f"--base={PYTHON_BASE}", "--engine=docker")
    (result,) = json.loads(installed("build", *flags, "--json"))["results"]
    assert (result["verdict"], result["image"][:19]) == ("inspected", "imagesmith:default-")
    installed("report", "--out=report")
    assert result["cell"].removesuffix("-sm80") in (tmp_path / "report/index.html").read_text()
