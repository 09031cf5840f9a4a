"""A lock of release 0.1.0, which took an environment.yml's packages from PyPI."""

import json
from pathlib import Path

import pytest

from imagesmith import api
from tests.resolve.projects import no_index  # noqa: F401
from tests.wheels import write_files

LOCK = json.loads((Path(__file__).parents[1] / "stored/environment-from-pypi.lock").read_text())
ENVIRONMENT = """\
channels: [pytorch, nvidia]
dependencies:
  - python=3.11
  - pytorch=2.5.1
  - pytorch-cuda=12.4
  - numpy=1.26
  - ffmpeg
  - pip:
    - einops
"""
pytestmark = pytest.mark.usefixtures("no_index")


@pytest.fixture(autouse=True)
def _no_channel(monkeypatch):
    monkeypatch.setenv("IMAGESMITH_CONDA_CHANNEL", "http://127.0.0.1:1/conda-forge")


@pytest.mark.parametrize("key", ["project: .", "requirements: environment.yml"])
def test_locked_builds_what_it_pins(key, tmp_path, own_record):
    base = "127.0.0.1:1/mine"
    ours = "ca-certificates g++ libibverbs1 ibverbs-providers"
    debs = {ours: "g++=1", f"{ours} ffmpeg": "ffmpeg=7"}
    apt = {f"{base}: {names}": {"packages": [deb]} for names, deb in debs.items()}
    files = {"imagesmith.yaml": f"{key}\narch: 80\nbase: {base}", "environment.yml": ENVIRONMENT}
    write_files(tmp_path, files | {"imagesmith.lock": json.dumps(LOCK | {"apt": apt})})
    rendered = api.render(tmp_path / "imagesmith.yaml", locked=True, out=tmp_path / "out")
    assert [cell.id for cell in rendered.cells] == ["torch2.5.1-cuda12.4-cudnn9-py3.11-sm80"]
    pins = "".join(path.read_text() for path in rendered.cells[0].folder.glob("locks/*"))
    (stack,) = LOCK["stacks"].values()
    for package in stack["packages"]:
        assert package["files"][0]["sha256"] in pins
    assert "ffmpeg=7" in pins


@pytest.mark.parametrize("change", [("numpy=1.26", "numpy=2"), ("einops", "timm")])
def test_a_changed_environment_outdates_it(project, change):
    files = {"environment.yml": ENVIRONMENT.replace(*change), "imagesmith.lock": json.dumps(LOCK)}
    assert project.write("project: .", files).refusal(locked=True).code == "lock-outdated"
