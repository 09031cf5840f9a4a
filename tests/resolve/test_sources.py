"""Packages from git, addresses, other indexes and other tools' locks, all on loopback."""

import hashlib
import json
import os
import subprocess
import tomllib

import pytest
from uv import find_uv_bin

from imagesmith import api
from imagesmith._util.network import Network
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.resolve.uv_errors import failure_of
from tests import wheels
from tests.wheels import pure_source

pytestmark = pytest.mark.tools


def test_every_kind_of_line_is_locked_without_its_address(project, index, tmp_path):
    repository, commit = index.commit("forked", pure_source("forked", ["tiny"]))
    remote = wheels.wheel(index.files, "remote", "2.0")
    wheels.wheel(index.folders["private"], "inhouse", "3.0rc1")
    wheels.wheel(index.folders["private"], "inhouse", "2.0")
    wheels.wheel(project.folder / "links", "linked", "4.0")
    local = wheels.wheel(project.folder / "dist", "local", "5.0")
    lines = [f"--extra-index-url {index.address()}/private", "-f links", "--pre", repository]
    lines += [f"{index.address()}/files/{remote.name}", f"./dist/{local.name}", "inhouse", "linked"]
    project.write(
        "requirements: r.txt", {"r.txt": "\n".join([*lines, "torch==2.11.0+cu126", "timm"])}
    )
    found = project.packages()
    origins = {name: package["origin"] for name, package in found.items() if "origin" in package}
    assert origins == {
        "forked": "git",
        "remote": "address",
        "local": "file",
        "inhouse": "index",
        "linked": "index",
    }
    assert (found["forked"]["commit"], found["inhouse"]["version"]) == (commit, "3.0rc1")
    assert found["remote"]["files"][0]["sha256"] == hashlib.sha256(remote.read_bytes()).hexdigest()
    assert (found["torchvision"]["version"], found["tiny"]["layer"]) == ("0.26.0+cu126", "extras")
    assert not any(word in project.text for word in ("://", "s3cret", index.host, str(tmp_path)))

    # Another host, after the branch has moved on.
    index.commit("forked", {"forked.py": "NAME = 'later'"})
    os.environ["IMAGESMITH_HOME"] = str(tmp_path / "elsewhere")
    (cell,) = api.render(project.matrix, arch=80, out=tmp_path / "out", locked=True).cells
    (archive,) = (cell.folder / "sources").iterdir()
    assert (
        subprocess.check_output(["tar", "-xOf", archive, "source/forked.py"])
        == b"NAME = 'forked'\n"
    )
    assert len(list((cell.folder / "wheels/extras-files").iterdir())) == 4
    assert not any(
        b"s3cret" in path.read_bytes() for path in cell.folder.rglob("*") if path.is_file()
    )

    wheels.wheel(project.folder / "dist", "local", "5.0", {"local.py": "changed"})
    assert project.refusal(locked=True).code == "lock-outdated"


def test_no_binary_takes_the_source(project):
    found = project.write(
        "requirements: r.txt",
        {"r.txt": "--no-binary indexed-ops\nindexed-ops\ntorch==2.11.0+cu126"},
    ).packages()
    assert (found["indexed-ops"]["layer"], found["indexed-ops"]["compiles"]) == ("built", "cuda")


def test_no_setup_script_runs_on_the_host(project, index, tmp_path):
    mark = tmp_path / "ran"
    script = f"open({str(mark)!r}, 'w')\nimport setuptools\nsetuptools.setup(name=input())"
    info = "Metadata-Version: 1.0\nName: elder\nVersion: 1.0\n"
    files = {"setup.py": script, "PKG-INFO": info, "elder.egg-info/PKG-INFO": info}
    wheels.archive(
        index.folders["simple"],
        "elder-1.0",
        files | {"elder.egg-info/requires.txt": "tiny\n[x]\nabsent"},
    )
    literal = (
        "import setuptools\nsetuptools.setup(name='plain', version='2', install_requires=['numpy'])"
    )
    repository, _ = index.commit("plain", {"setup.py": f"open({str(mark)!r}, 'w')\n{literal}"})
    found = project.write(f"pip: [elder, '{repository}']").versions()
    assert {"elder": "1.0", "plain": "2", "tiny": "1.0", "numpy": "1.0"}.items() <= found.items()

    backend = '[build-system]\nrequires = []\nbuild-backend = "get_interpreter_info"\n'
    backend += 'backend-path = ["."]'
    repository, _ = index.commit(
        "dynamic", {"pyproject.toml": backend, "get_interpreter_info.py": script}
    )
    finding = project.write(f"pip: ['{repository}']").refusal()
    assert finding.code == "engine-error" and "in a container" in finding.message
    assert not mark.exists()


