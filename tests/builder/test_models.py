"""`models`, from the lock to an image, with a stand-in hub."""

import hashlib
import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from imagesmith.oci.stored_image import stored_image
from imagesmith.publish.sbom import sbom_of
from tests.builder.layered.test_images import require_the_same
from tests.builder.test_build import build, holds
from tests.cli_runner import imagesmith
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE, run_in
from tests.hub import TOKEN
from tests.index import tls_context
from tests.wheels import pure_source, write_files

pytestmark = pytest.mark.usefixtures("index")

REAL_HUB = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
WEIGHTS = random.Random(0).randbytes(5000) + bytes(200_000)
TINY = {"config.json": b"{}", "model.safetensors": WEIGHTS, "a b/é.txt": b"text"}
OTHER_FORMATS = {"pytorch_model.bin": WEIGHTS[::-1], "onnx/model.onnx": WEIGHTS[1:]}


@pytest.fixture
def with_models(matrix, hub):
    def write(models, **more):
        keys = {"pip": "tiny", "python": "3.11", "arch": 80, "models": models}
        keys["base"] = f"127.0.0.1:{hub.server_port}/debian:bookworm"
        return matrix(json.dumps(keys | more))

    return write


@pytest.fixture
def run(tmp_path):
    """Runs a command that needs no engine, with a cache of its own."""

    def run_command(name, path, *flags, **env):
        env |= {"IMAGESMITH_HOME": str(tmp_path / "home"), "DOCKER_HOST": "unix:///none"}
        return imagesmith(name, "--matrix", path, "--engine=docker", *flags, env=env)

    return run_command


def locked(path):
    return json.loads(path.with_suffix(".lock").read_text()).get("models")


def hashes_of(files):
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}


def locked_hashes(entry):
    return {file["name"]: file["sha256"] for file in entry["files"]}


def test_the_lock_keeps_a_commit_until_it_is_upgraded(hub, with_models, run, tmp_path):
    first = hub.publish("team/tiny", TINY | OTHER_FORMATS)
    path = with_models({"/models/tiny": "hf://team/tiny"})
    (planned,) = run("plan", path, "--json").json["models"]
    assert (planned["commit"], planned["files"]) == (first, sorted(TINY)) and not hub.downloads()
    assert run("lock", path).code == 0
    entry = locked(path)["/models/tiny"]
    assert (entry["commit"], locked_hashes(entry)) == (first, hashes_of(TINY))
    assert hub.downloads() == ["a b/é.txt", "config.json"]  # the hub knows the weights' hash
    assert hub.address not in path.with_suffix(".lock").read_text()
    shutil.copy(path.with_suffix(".lock"), tmp_path / "old.lock")

    second = hub.publish("team/tiny", TINY | {"model.safetensors": WEIGHTS * 2})
    assert first[:12] in run("plan", path).out
    assert run("lock", path, "--locked").code == 0 and not hub.requests
    path = with_models({"/onnx": {"from": "hf://team/tiny", "files": ["onnx/", "*.json"]}})
    ran = run("lock", path, "--locked")
    assert ran.code == 1 and "the model at /onnx" in ran.out
    assert run("lock", path).code == 0
    ((target, entry),) = locked(path).items()
    assert (target, entry["commit"]) == ("/onnx", first)
    assert list(locked_hashes(entry)) == ["config.json", "onnx/model.onnx"]

    path = with_models({"/models/tiny": "hf://team/tiny"})
    assert run("lock", path, "--upgrade").code == 0
    changes = imagesmith("diff", tmp_path / "old.lock", path.with_suffix(".lock"), "--json").json
    (change,) = changes["changes"]
    assert (change["kind"], change["name"]) == ("model", "/models/tiny")
    assert first[:12] in change["before"] and second[:12] in change["after"]


def test_a_gated_model_takes_the_token_and_keeps_it_nowhere(hub, with_models, run, tmp_path):
    hub.publish("team/tiny", {"old": b""})
    hub.publish("team/tiny", TINY, "refs/pr/1")
    hub.gated.add("team/tiny")
    path = with_models({"/m": "hf://team/tiny@refs/pr/1"})
    ran = run("lock", path)
    assert ran.code == 3 and "is gated" in ran.out and "HF_TOKEN" in ran.out
    write_files(tmp_path, {"hf-home/token": TOKEN + "\n"})
    ran = run("render", path, "--out", tmp_path / "out")
    assert ran.code == 0 and TOKEN not in ran.out + ran.err
    (weights,) = tmp_path.glob("out/*/models/*/model.safetensors")
    assert weights.read_bytes() == WEIGHTS
    found = subprocess.run(["grep", "-rl", TOKEN, tmp_path], capture_output=True, text=True)
    assert found.stdout.split() == [str(tmp_path / "hf-home/token")]


