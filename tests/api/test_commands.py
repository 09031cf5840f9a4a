"""Each command is a function, and each of its flags is a keyword."""

import inspect

import pytest

from imagesmith import api
from imagesmith.cli.parser import make_parser
from tests.certify.records import store_record

COMMANDS = make_parser()._subparsers._group_actions[0].choices
ABOUT_OUTPUT = {
    "help",
    "json",
    "junit",
    "color",
    "verbose",
    "explain",
    "format",
    "require_certified",
    "exit_code",
}


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"completion"}))
def test_every_flag_is_a_keyword(command):
    function = getattr(api, command + "_" if command in ("list", "import") else command)
    flags = {action.dest for action in COMMANDS[command]._actions}
    assert flags - ABOUT_OUTPUT - {"more"} - inspect.signature(function).parameters.keys() == set()


@pytest.mark.tools
def test_init_lock_and_render(index, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert api.init(arch=80, framework="torch==2.11.0").archs == ("80",)
    locked = api.lock(cuda="13.0")
    assert (locked.lock.name, locked.errors) == ("imagesmith.lock", ())
    (cell,) = api.render(cuda="13.0", out="rendered", locked=True).cells
    assert cell.id == locked.cells[0].id and "FROM" in (cell.folder / "Dockerfile").read_text()
    assert capfd.readouterr() == ("", "")


def test_explain(tmp_path):
    log = tmp_path / "job.log"
    log.write_text("CUDA error: no kernel image is available for execution on the device")
    assert api.explain(log, gpu="H100").findings[0].code == "arch-not-built"


def test_doctor(own_record):
    assert "engine" in api.doctor().host and api.doctor().findings


def test_list_and_withdraw(own_record):
    digest = store_record()[0].image.config_digest
    assert [image.verdict for image in api.list_().images] == ["certified"]
    api.withdraw(digest, reason="a test")
    assert [image.verdict for image in api.list_(all=True).images] == ["certified", "withdrawn"]
