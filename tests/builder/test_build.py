"""Small images, really built by Docker and by Podman."""

import json
import os
import shutil
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest

from imagesmith.engine.docker import buildkit_client
from imagesmith.model.platform import AMD64
from imagesmith.oci.archive import saved_config_digest
from imagesmith.resolve.system.debian import OWN_BASE
from tests import wheels
from tests.cli_runner import codes, imagesmith
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE, run_in

pytestmark = pytest.mark.engine

TORCH = f"frameworks: {{torch: 2.11.0}}\narch: 80\nbase: {PYTHON_BASE}\n"
SITE = "/opt/venv/lib/python3/site-packages"


def build(engine, path, *flags, **options):
    return imagesmith(
        "build", "--matrix", path, "--engine", engine.name, "--json", *flags, **options
    )


def holds(engine, image, *needles):
    tail, found = b"", set()
    for chunk in engine.save(engine.image(image).id):
        tail = tail[-200:] + chunk
        found |= {needle for needle in needles if needle.encode() in tail}
    return found


def test_with_no_engine_and_the_default_base(embedded, index, matrix, tmp_path):
    programs = tmp_path / "bin"  # hides any Podman of the host's
    programs.mkdir()
    (programs / "podman").symlink_to(shutil.which("false"))
    env = {"DOCKER_HOST": f"unix://{tmp_path}/none", "PATH": f"{programs}:{os.environ['PATH']}"}
    ran = imagesmith(
        "build", "--matrix", matrix("frameworks: {torch: 2.11}"), "--arch", 80, env=env
    )
    assert ran.code == 0, ran.out
    assert "Using the embedded Podman" in ran.err
    assert "inspected" in ran.out and "580.65.06" in ran.out and "certified as" not in ran.out
    image = "imagesmith:vision-torch2.11.0-cuda13.0-cudnn9-py3.12-sm80"
    base = embedded.image(image).labels["org.opencontainers.image.base.name"]
    assert base == AMD64.debian_image or (base == OWN_BASE and OWN_BASE in ran.err)
    facts = "import sys, ssl; print(sys.version_info[:2], sys.base_prefix)"
    assert run_in(embedded, image, "python", "-c", facts) == "(3, 12) /opt/python\n"
    assert "Free Software" in run_in(embedded, image, "gcc", "--version")
    assert run_in(embedded, image, "ls", "/opt").split() == ["locks", "python", "venv"]


@PODMAN_IS_SLOW
def test_cells_share_layers_and_keep_no_secret(engine, index, matrix, tmp_path):
    text = "a \"b\" $(touch /x) ${HOME} `c` \\ 'd' é\\"
    path = matrix(TORCH + f"python: [3.10, 3.11]\npip: tiny\nenv: {{NOTE: {json.dumps(text)}}}")
    ran = build(engine, path, "--arch", "80,90", "--junit", tmp_path / "junit.xml")
    results = ran.json["results"]
    assert (ran.code, [result["verdict"] for result in results]) == (0, ["inspected"] * 4), ran.out
    py310, py311, py310_sm90, _ = (engine.image(result["image"]) for result in results)
    shared = len(engine.image(PYTHON_BASE).layers) + 1
    assert py310.layers[:shared] == py311.layers[:shared] and py310.layers != py311.layers
    assert py310.layers == py310_sm90.layers
    assert (py310.env["TORCH_CUDA_ARCH_LIST"], py310_sm90.env["TORCH_CUDA_ARCH_LIST"]) == (
        "8.0",
        "9.0",
    )
    assert py310.env["NOTE"] == text
    assert not any("certified" in tag for tag in py310.tags)

    where = "import sys, tiny, torch; print(sys.base_prefix, open(torch.__cached__, 'rb').mode)"
    assert run_in(engine, py310.id, "python", "-B", "-c", where) == "/opt/python rb\n"
    assert run_in(engine, py311.id, "python", "-B", "-c", where) == "/usr rb\n"

    private = ("s3cret", index.host, index.ca.read_text().splitlines()[3])
    assert holds(engine, py310.id, *private, "sm_75 sm_80") == {"sm_75 sm_80"}
    kept = [path.with_suffix(".lock"), results[0]["log"], results[0]["certificate"]]
    assert "s3cret" not in ran.out + ran.err + "".join(Path(file).read_text() for file in kept)
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("skipped") == "4"

    certificate = json.loads(Path(results[0]["certificate"]).read_text())
    with closing(engine.save(py310.id)) as archive:
        assert certificate["image"]["config_digest"] == saved_config_digest(archive)
    index.requests.clear()
    again = build(engine, path, "--locked", "--require-certified", "--only", "*py3.11*")
    assert (again.code, again.result["verdict"], index.requests) == (1, "inspected", [])


@PODMAN_IS_SLOW
def test_another_cuda_from_the_torch_index_through_a_proxy(engine, index, matrix):
    env = index.settings("http", "index.invalid") | {"http_proxy": f"http://{index.proxy_host}"}
    env |= {"no_proxy": "", "NO_PROXY": ""}
    ran = build(engine, matrix(TORCH + "cuda: 12.6\npip: timm"), env=env)
    assert ran.result["verdict"] == "inspected", ran.out
    installed = run_in(engine, ran.result["image"], "ls", SITE)
    assert "torch-2.11.0+cu126" in installed and "torchvision-0.26.0+cu126" in installed
    assert not holds(engine, ran.result["image"], index.proxy_host, "index.invalid")