def test_a_mirror_with_a_private_ca(hub, with_models, run, tmp_path):
    hub.publish("team/tiny", TINY)
    hub.socket = tls_context(tmp_path).wrap_socket(hub.socket, server_side=True)
    mirror = {"HF_ENDPOINT": hub.address.replace("http", "https")}
    path = with_models({"/m": "hf://team/tiny"})
    ran = run("plan", path, "--json", **mirror)  # a plan does without the hub
    assert (ran.code, ran.json["models"][0]["bytes"]) == (0, None)
    assert "CERTIFICATE_VERIFY_FAILED" in ran.err and "IMAGESMITH_CA_BUNDLE" in ran.err
    both = tmp_path / "both.pem"
    index_ca = Path(os.environ["IMAGESMITH_CA_BUNDLE"])
    both.write_text(index_ca.read_text() + (tmp_path / "ca.pem").read_text())
    ran = run("plan", path, "--json", IMAGESMITH_CA_BUNDLE=str(both), **mirror)
    assert ran.json["models"][0]["files"] == sorted(TINY)


def test_other_bytes_than_the_locked_are_refused(hub, with_models, run, tmp_path):
    hub.publish("team/tiny", TINY)
    hub.spoiled.add("model.safetensors")
    path = with_models({"/m": "hf://team/tiny"})
    ran = run("render", path, "--out", tmp_path / "out")
    assert ran.code == 3 and "does not have the hash in the lock" in ran.out
    hub.spoiled.clear()
    for _ in range(2):  # an edit of the rendered file, which is a hard link, spoils no later build
        assert run("render", path, "--out", tmp_path / "out").code == 0
        (weights,) = tmp_path.glob("out/*/models/*/model.safetensors")
        assert weights.read_bytes() == WEIGHTS
        weights.write_bytes(WEIGHTS[::-1])


@pytest.mark.parametrize(
    ("models", "words"),
    [
        ({"/m": "hf://team/none"}, "does not exist, or is private"),
        ({"/m": "hf://team/tiny@v9"}, "has no revision v9"),
        ({"/m": {"from": "hf://team/tiny", "files": "*.gguf"}}, "no file that matches '*.gguf'"),
        ({"/m": "hf://team/escapes"}, "cannot hold the file '../x'"),
        ({"/m": "https://huggingface.co/team/tiny"}, "Write hf://OWNER/NAME"),
        ({"/m": "team/tiny"}, "there is no folder"),
        ({"/m": "pointers/a.bin"}, "{from: pointers, files: [a.bin]}"),
        ({"/m": "pointers"}, "git lfs pull"),
        ({"m": "hf://team/tiny"}, "not the absolute path"),
        ({"/m": "hf://team/tiny", "/m/": "hf://team/tiny"}, "two models go to /m"),
    ],
)
def test_a_wrong_entry_is_explained(hub, with_models, run, tmp_path, models, words):
    hub.publish("team/tiny", TINY)
    hub.publish("team/escapes", {"../x": b""})
    write_files(tmp_path, {"pointers/a.bin": "version https://git-lfs.github.com/spec/v1\n"})
    ran = run("lock", with_models(models))
    assert ran.code in (2, 3) and words in " ".join((ran.out + ran.err).split())


def test_a_folder_of_the_project_is_locked_and_copied_once(with_models, run, tmp_path):
    app = tmp_path / "app"
    write_files(app, pure_source("app") | {"weights/.env": "A=1", "weights/.cache/x": ""})
    write_files(tmp_path, {"blobs/1": "one"})
    (app / "weights/model.pt").symlink_to(tmp_path / "blobs/1")
    path = with_models({"/m": "app/weights"}, project="app")
    ran = run("render", path, "--out", tmp_path / "out")
    assert ran.code == 0 and "weights/.env" in ran.err, ran.out
    assert locked_hashes(locked(path)["/m"]) == hashes_of({"model.pt": b"one"})
    assert [file.parts[-3] for file in tmp_path.glob("out/**/model.pt")] == ["models"]
    (tmp_path / "blobs/1").write_text("two")
    assert run("lock", path, "--locked").code == 1
    assert run("lock", path).code == 0
    assert locked_hashes(locked(path)["/m"]) == hashes_of({"model.pt": b"two"})


