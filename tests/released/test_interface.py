"""Every command, flag, variable, JSON field and name of the release still works."""

import pytest

from tests import internals
from tests.cli_runner import imagesmith
from tests.released import every_command, interface
from tests.released.conftest import KEY_PASSWORD, contains, expected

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


@pytest.mark.parametrize("command", expected("commands"))
def test_flags(command):
    released, today = expected("commands")[command], interface.commands()[command]
    assert [flag for flag in released if not contains(today.get(flag), released[flag])] == []
    assert not any(today[flag]["required"] for flag in today.keys() - released.keys())


@pytest.mark.parametrize("name", expected("api"))
def test_names_in_the_api(name):
    released, today = expected("api")[name], interface.names()[name]
    assert contains(today, released)
    added = today.get("parameters", {}).keys() - released.get("parameters", {}).keys()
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
        ("IMAGESMITH_KEY", "publish --to 127.0.0.1:1/cuda"),
        ("IMAGESMITH_PUBLIC_KEY", "verify 127.0.0.1:1/cuda:tag"),
    ],
)
def test_a_variable_is_read(stored, variable, words):
    ran = imagesmith(*words.split(), env={variable: "no-such-thing"})
    assert (ran.code, "no-such-thing" in ran.err) == (2, True)


@pytest.mark.parametrize("variable", ["IMAGESMITH_KEY_PASSWORD", "COSIGN_PASSWORD"])
def test_variables_for_the_password(stored, variable):
    ran = imagesmith("keygen", "--out", stored / "new", "--json", env={variable: KEY_PASSWORD})
    assert ran.json["has_password"]


@pytest.mark.engine
def test_exit_codes_and_json_fields(stored, loaded, restore_repository, index):
    today = every_command.answers(stored, loaded, restore_repository())
    for case, released in expected("json-fields").items():
        lost = set(released["fields"]) - set(today[case]["fields"])
        assert (case, today[case]["exit_code"], lost) == (case, released["exit_code"], set())


def test_json_fields_that_depend_on_the_host():
    assert "properties" in imagesmith("schema", "--json").json["json_schema"]
    doctor = imagesmith("doctor", "--json").json
    assert {"name", "status", "detail", "finding"} <= doctor["checks"][0].keys()
    assert {"code", "message", "remedy"} <= doctor["findings"][0].keys()
    host = {"gpus", "allowed", "trouble", "l4t", "driver", "engine", "folders"}
    assert host <= doctor["host"].keys()
