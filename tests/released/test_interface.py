"""Every command, flag, variable, JSON field and name of each release still works."""

import pytest

from tests import internals
from tests.cli_runner import imagesmith
from tests.released import every_command, interface
from tests.released.conftest import KEY_PASSWORD, contains, expected, for_each_entry

MIRRORS = {
    "IMAGESMITH_INDEX_URL": "index",
    "UV_DEFAULT_INDEX": "index",
    "UV_INDEX_URL": "index",
    "PIP_INDEX_URL": "index",
    "IMAGESMITH_EXTRA_INDEX_URL": "extra_indexes",
    "IMAGESMITH_TORCH_INDEX_URL": "torch_index",
    "IMAGESMITH_TORCH_GIT_URL": "torch_git",
    "IMAGESMITH_CONDA_CHANNEL": "conda_channel",
    "IMAGESMITH_APT_MIRROR": "apt_mirror",
    "IMAGESMITH_UBUNTU_MIRROR": "ubuntu_mirror",
}


@for_each_entry("commands")
def test_flags(release, name, released):
    today = interface.commands()[name]
    assert [flag for flag in released if not contains(today.get(flag), released[flag])] == []
    assert not any(today[flag]["required"] for flag in today.keys() - released.keys())


@for_each_entry("api")
def test_names_in_the_api(release, name, released):
    today = interface.names()[name]
    assert contains(today, released)
    if "parameters" in released:  # an answer is only read, so its constructor may be left out
        added = today["parameters"].keys() - released["parameters"].keys()
        assert [new for new in added if today["parameters"][new]["default"] == "required"] == []


@pytest.mark.parametrize("variable", MIRRORS)
def test_variables_for_mirrors(variable, monkeypatch):
    for other in MIRRORS:
        monkeypatch.delenv(other, raising=False)
    monkeypatch.setenv(variable, "http://127.0.0.1:1/mirror")
    assert "127.0.0.1:1/mirror" in internals.network_setting(MIRRORS[variable])


@pytest.mark.parametrize(
    ("variable", "words"),
    [
        ("IMAGESMITH_CA_BUNDLE", "lock"),
        ("IMAGESMITH_ENGINE", "clean --dry-run"),
        ("IMAGESMITH_KEY", "publish --to registry.example.com/cuda"),
        ("IMAGESMITH_PUBLIC_KEY", "verify registry.example.com/cuda:tag"),
    ],
)
def test_a_variable_is_read(stored, offline, variable, words):
    ran = imagesmith(*words.split(), env={variable: "no-such-thing"})
    assert (ran.code, "no-such-thing" in ran.err) == (2, True)


@pytest.mark.parametrize("variable", ["IMAGESMITH_KEY_PASSWORD", "COSIGN_PASSWORD"])
def test_variables_for_the_password(tmp_path, variable):
    ran = imagesmith("keygen", "--out", tmp_path / "new", "--json", env={variable: KEY_PASSWORD})
    assert ran.json["has_password"]


def test_variables_for_the_folders(stored, offline, monkeypatch):
    monkeypatch.delenv("IMAGESMITH_HOME")
    for name in ("state", "config", "cache"):
        (stored / name).mkdir(exist_ok=True)
        (stored / f"xdg-{name}").mkdir()
        (stored / name).rename(stored / f"xdg-{name}/imagesmith")
        monkeypatch.setenv(f"XDG_{name.upper()}_HOME", str(stored / f"xdg-{name}"))
    listed = imagesmith("list", "--all", "--json").json["images"]
    assert len(listed) == len(expected(stored, "list")["images"])
    assert imagesmith("plan", "--matrix=default", "--arch=H900").code == 0
    assert str(stored / "xdg-cache/imagesmith") in imagesmith("doctor", "--json").out


def test_the_variable_for_a_proxy(stored, offline):
    assert imagesmith("verify", "registry.example.com/cuda:tag").code == 3
    assert set(offline) == {"registry.example.com:443"}


@pytest.mark.engine
def test_exit_codes_and_json_fields(stored, loaded, restore_repository, index):
    cases = expected(stored, "json-fields")
    today = every_command.answers(stored, loaded, restore_repository(), cases)
    broken = {}
    for case, released in cases.items():
        lost = set(released["fields"]) - set(today[case]["fields"])
        if lost or today[case]["exit_code"] != released["exit_code"]:
            broken[case] = (today[case]["exit_code"], lost)
    assert broken == {}


def test_json_fields_that_depend_on_the_host():
    assert "properties" in imagesmith("schema", "--json").json["json_schema"]
    doctor = imagesmith("doctor", "--json").json
    assert {"name", "status", "detail", "finding"} <= doctor["checks"][0].keys()
    assert {"code", "message", "remedy"} <= doctor["findings"][0].keys()
    host = {"gpus", "allowed", "trouble", "l4t", "driver", "engine", "folders"}
    assert host <= doctor["host"].keys()
