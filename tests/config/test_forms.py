"""A matrix as people and editors save it, and the limits on one."""

import json
import resource
import subprocess

import pytest
import yaml

from imagesmith.config.matrix_file import load_matrix
from imagesmith.model.errors import InputError
from tests.cli_runner import command, imagesmith, in_new_python

CLEAN = """\
arch: [80, 90]
python: [3.10]
cuda: [12.8]
frameworks:
  torch: [2.9.1]
  cupy: [latest]
pip: [pillow]
env: {OWNER: Zoë 🚀}
"""
FRAMEWORKS = "frameworks:\n  torch: [2.9.1]\n  cupy: [latest]"
ENCODINGS = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
FORMS = {
    **{name: CLEAN.replace("\n", "\r\n").encode(name) for name in ENCODINGS},
    "cr": CLEAN.replace("\n", "\r"),
    "no-last-newline": CLEAN.rstrip(),
    "ctrl-z": CLEAN + "\x1a",
    "joined": "\ufeff" + CLEAN.replace("pip:", "\ufeffpip:"),
    "latin-1-comment": "# café\n".encode("latin-1") + CLEAN.encode(),
    "markers": f"%YAML 1.2\n---\n{CLEAN}...\n",
    "closing-dashes": f"---\n{CLEAN}---\n",
    "fenced": f"```yaml\n{CLEAN}```\n",
    "indented": "".join(f"    {line}\n" for line in CLEAN.splitlines()),
    "no-break-spaces": CLEAN.replace("  ", "\u00a0\u00a0").replace("cuda: ", "cuda:\u00a0"),
    "idle-tabs": CLEAN.replace("cuda: [12.8]", "cuda:\t[12.8]\t\n\t\n\t# a note"),
    "tabs-and-quotes": CLEAN.replace("python: [3.10]", "python:\t'3.10'\t# Zoë's\town"),
    "smart-quotes": CLEAN.replace("3.10", "\u201c3.10\u201d"),
    "json": json.dumps(yaml.load(CLEAN, yaml.BaseLoader), indent="\t"),
    "json-with-tabs-after-keys": json.dumps(
        yaml.load(CLEAN, yaml.BaseLoader), separators=(",", ":\t")
    ),
    "nulls": CLEAN + "base: null\ndriver: ~\napt: []\n",
    "single-values": CLEAN.replace("[80, 90]", "80, 90").replace("[", "").replace("]", ""),
    "dotted-archs": CLEAN.replace("[80, 90]", "[8.0, '9.0']"),
    "named-archs": CLEAN.replace("[80, 90]", "[SM_80, H100]"),
    "wheel-tags": CLEAN.replace("12.8", "cu128").replace("3.10", "cp310"),
    "wildcard": CLEAN.replace("3.10", "3.10.x"),
    "pins": CLEAN.replace(FRAMEWORKS, "frameworks: [pytorch==2.9.1, cupy]"),
    "dashes": CLEAN.replace(FRAMEWORKS, "frameworks:\n- torch: 2.9.1\n- cupy:"),
    "anchors": "x-gpus: &gpus [80, 90]\n" + CLEAN.replace("arch: [80, 90]", "arch: *gpus"),
}


@pytest.mark.parametrize("form", FORMS)
def test_it_means_what_the_clean_file_does(matrix, form):
    loaded = load_matrix(matrix(FORMS[form]))
    assert (loaded.arch, loaded.python, loaded.cuda) == ((80, 90), ("3.10",), ("12.8",))
    assert loaded.model_dump() == load_matrix(matrix(CLEAN)).model_dump()


def test_a_tab_in_quotes_stays(matrix):
    loaded = load_matrix(matrix("frameworks: torch\nenv:\t{A:\t'it''s:\t#',\tB: \"\\\",\t\"}"))
    assert dict(loaded.env) == {"A": "it's:\t#", "B": '",\t'}


