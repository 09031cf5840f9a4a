"""What every command has in common, and `init` and `completion`."""

import os
import pty
import shlex
import shutil
import subprocess
from contextlib import suppress
from importlib.metadata import version

import pytest

from imagesmith._util import paths
from imagesmith.cli import main
from imagesmith.cli.parser import make_parser
from imagesmith.config.matrix_file import load_matrix
from imagesmith.config.starter import Found, starter_matrix
from imagesmith.gpu.discovery import Gpu, Host
from imagesmith.model.fleet import FleetGpu
from tests.certify.records import store_record
from tests.cli_runner import command, imagesmith
from tests.engines import unavailable
from tests.scan.made import library

COMMANDS = next(action.choices for action in make_parser()._actions if action.dest == "command")


def test_version():
    assert imagesmith("--version").out == f"imagesmith {version('imagesmith')}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_in_each_help_parses(name):
    example = COMMANDS[name].format_help().partition("example:\n")[2].partition(">")[0]
    assert make_parser().parse_args(shlex.split(example)[1:]).command == name


@pytest.mark.parametrize(("words", "hint"), [("biuld", "'build'"), ("plan --arhc 80", "'--arch'")])
def test_a_slip_gets_the_nearest_word(words, hint):
    ran = imagesmith(*words.split())
    assert (ran.code, f"Did you mean {hint}" in ran.err) == (2, True)


def in_a_terminal(arguments, **env):
    ours, theirs = pty.openpty()
    env = {k: v for k, v in os.environ.items() if "COLOR" not in k} | {"TERM": "xterm", **env}
    shown = b""
    with subprocess.Popen(command(*arguments), stdout=theirs, env=env), suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    return shown.decode()


def test_colour_is_for_a_terminal_that_wants_it(own_record):
    store_record()
    assert "32mcertified" in in_a_terminal(["list"])
    plain = in_a_terminal(["list"], NO_COLOR="1")
    assert "32m" not in plain and "certified" in plain
    piped = imagesmith("list").out
    assert "\x1b" not in piped and "certified" in piped


def test_a_bug_of_ours_does_not_look_like_a_verdict(monkeypatch, capsys):
    def broken():
        raise KeyError("token=hunter2")

    monkeypatch.setattr("imagesmith.api.schema", broken)
    assert main.main(["schema", "--json"]) == 3
    out, err = capsys.readouterr()
    log = (paths.state_dir() / "logs/internal-error.log").read_text()
    assert "internal-error" in out and "in broken" in log
    assert "Traceback" not in err and "hunter2" not in out + err + log


def test_init_writes_a_matrix_that_plans_and_replaces_none(tmp_path):
    (folder := tmp_path / "Mon Équipe").mkdir()
    ran = imagesmith("init", "--arch", "A100,9.0", "--framework", "pytorch==2.11.0,jax", cwd=folder)
    written = (folder / "imagesmith.yaml").read_text()
    cells = imagesmith("plan", "--json", cwd=folder).json["cells"]
    assert ran.code == 0 and {(cell["framework"], cell["arch"]) for cell in cells} == {
        (name, arch) for name in ("torch", "jax") for arch in ("80", "90")
    }
    assert imagesmith("init", cwd=folder).code == 2
    assert (folder / "imagesmith.yaml").read_text() == written


def test_init_says_when_it_guesses(tmp_path):
    assert "shows no GPU" in imagesmith("init", cwd=tmp_path).out


def test_a_starter_has_the_hosts_driver_and_examples_that_load(matrix):
    host = Host((Gpu(0, "GPU-1", "NVIDIA H100", 90, "580.178.04", 0, 1, 1),))
    text = starter_matrix("a", (FleetGpu(90),), {"torch": ["latest"]}, host, Found())
    for key in ("pip", "apt", "env", "exclude"):
        text = text.replace(f"# {key}:", f"{key}:")
    loaded = load_matrix(matrix(text))
    assert (loaded.arch, loaded.driver, loaded.apt) == ((90,), "580", ("git",))


COMPLETE = {
    "bash": 'source "$1"; COMP_WORDS=(imagesmith build --requ); COMP_CWORD=2\n'
    '$(complete -p imagesmith | grep -o "_shtab[a-z_]*"); echo "${COMPREPLY[@]}"',
    "fish": "source $argv[2]; complete -C 'imagesmith build --requ'",
    "zsh": "zmodload zsh/zpty; zpty z zsh -f; zpty -w z 'autoload compinit; compinit -Du'\n"
    'zpty -w z "eval \\"\\$(<$1)\\""\n'
    "zpty -wn z $'imagesmith build --requ\\t'; zpty -r z seen '*ire-certified*'; echo $seen",
}


@pytest.mark.parametrize("shell", COMPLETE)
def test_completion(tmp_path, shell):
    if not shutil.which(shell):
        unavailable(f"there is no {shell}")
    (tmp_path / "script").write_text(imagesmith("completion", shell).out)
    asking = [shell, "-c", COMPLETE[shell], "-", tmp_path / "script"]
    env = os.environ | {"HOME": str(tmp_path)}
    assert b"ire-certified" in subprocess.check_output(asking, env=env, timeout=60)


def test_junit_replaces_only_its_own_file(tmp_path):
    target = tmp_path / "kernels.so"
    target.write_bytes(library("80"))
    for _ in range(2):
        assert imagesmith("scan", target, "--arch=80", "--junit", tmp_path / "a.xml").code == 0
    ran = imagesmith("scan", target, "--arch=80", "--junit", target)
    assert ran.code == 2 and "did not write" in ran.err and target.read_bytes() == library("80")
