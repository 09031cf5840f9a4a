"""`--push` takes the layer builder. That must not change whether an image builds, or its files."""

import json
import random
import zipfile

import pytest

from imagesmith.engine.interface import BuildJob
from tests import wheels
from tests.builder.layered.test_images import require_the_same
from tests.builder.test_build import SITE, build
from tests.cli_runner import codes
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE, run_in
from tests.registries import BASIC
from tests.scan.made import library
from tests.wheels import write_files

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("index", "rivals")]


def state_sizes(path):
    """Adds to a made wheel's RECORD the sizes that a real one has. The scan goes by them."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    *others, record = files
    files[record] = "".join(f"{name},,{len(files[name])}\n" for name in others) + f"{record},,\n"
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)


@pytest.fixture(scope="module")
def _rivals(_served_index, tmp_path_factory):
    folder = _served_index.folders["rivals"] = tmp_path_factory.mktemp("rivals")
    # uv is done with the winner first, and the layer builder puts the loser in a later layer.
    filler = {f"cv/filler/{number}.txt": "" for number in range(500)}
    large = {"cv/large": random.Random(0).randbytes(20_100_000)}
    for name, mark, more in (("cv", "A", filler), ("cv-headless", "B", large), ("zcv", "C", {})):
        files = {"cv/__init__.py": f"def main(): print('{mark}')", f"cv/{mark}.txt": ""}
        wheels.wheel(folder, name, "1.0", files | more, method=zipfile.ZIP_STORED)
    for name, code in (("ops-gpu", library("80")), ("ops-no-graphics-card", b"for the CPU")):
        files = {"ops/__init__.py": f"# {name}", "ops/_C.so": code}
        state_sizes(wheels.wheel(folder, name, "1.0", files, tag=wheels.LINUX))


@pytest.fixture
def rivals(_rivals, index, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_EXTRA_INDEX_URL", f"{index.address()}/rivals")


@pytest.fixture
def with_keys(matrix):
    keys = {"frameworks": {"torch": "2.11.0"}, "python": "3.11", "arch": 80, "base": PYTHON_BASE}
    return lambda **more: matrix(json.dumps(keys | more))


@PODMAN_IS_SLOW
def test_the_same_owner_wins_a_file(engine, with_keys):
    image = require_the_same(engine, with_keys(pip=["zcv", "cv-headless", "cv"]))
    assert run_in(engine, image.id, "python", "-B", "-c", "import cv; cv.main()") == "B\n"
    listed = run_in(engine, image.id, "ls", f"{SITE}/cv").split()
    assert {"A.txt", "B.txt", "C.txt"} <= set(listed)


@pytest.mark.slow
def test_a_copy_onto_a_link_or_a_folder_is_the_same(docker, with_keys, tmp_path):
    write_files(tmp_path, {"base/Dockerfile": f"FROM {PYTHON_BASE}\nRUN ln -s issue /etc/link\n"})
    docker.build(BuildJob(tmp_path / "base", "imagesmith-test:odd", {}, offline=True), print)
    write_files(tmp_path, {"one": "1", "over/log/a": "2"})
    copy = {"one": "/etc/link", "over": "/var"}
    image = require_the_same(docker, with_keys(base="imagesmith-test:odd", copy=copy, user=77))
    assert run_in(docker, image.id, "stat", "-c", "%u", "/etc/issue", "/var/log") == "77\n77\n"


@pytest.mark.parametrize("builder", ["layers", pytest.param("dockerfile", marks=pytest.mark.slow)])
def test_the_scan_sees_a_wrong_winner(docker, with_keys, builder):
    ran = build(docker, with_keys(pip=["ops-gpu", "ops-no-graphics-card"]), "--builder", builder)
    assert ran.result["verdict"] == "failed" and "cpu-only-build" in codes(ran.result), ran.out


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("ONBUILD RUN true", "has ONBUILD steps"),
        pytest.param(
            "RUN mkdir -p /data/opt && rmdir /opt && ln -s /data/opt /opt",
            "has a link on the way",
            marks=pytest.mark.slow,
        ),
        pytest.param("RUN rm /usr/bin/tar", "has no `tar`", marks=pytest.mark.slow),
        pytest.param(
            "RUN python3 -m venv --without-pip /opt/venv",
            "has an environment at /opt/venv",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow
def test_an_engine_builds_what_layers_cannot(docker, registry, with_keys, tmp_path, line, reason):
    write_files(tmp_path, {"base/Dockerfile": f"FROM {PYTHON_BASE}\n{line}\n"})
    docker.build(BuildJob(tmp_path / "base", "imagesmith-test:odd", {}, offline=True), print)
    path = with_keys(base="imagesmith-test:odd", run=["touch /ran"])
    ran = build(docker, path, "--builder", "layers", "--no-certify")
    assert ran.result["verdict"] == "error" and reason in ran.out
    write_files(tmp_path, {"config.json": json.dumps({"auths": {registry.host: {"auth": BASIC}}})})
    login = {"DOCKER_CONFIG": str(tmp_path)}
    ran = build(docker, path, "--no-certify", "--push", f"{registry.host}/team/odd", env=login)
    assert ran.result["verdict"] == "built" and ran.result["pushed"], ran.out
    assert reason in ran.err and "the engine builds" in ran.err
    assert run_in(docker, ran.result["image"], "ls", "/ran") == "/ran\n"