def test_a_uv_lock_is_kept_exactly_and_exported(project, index, tmp_path):
    wheels.wheel(index.folders["simple"], "kept", "1")
    project.write(
        "project: .",
        pure_source("app", ["kept", "torch==2.11.0"], more="requires-python = '>=3.11'\n"),
    )
    env = Network.from_host().tool_env() | {
        "UV_DEFAULT_INDEX": f"{index.address()}/simple",
        "UV_NO_CACHE": "1",
    }
    subprocess.run([find_uv_bin(), "lock", "-q"], cwd=project.folder, env=env, check=True)
    wheels.wheel(index.folders["simple"], "kept", "2")
    exported = tmp_path / "other/pylock.toml"
    first = project.versions(pylock=exported)
    assert (first["kept"], first["torch"], project.plan().cells[0].framework) == (
        "1",
        "2.11.0",
        "torch",
    )
    assert "origin" not in project.text and "s3cret" not in exported.read_text()
    assert tomllib.loads(exported.read_text())["packages"][-1]["directory"] == {
        "path": "../project"
    }

    assert project.write(f"requirements: {exported}").versions(upgrade=True) == first
    wheels.wheel(index.folders["simple"], "kept", "1", {"kept.py": "replaced"})
    assert project.refusal(upgrade=True).code == "hash-mismatch"
    project.write("project: .", pure_source("app", ["kept>=2"]))
    with pytest.raises(
        api.InputError, match=r"uv\.lock is out of date: it does not satisfy kept>=2"
    ):
        project.lock()


@pytest.mark.parametrize(
    "files",
    [
        lambda needs: {"requirements.txt": "\n".join(needs)},
        lambda needs: pure_source("app", needs),
        lambda needs: {
            "setup.py": "from setuptools import setup\n"
            f"setup(name='app', version='1', install_requires={needs})"
        },
    ],
)
def test_an_export_never_outranks_its_sources(project, files):
    exported = project.folder / "pylock.toml"
    project.write("project: .", files(["tiny"])).lock(pylock=exported)
    after = project.write("project: .", files(["numpy"])).versions(pylock=exported)
    assert "numpy" in after and "tiny" not in after and "numpy" in exported.read_text()


def test_an_export_alone_is_a_project(project):
    project.write("pip: [tiny]").lock(pylock=project.folder / "pylock.toml")
    assert "tiny" in project.write("project: .", {"pyproject.toml": "[tool.ruff]"}).versions()


def test_an_export_does_not_replace_another_tools_lock(project):
    text = 'lock-version = "1.0"\ncreated-by = "pip"\npackages = [{name = "tiny", version = "1.0"}]'
    project.write("project: .", {"pylock.toml": text})
    finding = project.refusal(pylock=project.folder / "pylock.toml")
    assert "is not an export of imagesmith's" in finding.message
    assert (project.folder / "pylock.toml").read_text() == text


def test_a_pylock_with_extras(project):
    text = (
        'lock-version = "1.0"\nextras = ["more"]\n[[packages]]\nname = "numpy"\nversion = "1.0"\n'
    )
    text += """[[packages]]\nname = "tiny"\nversion = "1.0"\nmarker = "'more' in extras"\n"""
    assert "tiny" not in project.write("project: .", {"pylock.toml": text}).versions()
    assert "tiny" in project.versions(extra="more")


def test_a_change_to_the_code_or_the_version_leaves_the_lock_alone(project):
    project.write("project: .", pure_source("app", ["tiny"])).lock()
    before = json.loads(project.text)
    project.write("project: .", pure_source("app", ["tiny"], "2.0") | {"app.py": "changed"})
    assert project.lock(locked=True).cells and json.loads(project.text) == before


@pytest.mark.parametrize(
    ("output", "is_conflict"),
    [
        ("No solution found: Because a==1.401 depends on b==403", True),
        ("Failed to build `a`: The build backend returned an error", True),
        ("Failed to fetch: `https://h/a.whl` HTTP status client error (404 Not Found)", True),
        ("No solution found. hint: could not be queried (401 Unauthorized)", False),
        ("Request failed after 3 retries", False),
    ],
)
def test_only_the_network_is_blamed_on_the_network(output, is_conflict):
    assert (
        isinstance(failure_of(["a"], output, None, None, Network()), UnsatisfiableError)
        == is_conflict
    )