@pytest.mark.engine
@PODMAN_IS_SLOW
def test_both_builders_give_any_user_the_same_models(
    engine, hub, with_models, tmp_path, monkeypatch
):
    commit = hub.publish("team/tiny", TINY | OTHER_FORMATS)
    hub.gated.add("team/tiny")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    write_files(tmp_path, {"own/deep/weights.pt": "own", "code.py": "1"})
    (tmp_path / "own/deep/weights.pt").chmod(0o600)
    models = {"/models/it s": "hf://team/tiny", "/srv/app/own": "own"}
    more = {"base": PYTHON_BASE, "user": 1234, "workdir": "/srv/app", "copy": {"code.py": "."}}
    more["frameworks"] = {"torch": "2.11.0"}
    image = require_the_same(engine, with_models(models, **more))
    check = "setpriv --reuid 777 --regid 777 --clear-groups sha256sum -c /opt/locks/models.sha256"
    command = [engine.program(), "run", "--rm", "--network=none", "--user=0", image.id]
    assert subprocess.check_output([*command, *check.split()]).count(b": OK") == 4
    assert run_in(engine, image.id, "stat", "-c", "%u", "/srv/app") == "1234\n"
    assert not holds(engine, image.id, TOKEN)

    names = [layer.name for layer in stored_image(image.id).layers]
    assert names.index("/srv/app/own") < len(names) - 1
    layer = stored_image(image.id).layers[names.index("/models/it s")]
    assert layer.tar_size > len(WEIGHTS) and layer.media_type.endswith("+zstd")
    components = {entry["name"]: entry for entry in sbom_of(engine, image, "app")["components"]}
    model = components["team/tiny"]
    assert (model["type"], model["version"]) == ("machine-learning-model", commit)
    assert model["purl"] == f"pkg:huggingface/team/tiny@{commit}"
    listed = {file["name"]: file["hashes"][0]["content"] for file in model["components"]}
    assert listed == hashes_of(TINY) and len(components["/srv/app/own"]["components"]) == 1


@pytest.mark.engine
@pytest.mark.parametrize("builder", ["layers", pytest.param("dockerfile", marks=pytest.mark.slow)])
def test_images_share_a_model_from_a_wheelhouse(docker, hub, with_models, tmp_path, builder):
    hub.publish("team/tiny", TINY)
    path = with_models({"/models/tiny": "hf://team/tiny"}, base=PYTHON_BASE)
    house = tmp_path / "house"
    assert imagesmith("wheelhouse", "--matrix", path, "--out", house, "--engine=docker").code == 0
    path.with_suffix(".lock").unlink()
    hub.requests.clear()
    flags = ["--wheelhouse", house, "--builder", builder, "--no-certify"]
    home = {"IMAGESMITH_HOME": str(tmp_path / "home")}

    def layers_with(**more):
        path = with_models({"/models/tiny": "hf://team/tiny"}, base=PYTHON_BASE, **more)
        ran = build(docker, path, *flags, env=home)
        assert ran.result["verdict"] == "built", ran.out
        return docker.image(ran.result["image"]).layers

    first, second = layers_with(), layers_with(user=1234)
    model_layer = -2  # the list of hashes comes after it
    assert first[model_layer] == second[model_layer] and first[:model_layer] != second[:model_layer]
    assert not hub.requests


def test_a_real_repository(with_models, run, tmp_path):
    path = with_models({"/m": "hf://timm/resnet18.a1_in1k"})
    ran = run("render", path, "--out", tmp_path / "out", HF_ENDPOINT=REAL_HUB)
    assert ran.code == 0, ran.out
    (folder,) = tmp_path.glob("out/*/models/*")
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    assert sorted(files) == ["README.md", "config.json", "model.safetensors"]
    assert hashes_of(files) == locked_hashes(locked(path)["/m"])
    assert b'"fc.weight"' in files["model.safetensors"][:20_000]