@PODMAN_IS_SLOW
def test_one_bad_cell_stops_no_other(engine, index, matrix):
    path = matrix(TORCH.replace("2.11.0", "[2.12.0, 2.11.0]") + "cuda: [12.6, 13.0]")
    assert (
        imagesmith("lock", "--matrix", path, "--engine", engine.name, "--only", "*2.11*").code == 0
    )
    lock = json.loads(path.with_suffix(".lock").read_text())
    packages = lock["stacks"]["torch2.11.0-cuda12.6-cudnn9-py3.11"]["packages"]
    next(p for p in packages if p["name"] == "numpy")["files"][0]["sha256"] = "0" * 64
    path.with_suffix(".lock").write_text(json.dumps(lock))
    ran = build(engine, path)
    assert ran.code == 3
    assert [(result["verdict"], codes(result)[0]) for result in ran.json["results"]] == [
        ("error", "unresolvable"),
        ("error", "library-mismatch"),
        ("error", "hash-mismatch"),
        ("inspected", "no-gpu"),
    ]


def test_a_package_of_the_matrix_needs_native_code_too(docker, index, matrix):
    refused = build(docker, matrix(TORCH + "cuda: 13.0\npip: old-ops"), "--arch", "80")
    assert (refused.code, refused.json["results"]) == (1, [])
    assert refused.json["excluded"][0]["reasons"][0]["code"] == "arch-not-built"
    ran = build(docker, matrix(TORCH + "cuda: 13.0\npip: old-app"), "--arch", "75,80")
    assert [result["verdict"] for result in ran.json["results"]] == ["inspected", "failed"]
    assert "old_ops/_C.so" in ran.json["results"][1]["findings"][0]["message"]


@PODMAN_IS_SLOW
def test_wheelhouse_builds_with_no_network(engine, index, matrix, tmp_path):
    path, house = matrix(TORCH.replace("2.11.0", "latest")), tmp_path / "wheel house é"
    chosen = ["--matrix", path, "--engine", engine.name, "--framework", "torch==2.11.0"]
    assert imagesmith("wheelhouse", *chosen, "--out", house).code == 0
    path.with_suffix(".lock").unlink()
    index.requests.clear()
    ran = build(engine, path, "--wheelhouse", house)
    assert (ran.code, ran.result["cell"]) == (0, "torch2.11.0-cuda13.0-cudnn9-py3.11-sm80"), ran.out
    assert index.requests == []

    wheels.wheel(house, "numpy", "1.0", {"numpy.py": "tampered = True"})
    assert codes(build(engine, path, "--wheelhouse", house).result) == ["hash-mismatch"]
    assert build(engine, path, "--wheelhouse", house, "--upgrade").code == 0
    unfit = build(engine, path, "--wheelhouse", house, "--python", "3.12")
    assert (unfit.code, codes(unfit.json["excluded"][0], "reasons")) == (1, ["python-unsupported"])


@PODMAN_IS_SLOW
def test_a_base_with_cuda_does_not_get_it_twice(engine, derive, index, matrix, tmp_path):
    files = {}
    for name in ("libcudart.so.13.0.96", "libcublas.so.13.1.0", "libcudnn.so.9.12.0"):
        gcc = ["gcc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{name.rsplit('.', 2)[0]}"]
        subprocess.run([*gcc, "-o", tmp_path / name], check=True)
        files[name] = (tmp_path / name).read_bytes()
    base = derive(
        PYTHON_BASE,
        "COPY lib* /usr/local/lib/",
        "RUN ldconfig",
        "ENV CUDA_VERSION=13.0.2",
        "USER nobody",
        files=files,
    )
    ran = build(engine, matrix(TORCH + "cuda: [12.6, 13.0]"), "--base", base)
    assert ran.result["verdict"] == "inspected", ran.out
    assert codes(ran.json["excluded"][0], "reasons") == ["library-mismatch"]
    # The base's cuDNN is older than the one torch was built with, so that alone is installed.
    installed = run_in(engine, ran.result["image"], "ls", f"{SITE}/nvidia/cu/lib")
    assert installed.split() == ["nvidia-cudnn-cu13.txt"]
    assert engine.image(ran.result["image"]).user == "nobody"


def test_rendered_folder_builds_with_plain_docker(docker, index, matrix, tmp_path):
    ran = imagesmith("render", "--matrix", matrix(TORCH), "--out", tmp_path / "out", "--json")
    (tmp_path / "network").write_text(f"INDEX_URL='{index.settings()['IMAGESMITH_INDEX_URL']}'")
    secrets = [
        "--secret",
        f"id=network,src={tmp_path}/network",
        "--secret",
        f"id=ca,src={index.ca}",
    ]
    plain = [
        buildkit_client(),
        "build",
        "--network=host",
        "--no-cache",
        "-t",
        "plain",
        *secrets,
        ".",
    ]
    folder = ran.json["cells"][0]["folder"]
    subprocess.run(plain, cwd=folder, env=os.environ | {"DOCKER_BUILDKIT": "1"}, check=True)
    assert (
        run_in(docker, "plain", "python", "-c", "import torch; print(torch.version.cuda)")
        == "13.0\n"
    )


def test_docker_client_without_buildkit_gets_buildx(docker, index, matrix):
    ran = build(docker, matrix(TORCH + "env: {NOTE: new}"), env={"PATH": "/nonexistent"})
    assert (ran.result["verdict"], "buildx" in ran.err) == ("inspected", True), ran.out


def test_an_imported_base_keeps_its_platform(engine, tmp_path):
    (tmp_path / "note").write_text("text")
    with tarfile.open(tmp_path / "rootfs.tar", "w") as archive:
        archive.add(tmp_path / "note", "note")
    engine.import_rootfs(tmp_path / "rootfs.tar", "imagesmith-test:arm", "linux/arm64")
    assert engine.image("imagesmith-test:arm").platform == "linux/arm64"
