"""A setting that changes what a tool installs is followed, or refused by its name."""

import json

import pytest

from imagesmith import api
from tests import wheels
from tests.resolve.judges import chosen_by_pip, installed_by, locked, restore_uv_lock
from tests.wheels import pure_source

pytestmark = pytest.mark.tools

HEAD = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.10'\n"
POETRY = "[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = '^3.10'\n"
PRIVATE = "[[tool.uv.index]]\nname = 'c'\nurl = 'ADDRESS/private'\n"
FROM_PRIVATE = f"[tool.uv.sources]\nourcorp = {{index = 'c'}}\n{PRIVATE}explicit = true\n"


@pytest.fixture
def served(index, uv):
    """`early` has a pre-release, `either` has a wheel and source, and `later` newer source."""
    public = index.folders["simple"]
    for name in ("early", "either", "later"):
        wheels.wheel(public, name, "1.0")
    wheels.wheel(public, "early", "2.0rc1")
    wheels.wheel(public, "user", "1.0", requires=["ourcorp"])
    wheels.wheel(index.folders["private"], "ourcorp", "1.0")
    for name, version in (("either", "1.0"), ("later", "2.0")):
        wheels.archive(public, f"{name}-{version}", pure_source(name, version=version))
    return index


def write(project, index, files):
    address = index.address()
    texts = {name: text.replace("ADDRESS", address) for name, text in files.items()}
    return project.write("project: .", texts)


def built(project, **flags):
    packages = project.packages(**flags)
    return [name for name, package in packages.items() if package["layer"] == "built"]


@pytest.mark.parametrize(
    ("needs", "settings", "expected"),
    [
        (
            "strict",
            "[[tool.uv.dependency-metadata]]\nname = 'strict'\nrequires-dist = ['right']",
            {"strict": "1.0", "right": "1.0"},
        ),
        ("early", "prerelease-package = {early = 'allow'}", {"early": "2.0rc1"}),
        ("later", "no-build-package = ['later']", {"later": "1.0"}),
        ("later", "no-build = true", {"later": "1.0"}),
        ("ourcorp", f"no-sources = true\n{FROM_PRIVATE}", {"ourcorp": "9.0"}),
        ("ourcorp", f"index-strategy = 'unsafe-best-match'\n{PRIVATE}", {"ourcorp": "9.0"}),
        (
            "user",
            f"override-dependencies = ['ourcorp']\n{FROM_PRIVATE}",
            {"user": "1.0", "ourcorp": "1.0"},
        ),
        ("left", "upgrade-package = ['left<2']", {"left": "1.0"}),
        ("left", "no-such-setting = 1\n[tool.uv.pip]\nresolution = 'lowest'", {"left": "2.0"}),
    ],
)
def test_uvs_settings(project, served, uv, needs, settings, expected):
    text = f"{HEAD}dependencies = ['{needs}']\n[tool.uv]\n{settings}"
    write(project, served, {"pyproject.toml": text})
    assert locked(project) == installed_by(uv, project) == expected


def test_a_uv_toml_replaces_the_settings_in_pyproject(project, served, uv):
    text = f"{HEAD}dependencies = ['early', 'left']\n[tool.uv]\nresolution = 'lowest'\n"
    write(project, served, {"pyproject.toml": text, "uv.toml": "prerelease = 'allow'"})
    assert locked(project) == installed_by(uv, project) == {"early": "2.0rc1", "left": "2.0"}


def test_uvs_settings_beside_a_requirements_file(project, served, uv):
    text = "[tool.uv]\noverride-dependencies = ['left>=2']\n[tool.uv.pip]\nprerelease = 'allow'"
    write(project, served, {"pyproject.toml": text, "requirements.txt": "strict\nearly"})
    by_uv = uv("pip", "compile", "requirements.txt", "--no-header", "--no-annotate")
    assert locked(project) == dict(line.split("==") for line in by_uv.split())
    assert "left==2.0" in by_uv and "2.0rc1" in by_uv


@pytest.mark.parametrize("setting", ["no-binary = true", "no-binary-package = ['either']"])
def test_source_is_built_with_and_without_a_uv_lock(project, served, uv, setting):
    text = f"{HEAD}dependencies = ['either']\n[tool.uv]\n{setting}"
    assert built(write(project, served, {"pyproject.toml": text})) == ["either"]
    installed_by(uv, project)
    restore_uv_lock(project)
    assert built(project, upgrade=True) == ["either"]


