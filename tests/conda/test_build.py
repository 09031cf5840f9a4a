"""Images with a conda environment, from both builders. Only the Python is conda-forge's."""

import json
import zipfile
from pathlib import Path

import pytest

from imagesmith.engine.interface import Sandbox
from imagesmith.publish.sbom import sbom_of
from tests import wheels
from tests.builder.test_build import build
from tests.cli_runner import codes, imagesmith
from tests.conda.channel import PLACEHOLDER, distribution, package, run_tool
from tests.engines import PYTHON_BASE, run_in
from tests.wheels import pure_source, write_files

pytestmark = pytest.mark.engine

SITE = "lib/python3/site-packages"
ENVIRONMENT = """\
channels: [../own, conda-forge]
dependencies:
  - python=3.12
  - simulator
  - arrays-base
  - pip
  - pip: [frames, -e .]
variables: {LAB: one}
"""
ACTIVATION = f'export SIMULATOR_HOME="{PLACEHOLDER}/share"\nexport SIMULATOR_HOST=$(uname)\n'
REPORT = (
    "import os, sys, arrays, frames, app, importlib.util as u;"
    "print(sys.prefix, arrays.FROM, u.find_spec('arrays.only_in_conda'), app.NAME,"
    "*map(os.getenv, ['SIMULATOR_HOME', 'SIMULATOR_MODE', 'LAB']))"
)


@pytest.fixture
def lab(_channels, index, tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_EXTRA_INDEX_URL", f"{index.address()}/beside-conda")
    files = {
        "bin/simulate": f"#!/bin/sh\necho {PLACEHOLDER} $SIMULATOR_HOME\n",
        "etc/conda/activate.d/simulator.sh": ACTIVATION,
        "etc/conda/env_vars.d/simulator.json": '{"SIMULATOR_MODE": "fast"}',
    }
    package(tmp_path / "own", "simulator", "1.0", files=files)
    arrays = distribution("arrays", "1.0")
    package(tmp_path / "own", "arrays-base", "1.0", "0", ["python"], arrays, noarch="python")
    return write_files(tmp_path / "lab", pure_source("app") | {"environment.yml": ENVIRONMENT})


def started(engine, image, *command):
    """Runs a command as `docker run IMAGE COMMAND` does."""
    sandbox = Sandbox(engine.image(image).id, command, through_entrypoint=True)
    with engine.run(sandbox) as (output, _):
        return b"".join(out + err for out, err in output).decode()


def built(engine, folder, keys, *flags):
    matrix = {"project": ".", "arch": 80, "base": PYTHON_BASE} | keys
    (folder / "imagesmith.yaml").write_text(json.dumps(matrix))
    ran = build(engine, folder / "imagesmith.yaml", *flags)
    assert ran.result["verdict"] == "inspected", ran.out + ran.err
    return ran.result["image"]


@pytest.mark.parametrize("builder", ["dockerfile", pytest.param("layers", marks=pytest.mark.slow)])
def test_the_image_has_the_environment_and_activates_it(docker, lab, judges, tmp_path, builder):
    image = built(docker, lab, {"run": ["simulate > /ran"]}, "--builder", builder)
    expected = "/opt/venv pip None app /opt/venv/share fast one\n"
    assert started(docker, image, "python", "-c", REPORT) == expected
    assert started(docker, image, "simulate") == "/opt/venv /opt/venv/share\n"
    assert run_in(docker, image, "python", "-c", REPORT) == expected  # with no entrypoint
    assert run_in(docker, image, "cat", "/ran") == "/opt/venv /opt/venv/share\n"
    loaded = run_in(docker, image, "python", "-B", "-v", "-c", "import argparse")
    assert "__pycache__/argparse.cpython-312.pyc matches" in loaded

    create = [judges.micromamba, "create", "--dry-run", "--json", "--no-rc", "-p", tmp_path / "j"]
    create += ["-c", tmp_path / "own", "-c", "conda-forge", "python=3.12", "simulator"]
    actions = json.loads(run_tool([*create, "arrays-base", "pip"], tmp_path))["actions"]
    judged = ["{name}-{version}-{build}.json".format(**record) for record in actions["LINK"]]
    assert sorted(run_in(docker, image, "ls", "/opt/venv/conda-meta").split()) == sorted(
        [*judged, "history"]
    )
    components = sbom_of(docker, docker.image(image), image)["components"]
    purls = [component.get("purl", "") for component in components]
    assert "pkg:conda/simulator@1.0?build=0&subdir=linux-64" in purls
    assert "pkg:pypi/frames@1.0" in purls
    assert any(p.startswith("pkg:conda/python@3.12") and "=conda-forge&" in p for p in purls)


@pytest.mark.slow
@pytest.mark.parametrize("builder", ["dockerfile", "layers"])
def test_offline_with_no_lock_no_python_and_a_link_script(docker, lab, tmp_path, builder):
    script = {"bin/.linked-post-link.sh": 'echo done > "$PREFIX/linked"\n'}
    package(tmp_path / "own", "linked", "1.0", files=script)
    text = "channels: [../own]\ndependencies: [simulator, linked]"
    (lab / "environment.yml").write_text(text)
    (lab / "pyproject.toml").unlink()
    house = tmp_path / "house"
    keys = {"project": ".", "arch": 80, "base": PYTHON_BASE, "pip": "plots"}
    (lab / "imagesmith.yaml").write_text(json.dumps(keys))
    assert imagesmith("wheelhouse", "--matrix", lab / "imagesmith.yaml", "--out", house).code == 0
    (lab / "imagesmith.lock").unlink()
    (tmp_path / "own").rename(tmp_path / "gone")
    image = built(docker, lab, keys, "--builder", builder, "--wheelhouse", house)
    command = "simulate; cat /opt/venv/linked; python -c 'import plots'"
    assert started(docker, image, "sh", "-c", command) == "/opt/venv /opt/venv/share\ndone\n"


def test_condas_framework_is_checked_in_the_activated_environment(docker, lab, tmp_path):
    """The entrypoint is the application, so the checks do not start through it."""
    wheel = wheels.torch_wheel(tmp_path / "wheels", "2.11.0.post300", "13.0", [])
    with zipfile.ZipFile(wheel) as archive:
        torch = {f"{SITE}/{name}": archive.read(name) for name in archive.namelist()}
    torch[f"{SITE}/torch/__init__.py"] += b"\nimport os; os.environ['SIMULATOR_HOST']\n"
    package(tmp_path / "own", "pytorch", "2.11.0", "cuda", ["__cuda"], torch)
    text = "channels: [../own]\ndependencies: [simulator, pytorch]"
    (lab / "environment.yml").write_text(text)
    (lab / "pyproject.toml").unlink()
    image = built(docker, lab, {"entrypoint": ["python", "-c", "import torch"]})
    assert image.endswith("torch2.11.0-py3.11-sm80")

    ran = imagesmith("certify", image, "--arch", 80, "--engine", "docker", "--json")
    record = json.loads(Path(ran.result["certificate"]).read_text())["record"]
    assert record["entrypoint_skipped"] and record["frameworks"] == ["torch"]
    assert ran.result["verdict"] == "inspected" and "no-gpu" in codes(ran.result)
