"""Extensions and checks, as a matrix names them."""

import json

import pytest

from imagesmith.config.checks_file import read_check_files
from imagesmith.model.errors import InputError
from tests import wheels
from tests.cli_runner import imagesmith

TORCH = "frameworks: {torch: 2.11.0}\narch: 80\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("import torch\ndef test_a(gpu): pass", "no function"),
        (
            "import torch\ndef check_a(gpu): pass\ndef check_a(gpu): pass",
            ":3: check_a is defined twice",
        ),
        ("import torch\nclass A:\n def check_a(gpu): pass", ":3: check_a is not at the top"),
        ("import torch, jax\ndef check_a(gpu): pass", "which framework"),
        ("import torch\nFRAMEWORK = 'caffe'\ndef check_a(gpu): pass", "which framework"),
        ("import torch\ndef check_a(): pass", "must take one argument"),
        ("\ndef check_a(", r"mine.py:2"),
    ],
)
def test_checks_that_would_not_all_run(tmp_path, text, words):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(InputError, match=words):
        read_check_files([tmp_path / "mine.py"])


@pytest.mark.tools
def test_the_lock_keeps_compilers_and_sources_apart(index, matrix, tmp_path):
    wheels.extension(tmp_path / "ops", "ops", needs=["tiny"])
    (tmp_path / "r.txt").write_text("timm\n-c pins.txt")
    (tmp_path / "pins.txt").write_text("tiny<2")
    path = matrix(TORCH + "cuda: 12.6\nrequirements: r.txt\nextensions: [ops, indexed-ops]")
    assert imagesmith("lock", "--matrix", path).code == 0
    image, build = json.loads(path.with_suffix(".lock").read_text())["stacks"].values()
    assert {"tiny", "timm"} <= {p["name"] for p in image["packages"] if p["layer"] == "extras"}
    files = {p["name"]: (p["layer"], p["files"][0]["name"]) for p in build["packages"]}
    assert files["indexed-ops"] == ("extensions", "indexed_ops-1.0.tar.gz")
    assert files["ninja"][0] == "build" and "torch" not in files

    assert imagesmith("wheelhouse", "--matrix", path, "--out", tmp_path / "house").code == 0
    assert (tmp_path / "house/indexed_ops-1.0.tar.gz").exists()
    (tmp_path / "pins.txt").write_text("tiny<1")
    assert imagesmith("lock", "--matrix", path, "--locked").code == 1


@pytest.mark.tools
def test_a_folder_can_be_rendered_into_its_own_source(index, tmp_path):
    source = wheels.extension(tmp_path / "ops", "ops")
    (source / "imagesmith.yaml").write_text(TORCH + "cuda: 12.6\nextensions: .")
    for _ in range(2):
        assert imagesmith("render", "--out", "images", cwd=source).code == 0
    (copy,) = source.glob("images/*/extensions/ops")
    assert (copy / "kernel.cu").exists() and not (copy / "images").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("extensions: ./gone", "no pyproject.toml or setup.py"),
        ("extensions: nameless", "does not state its name"),
        ("extensions: {source: a, envv: {}}", "Did you mean 'env'"),
        ("extensions: [a, A]", "listed twice"),
        ("checks: ~nobody9/gone.py", "Cannot read"),
        ("combine: python", "cannot be combined"),
        ("platform: linux/s390x", "not a platform"),
    ],
)
def test_mistakes(matrix, tmp_path, line, words):
    (tmp_path / "nameless").mkdir()
    (tmp_path / "nameless/setup.py").write_text("setup(name=NAME)")
    ran = imagesmith("plan", "--matrix", matrix(TORCH + line))
    assert (ran.code, words in ran.err) == (2, True), ran.err
