"""A stub, whose build would download a wheel from another index, is locked as that wheel."""

import hashlib
import re
import tarfile

import pytest

from imagesmith import api
from imagesmith.config.nested_pip import nested_pip
from tests import wheels
from tests.resolve.judges import locked

pytestmark = pytest.mark.tools

SETTINGS = "[build-system]\nrequires = ['{0}-stub']\nbuild-backend = '{0}_stub.buildapi'\n"


def stub(index, name, settings, header=""):
    files = {"PKG-INFO": f"Metadata-Version: 2.4\nName: {name}\nVersion: 1.0\n{header}"}
    files["pyproject.toml"] = settings
    return wheels.archive(index.folders["simple"], f"{name}-1.0", files)


def wheel_stub(address, more=""):
    return SETTINGS.format("wheel") + f"[tool.wheel_stub]\nindex_url = '{address}/'\n{more}"


@pytest.fixture
def vendor(index):
    """Serves the real wheels, and a later release of each that has no stub."""
    for version in ("1.0", "2.0"):
        wheels.wheel(index.folders["private"], "infer", version, requires=["inferlibs", "tiny"])
        wheels.wheel(index.folders["private"], "inferlibs", version, tag=wheels.LINUX)
    wheels.wheel(index.folders["private"], "tiny", "7.0")
    address = f"{index.address()}/private"
    stub(index, "inferlibs", wheel_stub(address))
    return address


def test_the_real_wheel_is_locked_and_fetched(project, index, vendor, tmp_path):
    stub(index, "infer", wheel_stub(vendor))
    project.write("pip: [infer]")
    assert locked(project) == {"infer": "1.0", "inferlibs": "1.0", "tiny": "1.0"}
    assert index.host not in project.text
    (cell,) = api.render(project.matrix, arch=80, locked=True, out=tmp_path / "out").cells
    assert sorted(path.name for path in cell.folder.glob("wheels/*/*")) == [
        "infer-1.0-py3-none-any.whl",
        f"inferlibs-1.0-{wheels.LINUX}.whl",
    ]


def test_the_older_backend_whose_archive_has_no_top_folder(project, index, vendor, monkeypatch):
    archive = stub(index, "infer", SETTINGS.format("nvidia"))
    folder = wheels.write_files(
        project.folder.parent / "flat",
        {
            "PKG-INFO": "Metadata-Version: 2.1\nName: infer\nVersion: 1.0\n",
            "pyproject.toml": SETTINGS.format("nvidia"),
        },
    )
    with tarfile.open(archive, "w:gz") as tar:
        for path in folder.iterdir():
            tar.add(path, path.name)
    monkeypatch.setenv("NVIDIA_PIP_INDEX_URL", vendor)
    (file,) = project.write("pip: [infer]").packages()["infer"]["files"]
    assert file["name"] == "infer-1.0-py3-none-any.whl"


def test_a_listed_hash_is_the_stubs(project, index, vendor):
    archive = index.folders["simple"] / "inferlibs-1.0.tar.gz"
    line = f"inferlibs==1.0 --hash=sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}"
    project.write("project: .", {"requirements.txt": line})
    assert locked(project) == locked(project, locked=True) == {"inferlibs": "1.0"}
    project.write("project: .", {"requirements.txt": line[:-8] + "0" * 8})
    assert project.refusal().code == "hash-mismatch"


@pytest.mark.parametrize(
    ("address", "more", "code", "words"),
    [
        ("VENDOR", "[tool.wheel_stub.extra]\nstub_only = true", "no-wheel", "--extra-index-url"),
        ("file:///nowhere", "", "no-wheel", "names no http"),
        ("VENDOR/empty", "", "unresolvable", "only a stub of infer"),
        ("http://127.0.0.1:1", "", "index-unreachable", "WHEEL_STUB_PIP_INDEX_URL"),
    ],
)
def test_a_stub_that_leads_nowhere(project, index, vendor, monkeypatch, address, more, code, words):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    stub(index, "infer", wheel_stub(address.replace("VENDOR", vendor), more))
    finding = project.write("pip: [infer]\npython: '3.12'").refusal()
    assert finding.code == code and words in finding.message + finding.remedy


RUNS_PIP = """\
import os, subprocess, sys
from setuptools import setup
from setuptools.command.install import install

name, version = "made_engine", "1.0"
parts = ["{}_libs=={}".format(name, version)]
where = os.environ.get("ENGINE_INDEX", "http://127.0.0.1:1/vendor")

class Install(install):
    def run(self):
        subprocess.check_call([sys.executable, "-m", "pip", "install", "-i", where] + parts)
        super().run()

setup(name=name, version=version, py_modules=[name], cmdclass={"install": Install})
"""


def publish_engine(folder, script=RUNS_PIP):
    """Publishes a source package whose setup script has pip install its libraries."""
    for version in ("1.0", "2.0"):
        wheels.wheel(folder, "made-engine-libs", version, requires=["made-engine-base"])
    wheels.wheel(folder, "made-engine-base", "1.0")
    files = {"PKG-INFO": "Metadata-Version: 2.4\nName: made-engine\nVersion: 1.0\n"}
    files |= {"setup.py": script, "made_engine.py": ""}
    return wheels.archive(folder, "made_engine-1.0", files)


@pytest.mark.parametrize("file", ["requirements.txt", "pylock.toml"])
def test_what_a_setup_script_has_pip_install_is_locked(project, index, file):
    archive = publish_engine(index.folders["simple"])
    sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
    pylock = f"""lock-version = "1.0"
created-by = "uv"
[[packages]]
name = "made-engine"
version = "1.0"
sdist = {{url = "{index.address()}/simple/{archive.name}", hashes = {{sha256 = "{sha256}"}}}}
"""
    project.write("project: .", {file: pylock if file == "pylock.toml" else "made-engine"})
    names = ("made-engine", "made-engine-libs", "made-engine-base")
    assert locked(project) == dict.fromkeys(names, "1.0")


def test_a_setup_script_whose_pip_would_fail_is_refused_with_its_index(project, index):
    publish_engine(index.folders["simple"], RUNS_PIP.replace("{}_libs", "{}_absent"))
    finding = project.write("pip: [made-engine]\npython: '3.12'").refusal()
    assert "made-engine 1.0 has pip install made_engine_absent==1.0" in finding.message
    assert "--extra-index-url http://127.0.0.1:1/vendor" in finding.remedy


@pytest.mark.parametrize(
    ("statement", "requirements"),
    [
        ('os.system(f"{sys.executable} -m pip install -q {name}==2")', ("made_engine==2",)),
        ('run_pip(["install", *parts, name + "_ui"])', ("made_engine_libs==1.0", "made_engine_ui")),
        ('os.system("make install all")', ()),
        ('if missing(): run_pip(["install", "numpy"])', ()),
        ('run_pip(["install", "-r", "more.txt"])', ()),
        ('run_pip(["install", f"kernels-{detect()}"])', ()),
    ],
)
def test_only_a_pip_that_surely_runs_and_is_understood_counts(statement, requirements):
    script = re.sub(r"subprocess.check_call.*", statement, RUNS_PIP)
    assert nested_pip(script.encode()).requirements == requirements
