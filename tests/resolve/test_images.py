"""A built image has the packages that the project's own tool installs, built in the same way."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import wheels
from tests.builder.test_build import build
from tests.cli_runner import imagesmith
from tests.engines import PYTHON_BASE, run_in
from tests.resolve.judges import run_pip
from tests.resolve.projects import Project
from tests.resolve.test_other_tools import (  # noqa: F401
    PIPFILE,
    POETRY,
    install_with,
    served,
    tool_folders,
)
from tests.wheels import pure_source

pytestmark = pytest.mark.engine

MATRIX = f"project: .\narch: 80\nbase: {PYTHON_BASE}\n"
HEAD = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.10'\n"
# The package `tuned` records how it was built.
HOOK = """
import importlib.util, os
has_tool = bool(importlib.util.find_spec("right"))
record = [dict(config_settings or {}), os.environ.get("FLAVOUR"), has_tool]
Path("tuned.py").write_text(f"RECORD = {record}")
"""
CONTENTS = """
import importlib.metadata, json
found = {package.name: package.version for package in importlib.metadata.distributions()}
found = {name: found[name] for name in found.keys() - {"pip", "setuptools"}}
if "tuned" in found:
    found["record"] = __import__("tuned").RECORD
print(json.dumps(found))
"""


@pytest.fixture
def in_image(docker, index, tmp_path):
    """Builds the project in tmp_path/project, and returns its image's packages."""

    def contents():
        (tmp_path / "project/imagesmith.yaml").write_text(MATRIX)
        (tmp_path / "project/imagesmith.lock").unlink(missing_ok=True)
        ran = build(docker, tmp_path / "project/imagesmith.yaml")
        assert ran.json["results"] and ran.result["verdict"] == "inspected", ran.out
        return json.loads(run_in(docker, ran.result["image"], "python", "-Ic", CONTENTS))

    return contents


@pytest.fixture
def project(tmp_path, index):
    """Serves `tuned` as a wheel and as source, and returns a project with no stand-in base."""
    wheels.wheel(index.folders["simple"], "tuned", "1.0", {"tuned.py": "RECORD = None"})
    wheels.archive(index.folders["simple"], "tuned-1.0", pure_source("tuned") | {"hook": HOOK})
    yield Project(tmp_path / "project")
    (index.folders["simple"] / "tuned-1.0-py3-none-any.whl").unlink()


def in_environment(folder):
    return json.loads(subprocess.check_output([folder / "bin/python", "-Ic", CONTENTS]))


@pytest.mark.parametrize(
    "kind", [pytest.param("pyproject.toml", marks=pytest.mark.slow), "uv.lock"]
)
def test_uv(project, uv, in_image, kind):
    text = f"""{HEAD}dependencies = ['tuned', 'strict']
        [tool.uv]
        no-binary-package = ['tuned']
        config-settings-package = {{tuned = {{cuda = 'a "$b" c'}}}}
        extra-build-variables = {{tuned = {{FLAVOUR = "it's $HOME"}}}}
        extra-build-dependencies = {{tuned = ['right']}}
        dependency-metadata = [{{name = 'strict', requires-dist = ['left']}}]
    """
    wheels.write_files(project.folder, {"pyproject.toml": text})
    uv("sync")
    if kind != "uv.lock":
        (project.folder / "uv.lock").unlink()
    by_uv = in_environment(project.folder / ".venv")
    assert by_uv["record"] == [{"cuda": 'a "$b" c'}, "it's $HOME", True]
    assert in_image() == by_uv


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["requirements.txt", "pylock.toml"])
def test_pip(project, uv, index, in_image, tmp_path, kind):
    text = "--no-binary tuned\ntuned --config-settings='cuda=a b'\nstrict"
    wheels.write_files(project.folder, {"requirements.txt": text})
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    if kind == "pylock.toml":
        wheels.write_files(project.folder, {"requirements.txt": "strict"})
        uv("pip", "compile", "requirements.txt", "--output-file=pylock.toml")
        uv("pip", "sync", "pylock.toml", f"--python={venv}")
    else:
        run_pip(project, index, f"--python={venv}/bin/python", "install", "-r", kind)
        assert in_environment(venv)["record"] == [{"cuda": "a b"}, None, False]
    assert in_image() == in_environment(venv)


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["poetry>=2", "pipenv"])
def test_poetry_and_pipenv(tool_folders, project, served, in_image, tmp_path, tool):  # noqa: F811
    files = {"Pipfile": PIPFILE}
    if tool != "pipenv":
        text = POETRY.replace("HOST", served.host).replace("kernels = ", "tuned = '*'\nkernels = ")
        settings = "[installer]\nno-binary = 'tuned'\nbuild-config-settings.tuned.cuda = 'a b'"
        files = {"pyproject.toml": text, "poetry.toml": settings}
    wheels.write_files(project.folder, files)
    without_lock = in_image()
    venv = install_with(tool_folders, tool, project, served, tmp_path)
    wheels.wheel(served.folders["simple"], "cipher", "2.0")
    assert in_image() == without_lock == in_environment(venv)


