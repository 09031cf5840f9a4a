"""A private index is used wherever uv or pip would find it named. Both tools are the judges."""

import re
import subprocess
import sys

import pytest
from uv import find_uv_bin

from imagesmith import api
from imagesmith._util.index_settings import read_index_settings
from imagesmith._util.network import Network
from tests import wheels
from tests.index import PASSWORD
from tests.wheels import write_files

pytestmark = pytest.mark.tools

ENTRY = "[[index]]\nname = 'corp'\nurl = '{url}'\n"
PIP_CONF = "[install]\nextra_index_url =\n  {url}\n"
LOGIN = {"UV_INDEX_CORP_USERNAME": "builder", "UV_INDEX_CORP_PASSWORD": PASSWORD}
WAYS = {
    "uv.toml": ({}, {"project/uv.toml": ENTRY}),
    "a parent's uv.toml": ({}, {"uv.toml": "[pip]\nextra-index-url = ['{url}']"}),
    "the user's uv.toml": (LOGIN, {"user/uv/uv.toml": ENTRY.replace("{url}", "{bare}")}),
    "the system's uv.toml": ({"UV_NO_SYSTEM_CONFIG": "0"}, {"system/uv/uv.toml": ENTRY}),
    "UV_CONFIG_FILE": ({"UV_CONFIG_FILE": "{root}/a.toml"}, {"a.toml": ENTRY}),
    "UV_INDEX": ({"UV_INDEX": "corp={bare}", **LOGIN}, {}),
    "UV_EXTRA_INDEX_URL": ({"UV_EXTRA_INDEX_URL": "{url}"}, {}),
    "UV_FIND_LINKS": ({"UV_FIND_LINKS": "{folder}"}, {}),
    "PIP_EXTRA_INDEX_URL": ({"PIP_EXTRA_INDEX_URL": "{url}"}, {}),
    "PIP_FIND_LINKS": ({"PIP_FIND_LINKS": "{root}/absent {folder}"}, {}),
    "pip.conf": ({"PIP_CONFIG_FILE": "{root}/pip.conf"}, {"pip.conf": PIP_CONF}),
}


@pytest.fixture
def name_it(index, tmp_path, monkeypatch):
    """Both indexes have `namesake`. The public one has the higher version."""
    wheels.wheel(index.folders["simple"], "namesake", "9.0")
    wheels.wheel(index.folders["simple"], "needs-namesake", "1.0", requires=["namesake"])
    wheels.wheel(index.folders["private"], "namesake", "1.0")
    wheels.wheel(tmp_path / "links", "namesake", "1.0")
    places = {"url": f"{index.address()}/private", "bare": f"https://{index.host}/private"}
    places |= {"root": tmp_path, "folder": tmp_path / "links"}
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))

    def apply(variables, files):
        write_files(tmp_path, {name: text.format(**places) for name, text in files.items()})
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(**places))

    return apply


@pytest.mark.parametrize("way", WAYS)
def test_a_private_package_replaces_its_public_namesake(project, name_it, index, way):
    project.write("project: .", {"requirements.txt": "needs-namesake"})
    assert project.versions()["namesake"] == "9.0"
    name_it(*WAYS[way])
    assert project.refusal(locked=True).code == "lock-outdated"
    assert project.versions()["namesake"] == "1.0"
    assert not any(word in project.text for word in ("s3cret", index.host))
    index.requests.clear()
    assert project.lock(locked=True).cells and index.requests == []


def test_an_index_added_to_a_requirements_file_drops_the_old_pin(project, name_it):
    assert (
        project.write("requirements: r.txt", {"r.txt": "namesake"}).versions()["namesake"] == "9.0"
    )
    name_it({}, {"project/r.txt": "--extra-index-url {url}\nnamesake"})
    assert project.versions()["namesake"] == "1.0"


def test_a_new_main_index_is_checked_against_the_lock(project, name_it, index):
    wheels.wheel(index.folders["private"], "pip", "1.0")
    assert project.write("pip: [namesake]").versions()["namesake"] == "9.0"
    name_it({}, {"project/uv.toml": "index-url = '{url}'"})
    try:
        assert project.versions()["namesake"] == "1.0"
    finally:
        (index.folders["private"] / "pip-1.0-py3-none-any.whl").unlink()


@pytest.mark.parametrize("way", ["UV_INDEX", "PIP_EXTRA_INDEX_URL"])
def test_a_version_that_the_private_index_lacks_is_not_taken_from_pypi(project, name_it, way):
    name_it(*WAYS[way])
    finding = project.write("pip: ['namesake>=2']").refusal()
    assert finding.code == "unresolvable" and "s3cret" not in finding.message