@pytest.mark.parametrize("value", ["\u201cquoted\u201d", "it\u2019s", "a\tb", "a\xa0b"])
def test_a_value_of_env_is_not_altered(matrix, value):
    loaded = load_matrix(matrix(f"frameworks: torch\nenv:\n  A: {value}\n  B: '{value}'"))
    assert dict(loaded.env) == {"A": value, "B": value}


def test_only_takes_commas():
    cells = imagesmith("plan", "--arch", 80, "--only", "torch*, cupy*", "--json").json["cells"]
    assert [cell["framework"] for cell in cells] == ["torch", "cupy"]


def test_a_zero_at_the_end_counts(matrix):
    assert load_matrix(matrix("frameworks: torch\ncuda: [12.10, 12.1]")).cuda == ("12.10", "12.1")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CLEAN.encode("latin-1", "ignore"), ":8: this is not UTF-8"),
        (CLEAN + "---\narch: 86", ":10: a second document"),
        (CLEAN + "arch: 86", ":9: the key 'arch' is given twice"),
        (CLEAN.replace("  cupy", "\tcupy"), ":6: indent with spaces"),
        (CLEAN.replace("frameworks", "framework"), ":4: unknown key 'framework'. Did you mean"),
        (CLEAN.replace("cupy", "pytorch"), ":4: frameworks: a framework is named twice"),
        (CLEAN.replace("3.10", "3.10.4"), ":2: python: give 3.10"),
        (CLEAN.replace("[pillow]", "[pillow"), "from line 7"),
        (CLEAN.replace("pillow", "pil\x1blow"), ":7: it has the control character"),
        (CLEAN + 'checks: "\\ud800"', ":9: an escape is half"),
        (CLEAN + 'checks: "\\U0011FFFF"', ":9: an escape names no"),
        (CLEAN + "checks: a\tb", r":9: checks: 'a\tb' is not the name of a file"),
        ("frameworks:\n", ":1: frameworks: it is empty"),
        ("", ":1: the matrix has no keys"),
        ("- torch", ":1: the matrix has no keys"),
    ],
)
def test_what_cannot_be_read_gets_its_line(matrix, text, expected):
    with pytest.raises(InputError) as raised:
        load_matrix(matrix(text))
    assert expected in str(raised.value)


def test_a_path_with_spaces_and_accents(tmp_path, matrix):
    (folder := tmp_path / "Mes données (2)").mkdir()
    (folder / "é s.txt").write_bytes("pillow\r\n".encode("utf-16"))
    path = matrix(f"name: vision\n{CLEAN}requirements: é s.txt", f"{folder.name}/ma matrice.yaml")
    ran = in_new_python("plan", "--matrix", path, env={"LC_ALL": "C"})
    assert (ran.code, ran.out) == (0, imagesmith("plan", "--matrix", matrix(CLEAN)).out)


def doubling(first):
    lines = [f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 18)]
    return "\n".join([f"x-0: &a0 {first}", *lines])


VERSIONS = [f"{major}.{minor}" for major in range(1, 20) for minor in range(30)]
TOO_MUCH = {
    "size": ("#" * 1_000_001, "larger than 1 MB"),
    "depth": ("a: " + "[" * 400_000, "nested more than 20"),
    "values": ("a: [" + "1," * 300_000 + "]", "more than 100,000 values"),
    "aliases": (doubling("x"), "more than 100,000 values"),
    "text": (doubling("x" * 500_000), "more than 10,000,000 characters"),
    "cells": (f"arch: 80\ncuda: {VERSIONS}\nframeworks: {{torch: {VERSIONS}}}", "200,000"),
}


def plan_in_little_memory(path):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))

    return subprocess.run(
        command("plan", "--matrix", path), capture_output=True, text=True, preexec_fn=limit
    )


@pytest.mark.parametrize("what", TOO_MUCH)
@pytest.mark.tools
def test_past_a_limit(matrix, what):
    text, words = TOO_MUCH[what]
    done = plan_in_little_memory(matrix(text))
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_file_with_no_end():
    assert "larger than 1 MB" in plan_in_little_memory("/dev/zero").stderr
