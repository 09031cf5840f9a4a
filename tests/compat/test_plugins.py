"""Another package adds a framework and a library."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.cli_runner import in_new_python

pytestmark = pytest.mark.tools

EXAMPLE = Path(__file__).parents[2] / "examples/plugin"
RUN_ON_CPU = """
import json
from imagesmith.runners.suite_files import Job, job_files
from imagesmith.suite.selection import checks_of
from tests.suite.cpu_devices import CpuTorch

files = job_files(Job(), "token")
assert "imagesmith_example/cudacore/adapter.py" in files
assert "imagesmith_example/cudacore/recipe.py" not in files
job, device = json.loads(files["job.json"]), CpuTorch()
check = checks_of(job, "torch", ["einops"])[-1]
check.body(device)
print(check.name, device.readings, *(each.name for each in checks_of(job, "cudacore", [])))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(EXAMPLE, folder / "source")
    install = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--target"]
    subprocess.run([*install, folder / "site", source], check=True)
    return folder / "site"


@pytest.fixture
def site(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(shutil.copytree(installed, tmp_path / "site")))
    return tmp_path / "site"


def test_its_framework_is_planned(site):
    ran = in_new_python("plan", "--framework", "cudacore", "--arch", "90,60", "--json")
    (cell,), (excluded,) = ran.json["cells"], ran.json["excluded"]
    assert cell["id"].startswith("cudacore1.") and cell["driver_floor"].startswith("580")
    assert excluded["arch"] == "60"


@pytest.mark.frameworks
def test_its_checks_join_the_suite(site):
    printed = subprocess.check_output([sys.executable, "-c", RUN_ON_CPU], cwd=EXAMPLE.parents[1])
    assert printed == b"einops.rearrange 1 cudacore.square\n"


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        ("*/cudacore/data.toml", "releases = [", "data.toml cannot be read"),
        ("*/cudacore/recipe.py", "import absent", "recipe.py cannot be imported"),
        ("*/entry_points.txt", "[imagesmith.frameworks]\ntorch = json", "name is taken"),
        ("*/entry_points.txt", "[imagesmith.frameworks]\nmine = absent", "not name a package"),
    ],
)
def test_a_broken_one_is_named(site, path, text, words):
    next(site.glob(path)).write_text(text)
    ran = in_new_python("plan", "--framework", "cudacore", "--arch", 90, "--json")
    assert (ran.code, ran.json["error"]["code"]) == (3, "plugin-broken")
    assert words in json.dumps(ran.json)
