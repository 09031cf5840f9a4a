"""Extensions that a real nvcc compiles, checks that an image carries, and a warmed cache."""

import json
from pathlib import Path

import pytest

from imagesmith.builder.warm_cache import warm_image
from imagesmith.certify.certifier import Certifier
from imagesmith.engine.interface import BuildJob
from imagesmith.gpu.discovery import Gpu, Host
from imagesmith.model.cell import Axes
from imagesmith.model.labels import cell_labels
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.interface import Options
from imagesmith.suite import harvest
from tests import wheels
from tests.builder.test_build import TORCH, build
from tests.certify.records import captured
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


def test_warming_makes_a_new_image_and_runs_the_gpu_once(engine, derive, tmp_path, monkeypatch):
    labels = cell_labels("m", Axes((("jittor", "1.3.11"),), "12.4", "8", "3.12", 90))
    lines = [f'LABEL {name}="{value}"' for name, value in labels.items()]
    tag = derive(PYTHON_BASE, *lines, f"RUN mkdir -m777 /opt/jittor # {engine.name}", "USER 4321")
    cache, runs = tmp_path / "cache", []

    def exercise(self, request, gpu, wanted, report):
        (cache / "jit").mkdir(parents=True)
        (cache / "old").write_text("old")
        before = harvest.snapshot(cache)
        (cache / "jit/op.so").write_text("kernel")
        wanted.archive = b"".join(map(harvest.base64.b64decode, harvest.additions(cache, before)))
        runs.append(request.image.id)
        return captured("torch").record

    monkeypatch.setattr(ContainerRunner, "exercise", exercise)
    cold = engine.image(tag)
    without_gpu = Certifier(engine, ContainerRunner(engine, Host()), Options())
    assert warm_image(without_gpu, cold, tag, print) is cold
    host = Host((Gpu(0, "GPU-1", "H100", 90, "580", 0, 1, 1),))
    certifier = Certifier(engine, ContainerRunner(engine, host), Options())
    warmed = warm_image(certifier, cold, tag, print)
    assert engine.image(tag).id == warmed.id != cold.id
    use = "cd /opt/jittor; echo more >>jit/op.so; touch jit/new; cat jit/op.so; ls"
    assert run_in(engine, tag, "sh", "-c", use) == "kernelmore\njit\n"
    assert warm_image(certifier, warmed, tag, print) is warmed
    assert (warm_image(certifier, cold, tag, print).id, runs) == (warmed.id, [cold.id])