def test_the_same_version_comes_from_the_private_index(project, name_it, index, tmp_path):
    wheels.wheel(index.folders["simple"], "twin", "1.0", {"twin.py": "public"})
    private = wheels.wheel(index.folders["private"], "twin", "1.0", {"twin.py": "private"})
    project.write("pip: [twin]").lock()
    name_it(*WAYS["PIP_EXTRA_INDEX_URL"])
    (cell,) = api.render(project.matrix, arch=80, out=tmp_path / "out").cells
    (fetched,) = cell.folder.rglob("twin-*.whl")
    assert fetched.read_bytes() == private.read_bytes()
    files = [path for path in cell.folder.rglob("*") if path.is_file()]
    assert not any(b"s3cret" in path.read_bytes() for path in files)


def test_a_cache_of_public_wheels_changes_nothing(project, index, tmp_path, monkeypatch):
    before = project.write("pip: [fast-ops, torch==2.11.0]").packages()
    cache = tmp_path / "cache"
    wheels.wheel(cache, "torch", "2.11.0+cpu")
    copied = "fast_ops-1.0-py3-none-any.whl"
    public = index.folders["simple"] / copied
    (cache / copied).write_bytes(public.read_bytes())
    monkeypatch.setenv("PIP_FIND_LINKS", str(cache))
    assert project.packages(locked=True) == before == project.packages(upgrade=True)


def test_a_lock_holds_on_another_host_with_the_same_index(project, name_it, tmp_path, monkeypatch):
    name_it(*WAYS["PIP_EXTRA_INDEX_URL"])
    before = project.write("pip: [needs-namesake]").packages()
    monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path / "elsewhere"))
    assert project.packages(locked=True) == before


def test_a_private_index_that_is_down_is_not_passed_over(project, name_it):
    name_it({"PIP_EXTRA_INDEX_URL": "http://127.0.0.1:1/private"}, {})
    assert project.write("pip: [namesake]").refusal().code == "index-unreachable"


def test_a_build_gets_uvs_indexes_in_its_secret(name_it, index):
    name_it(*WAYS["UV_INDEX"])
    assert f"EXTRA_INDEX_URL={index.address()}/private\n" in Network.from_host().as_shell()


def _index(name, more=""):
    return f"[[index]]\nname = '{name[-1]}'\nurl = 'http://127.0.0.1:1/{name}'\n{more}\n"


FILES = {
    "a/uv.toml": "extra-index-url = ['http://127.0.0.1:1/px']\n"
    + _index("pa")
    + _index("pe", "explicit = true"),
    "a/pyproject.toml": _index("hidden").replace("[[index", "[[tool.uv.index"),
    "a/b/pyproject.toml": "[project]\nname = 'b'\nversion = '1'",
    "a/b/r.txt": "",
    "user/uv/uv.toml": _index("ua") + _index("ub") + _index("ud", "default = true"),
    "system/uv/uv.toml": "index-url = 'http://127.0.0.1:1/sd'\n" + _index("sc"),
    "other.toml": _index("other"),
}


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"UV_NO_CONFIG": "1", "UV_INDEX_URL": "http://127.0.0.1:1/main"},
        {"UV_CONFIG_FILE": "../../other.toml", "UV_DEFAULT_INDEX": "m=http://127.0.0.1:1/main"},
        {"UV_INDEX": "b=http://127.0.0.1:1/e1 http://127.0.0.1:1/e2"},
        {"UV_EXTRA_INDEX_URL": "http://127.0.0.1:1/e3", "UV_INDEX": "c"},
    ],
)
def test_the_order_is_uvs(name_it, tmp_path, monkeypatch, variables):
    name_it({"UV_NO_SYSTEM_CONFIG": "0", **variables}, FILES)
    monkeypatch.delenv("IMAGESMITH_INDEX_URL")
    monkeypatch.chdir(tmp_path / "a/b")
    command = "pip compile r.txt --offline --no-cache --no-header --emit-index-url --python"
    printed = subprocess.check_output([find_uv_bin(), *command.split(), sys.executable], text=True)
    settings = read_index_settings(tmp_path / "a/b")
    ours = [settings.main, *(index.url for index in settings.extras)]
    assert ours == re.findall(r"index-url (\S+)", printed)


@pytest.mark.parametrize("variables", [{}, {"PIP_EXTRA_INDEX_URL": "http://127.0.0.1:1/env"}])
def test_the_order_is_pips(name_it, tmp_path, monkeypatch, variables):
    system = "[global]\nindex-url = http://127.0.0.1:1/a\nextra-index-url = http://127.0.0.1:1/b\n"
    user = "[install]\nextra_index_url = http://127.0.0.1:1/c\n  http://127.0.0.1:1/d\n" + system
    name_it(variables, {"system/pip/pip.conf": system, "user/pip/pip.conf": user})
    for name in ("IMAGESMITH_INDEX_URL", "PIP_CONFIG_FILE"):
        monkeypatch.delenv(name)
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "--retries=0", "pip"]
    printed = subprocess.check_output(command, text=True)
    settings = read_index_settings(None)
    ours = ", ".join([settings.main, *(index.url for index in settings.extras)])
    assert f"Looking in indexes: {ours}\n" in printed