@pytest.mark.parametrize(
    "files",
    [
        {
            "pyproject.toml": f"{POETRY}either = '*'",
            "poetry.toml": "installer.no-binary = 'either'",
        },
        {"Pipfile": "[packages]\neither = {version = '*', no_binary = true}"},
        {"Pipfile.lock": '{"default": {"either": {"version": "==1.0", "no_binary": true}}}'},
        {
            "pyproject.toml": f"{HEAD}dependencies = ['either']\n"
            "[tool.pdm.resolution]\nno-binary = 'either'"
        },
    ],
    ids=["poetry", "pipfile", "pipenv's lock", "pdm"],
)
def test_other_tools_ask_for_source(project, served, files):
    assert built(write(project, served, files)) == ["either"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"pyproject.toml": POETRY + "early = {version = '*', allow-prereleases = true}"},
            {"early": "2.0rc1"},
        ),
        ({"requirements.txt": "--all-releases early\nearly"}, {"early": "2.0rc1"}),
        (
            {
                "pyproject.toml": f"{HEAD}dependencies = ['strict']\n[tool.pdm.resolution]\n"
                "excludes = ['spare']\noverrides = {left = '2.0'}"
            },
            {"strict": "1.0", "left": "2.0"},
        ),
    ],
)
def test_other_tools_steer_versions(project, served, files, expected):
    assert locked(write(project, served, files)) == expected


def test_pip_prefers_an_older_wheel(project, served):
    write(project, served, {"requirements.txt": "--prefer-binary\nlater"})
    assert locked(project) == chosen_by_pip(project, served) == {"later": "1.0"}


@pytest.mark.parametrize(
    ("files", "version"),
    [
        (
            {
                "requirements.txt": "-i ADDRESS/private\nourcorp\nleft\n"
                "--extra-index-url https://pypi.org/simple"
            },
            "1.0",
        ),
        (
            {
                "pyproject.toml": f"{HEAD}dependencies = ['ourcorp', 'left']\n"
                f"[[tool.uv.index]]\nurl = 'https://pypi.org/simple'\n{PRIVATE}"
            },
            "9.0",
        ),
    ],
    ids=["after the main index", "before an extra index"],
)
def test_pypi_keeps_the_place_that_the_files_give_it(project, served, files, version):
    assert locked(write(project, served, files)) == {"ourcorp": version, "left": "2.0"}


def test_the_tools_of_a_build(project, served):
    text = f"""{HEAD}dependencies = ['later', 'ourcorp<9']
        [tool.uv]
        build-constraint-dependencies = ['left<2']
        extra-build-dependencies = {{later = ['left'], other = ['spare']}}
        {FROM_PRIVATE}"""
    write(project, served, {"pyproject.toml": text}).lock()
    stacks = json.loads(project.text)["stacks"]
    (tools,) = [stack["packages"] for name, stack in stacks.items() if name.endswith("+later")]
    assert [(tool["name"], tool["version"]) for tool in tools] == [("left", "1.0")]
    text = text.replace("['left']", "[{requirement = 'left', match-runtime = true}]")
    assert (
        "the image has none" in write(project, served, {"pyproject.toml": text}).refusal().message
    )


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"uv.toml": "[pip]\nno-deps = true"}, "uv.toml:2: .* uv's setting `no-deps`"),
        ({"uv.toml": "torch-backend = 'xpu'"}, "uv.toml:1: .*`torch-backend`"),
        ({"Pipfile": "[pipenv]\nnew_rule = 1\n[packages]\nleft = '*'"}, "Pipfile:2: .*`new_rule`"),
        ({"Pipfile": "[packages]\nleft = {skip_resolver = true}"}, "`skip_resolver`"),
        (
            {
                "pyproject.toml": f"{POETRY}left = '*'",
                "poetry.toml": "[solver]\nmin-release-age-exclude-source = 'c'",
            },
            "poetry.toml:2: .*`min-release-age-exclude-source`",
        ),
        (
            {
                "pyproject.toml": f"{HEAD}dependencies = ['left']\n[tool.uv.sources]\n"
                "left = {git = 'http://127.0.0.1:1/left', lfs = true}"
            },
            "pyproject.toml:7: .*`lfs`",
        ),
    ],
)
def test_a_setting_that_is_not_followed_is_named(project, index, files, words):
    if "uv.toml" in files:
        files = files | {"requirements.txt": "left"}
    with pytest.raises(api.InputError, match=words):
        write(project, index, files).lock()


def test_a_folder_or_an_address_for_another_system(project, served):
    files = {f"mac/{name}": text for name, text in pure_source("mac").items()}
    lines = "left\n./mac ; sys_platform == 'darwin'\ngit+ADDRESS/nowhere ; os_name == 'nt'"
    assert locked(write(project, served, files | {"requirements.txt": lines})) == {"left": "2.0"}
    assert "+mac" not in project.text
