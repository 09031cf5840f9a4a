"""Extensions that a real nvcc compiles, checks that an image carries, and a warmed cache."""

import json
from pathlib import Path

import pytest

from imagesmith.engine.build_job import BuildJob
from tests import wheels
from tests.builder.test_build import TORCH, build
from tests.cli_runner import codes, imagesmith
from tests.engines import COMPILER, PYTHON_BASE, run_in

pytestmark = pytest.mark.engine

BASE = "imagesmith-test:no-compiler"
STACK = TORCH.replace(PYTHON_BASE, BASE) + "cuda: 12.6\n"


@pytest.fixture(scope="module", autouse=True)
def _base(docker, tmp_path_factory):
    """The build has to install a real compiler in it."""
    folder = tmp_path_factory.mktemp("base")
    (folder / "Dockerfile").write_text(f"FROM {PYTHON_BASE}\nRUN rm {COMPILER}\n")
    docker.build(BuildJob(folder, BASE, {}, offline=True), print)


def test_one_image_with_extensions_for_exactly_its_archs(docker, index, matrix, tmp_path):
    source = wheels.extension(tmp_path / "my ops é", "my-ops", needs=["tiny"])
    (source / "stale.o").write_text("of another build")
    (tmp_path / "mine.py").write_text("import torch\ndef check_one(gpu): pass")
    note = "a 'b' $(touch /x) `c` \\"
    listed = f"[{{source: my ops é, env: {{NOTE: {json.dumps(note)}}}}}, indexed-ops]"
    plain = docker.image(build(docker, matrix(STACK)).result["image"])
    path = matrix(STACK + f"pip: source-ops\ncombine: arch\nchecks: mine.py\nextensions: {listed}")
    ran = build(docker, path, "--arch", "80,90")
    first, second = ran.json["results"]
    assert (ran.code, first["verdict"], second["verdict"]) == (0, "inspected", "inspected"), ran.out
    assert first["image_id"] == second["image_id"] and first["image"].endswith("-sm80-sm90")

    certificate = json.loads(Path(second["certificate"]).read_text())
    kernels = [file for file in certificate["scan"]["files"] if file["path"].endswith("kernel.so")]
    assert [(f["role"], sorted(f["sass"]), f["ptx"]) for f in kernels] == [
        ("required", ["80", "90"], {})
    ] * 3
    assert docker.image(first["image"]).layers[: len(plain.layers)] == plain.layers
    assert certificate["own_checks"][0]["functions"] == ["check_one"]
    show = "import my_ops, indexed_ops, tiny; print(my_ops.NOTE)"
    assert run_in(docker, first["image"], "python", "-c", show) == note + "\n"
    left = "find / -xdev -name nvcc -o -name kernel.cu -o -name ninja.py -o -name mine.py"
    left += " 2>/dev/null"  # apt keeps folders that a root with no capabilities cannot read
    assert run_in(docker, first["image"], "sh", "-c", left) == "/opt/checks/mine.py\n"
    elsewhere = imagesmith("certify", first["image"], "--arch", 75, "--json")
    assert (elsewhere.result["verdict"], codes(elsewhere.result)[0]) == ("failed", "arch-not-built")


def test_extensions_that_would_not_work(docker, index, matrix, tmp_path):
    wheels.extension(tmp_path / "ops", "ops")
    silent = build(docker, matrix(STACK + "extensions: {source: ops, env: {NO_KERNELS: 1}}")).result
    assert (silent["verdict"], codes(silent)[0]) == ("failed", "cpu-only-build")
    needy = build(docker, matrix(STACK + "extensions: {source: ops, env: {NEEDS: tiny}}")).result
    assert needy["verdict"] == "error" and "Add that to `pip`" in needy["findings"][0]["message"]