SETUP = """
import torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME

assert CUDA_HOME and torch.cuda.is_available(), "no GPU"
needs = ["tiny"]
needs.append(f"spare=={torch.__version__}")
MORE
setup(name="app", version="1", install_requires=needs, ext_modules=open("missing"))
"""


@pytest.fixture(scope="session")
def build_tools(tmp_path_factory):
    """Downloads the real setuptools from the host's index, before any test replaces that."""
    folder = tmp_path_factory.mktemp("tools")
    download = [sys.executable, "-m", "pip", "download", "-q", f"--dest={folder}"]
    subprocess.run([*download, "setuptools", "wheel", "packaging"], check=True)
    return folder


@pytest.fixture
def with_setuptools(build_tools, index):
    copies = [Path(shutil.copy(path, index.folders["simple"])) for path in build_tools.iterdir()]
    (index.folders["simple"] / "wheel-1.0-py3-none-any.whl").unlink()  # a made-up, higher version
    yield
    wheels.wheel(index.folders["simple"], "wheel", "1.0")
    for path in copies:
        path.unlink()


@pytest.mark.slow
def test_a_setup_script(with_setuptools, project, uv, index, in_image, tmp_path):
    text = "from setuptools import setup\n"
    text += "setup(name='app', version='1', install_requires='right'.split())"
    wheels.write_files(project.folder, {"setup.py": text, "requirements.txt": "strict"})
    found = in_image()
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    uv("pip", "install", f"--python={venv}", "-r", "requirements.txt", ".")
    assert found == in_environment(venv) and {"app", "right", "strict"} <= found.keys()


@pytest.mark.slow
def test_a_setup_script_that_wants_a_gpu(with_setuptools, docker, project, uv):
    flags = ["lock", "--project", project.folder, "--base", PYTHON_BASE, "--arch", 80]
    flags += ["--engine", "docker"]
    wheels.write_files(project.folder, {"setup.py": SETUP.replace("MORE", "")})
    ran = imagesmith(*flags)
    assert ran.code == 0 and "tiny 1.0" in ran.out and "spare 1.0" in ran.out, ran.out + ran.err
    more = "needs.append('cupy-cuda' + torch.version.cuda[:2] + 'x')"
    wheels.write_files(project.folder, {"setup.py": SETUP.replace("MORE", more)})
    (finding,) = imagesmith(*flags, "--json").json["errors"][0]["findings"]
    assert "needs cupy-cuda12x depends on the torch" in finding["message"]
    stated = "[[dependency-metadata]]\nname = 'app'\nversion = '1'\nrequires-dist = ['left']"
    wheels.write_files(project.folder, {"uv.toml": stated})
    ran = imagesmith(*flags)
    assert ran.code == 0 and "left-2.0-" in project.text, ran.out + ran.err
