"""Work that is done once: downloads, layers, builds and inspections."""

import json
import shutil
import subprocess
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import pytest

from imagesmith import api
from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith.builder import dockerfile_builder
from imagesmith.engine.build_job import BuildJob
from imagesmith.resolve import fetch
from tests import wheels
from tests.builder.test_build import TORCH, build
from tests.cli_runner import imagesmith
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE, run_in
from tests.registries import BASIC, RealRegistry
from tests.resolve.test_wheel_stubs import publish_engine

pytestmark = pytest.mark.engine


def forget(engine, results):
    """As on a host that has never built them."""
    for result in results:
        subprocess.run([engine.program(), "rmi", "--force", result["image_id"]], check=True)
    kind = "builder" if engine.name == "docker" else "image"
    prune = [engine.program(), kind, "prune", "--force", *["--all"] * (kind == "builder")]
    subprocess.run(prune, check=True)


@pytest.mark.parametrize(
    "trouble",
    [None, *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("damaged", "unreachable"))],
)
def test_a_wheel_that_the_resolver_has_read_is_not_downloaded_again(
    docker, index, matrix, monkeypatch, trouble
):
    name = f"read_once_{trouble}".lower()
    wheel = wheels.wheel(index.folders["simple"], name, "1.0", tag=wheels.LINUX)
    path = matrix(f"arch: 80\nbase: {PYTHON_BASE}\npip: [{name}]")
    api.lock(path)
    if trouble == "damaged":
        fetch.cached(fetch.file_sha256(wheel), wheel.name).write_text("cut short")
    if trouble == "unreachable":  # as for an engine on another machine
        nowhere = nullcontext("http://127.0.0.1:1/wheels/")
        monkeypatch.setattr(dockerfile_builder, "serving_cached_wheels", lambda pins: nowhere)
    index.requests.clear()
    (result,) = api.build(path, engine="docker", builder="dockerfile").results
    assert index.requests.count(f"/simple/{wheel.name}") == (1 if trouble else 0)
    assert run_in(docker, result.image, "python", "-c", f"import {name}; print(1)") == "1\n"


@pytest.mark.slow
def test_a_setup_script_whose_own_pip_finds_its_packages_is_built(
    docker, index, matrix, monkeypatch
):
    folder = index.folders["private"]
    publish_engine(folder)
    monkeypatch.setenv("IMAGESMITH_EXTRA_INDEX_URL", f"{index.address()}/private")
    monkeypatch.delenv("IMAGESMITH_INDEX_URL")  # for the real pip and setuptools
    path = matrix(f"arch: 80\nbase: {PYTHON_BASE}\npip: [made-engine]")
    image = build(docker, path).result["image"]
    assert run_in(docker, image, "python", "-c", "import made_engine, made_engine_libs") == ""


def test_nothing_is_downloaded_built_or_inspected_twice(docker, index, matrix):
    text = TORCH.replace("2.11.0", "2.11") + "python: [3.10, 3.11]\nenv: {NOTE: once}\n"
    path, archs = matrix(text), ("--arch", "80,90")
    forget(docker, [])
    assert imagesmith("lock", "--matrix", path, *archs).code == 0
    index.requests.clear()
    first = build(docker, path, *archs).json["results"]
    assert set(Counter(name for name in index.requests if ".whl" in name).values()) <= {1}

    index.requests.clear()
    again = build(docker, path, *archs).json["results"]
    reused = [new | {"reused": False, "ran_at": None} for new in again if new["reused"]]
    assert reused == first and index.requests == []
    assert "nothing has changed" in Path(again[0]["log"]).read_text()
    assert not build(docker, path, "--python", "3.11", "--force").result["reused"]

    more = build(docker, matrix(text + "pip: tiny"), "--python", "3.11").result
    assert docker.image(more["image"]).layers[:-1] == docker.image(first[1]["image_id"]).layers
    assert "+ torch" not in Path(more["log"]).read_text() and not more["reused"]


@PODMAN_IS_SLOW
def test_an_image_made_from_its_twin_is_as_its_dockerfile_makes_it(engine, index, matrix):
    path = matrix(TORCH + "env: {CUDAARCHS: mine}")
    twin = build(engine, path, "--arch", "80,90").json["results"][1]
    shutil.rmtree(paths.cache_dir() / "built")
    images = [twin, build(engine, path, "--arch", "90").result]
    first, second = (engine.image(result["image_id"]) for result in images)
    assert (first.env, first.labels, first.layers) == (second.env, second.labels, second.layers)
    assert (first.env["TORCH_CUDA_ARCH_LIST"], first.env["CUDAARCHS"]) == ("9.0", "mine")


@pytest.mark.slow
def test_a_rebuild_gives_the_same_layers(engine, index, matrix, tmp_path):
    path = matrix(TORCH + "python: 3.12\npip: tiny\napt: file")
    rendered = imagesmith(
        "render", "--matrix", path, "--engine", engine.name, "--out", tmp_path, "--json"
    )
    (tmp_path / "network").write_text((network := Network.from_host()).as_shell())
    secrets = {"network": tmp_path / "network", "ca": network.trusted()}
    folder, layers = Path(rendered.json["cells"][0]["folder"]), []
    text = (dockerfile := folder / "Dockerfile").read_text()
    for attempt in range(2):
        # So that no step comes from the cache.
        changed = text.replace(" sh /", f" TRY={attempt} sh /")
        dockerfile.write_text(
            changed.replace("\nCOPY --from=python", f"\nENV TRY={attempt}\nCOPY --from=python")
        )
        log = []
        layers.append(
            engine.built(
                BuildJob(folder, "imagesmith-test:again", secrets, False), log.append
            ).layers
        )
        assert any("+ torch" in line for line in log)
    assert layers[0] == layers[1]


@pytest.mark.slow
def test_a_cache_in_a_registry_serves_an_empty_host(engine, index, matrix, tmp_path, monkeypatch):
    path = matrix(TORCH + "pip: timm")
    with RealRegistry(tmp_path) as registry:
        (tmp_path / "config.json").write_text(
            json.dumps({"auths": {registry.host: {"auth": BASIC}}})
        )
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        flags = ["--cache-from", f"{registry.host}/cache", "--cache-to", f"{registry.host}/cache"]
        result = build(engine, path, *flags).result
        for _ in range(2):  # a build from the cache must not spoil it
            forget(engine, [result])
            index.requests.clear()
            result = build(engine, path, *flags).result
            assert result["verdict"] == "inspected"
            assert [name for name in index.requests if ".whl" in name and "/uv-" not in name] == []
    ran = build(engine, path, *flags)
    assert (ran.code, "Building without the cache" in ran.err) == (0, True)
