"""What the release stored opens whole. Never write these files again with later code."""

import json
import shlex
import sys
from types import SimpleNamespace

import pytest

from imagesmith.config.checks_file import read_check_files
from imagesmith.config.matrix_file import load_matrix
from imagesmith.config.targets import find_target
from imagesmith.lock.lockfile import read_lock, write_lock
from imagesmith.model.labels import cell_labels, read_origin
from imagesmith.publish import keys
from imagesmith.runners.ticket import read_ticket
from imagesmith.store.certificate import Certificate
from imagesmith.suite.user_checks import user_checks
from tests.cli_runner import codes, imagesmith
from tests.released.conftest import KEY_PASSWORD, RELEASED, contains, expected
from tests.suite.cpu_devices import CpuTorch

CERTIFICATES = sorted(RELEASED.glob("state/certificates/*/*.json"))
PASSWORD = {"IMAGESMITH_KEY_PASSWORD": KEY_PASSWORD}


def without(keys, rows):
    return [{key: value for key, value in row.items() if key not in keys} for row in rows]


def labels_in(dockerfile):
    statement = dockerfile.read_text().replace("\\\n", "").rpartition("\nLABEL ")[2]
    return dict(pair.split("=", 1) for pair in shlex.split(statement.partition("\n")[0]))


def test_matrix(stored):
    loaded = load_matrix(stored / "project/imagesmith.yaml")
    assert contains(loaded.model_dump(mode="json"), expected("matrix"))
    assert contains(imagesmith("plan", "--json").json, expected("plan"))


def test_lock(stored):
    released = stored / "project/imagesmith.lock"
    write_lock(stored / "copy.lock", read_lock(released))
    assert json.loads((stored / "copy.lock").read_text()) == json.loads(released.read_text())


def test_the_lock_renders_a_folder_with_the_same_labels(stored):
    assert imagesmith("render", "--locked", "--out", stored / "images").code == 0
    (dockerfile,) = stored.glob("images/*/Dockerfile")
    assert contains(labels_in(dockerfile), labels_in(stored / "rendered/Dockerfile"))


@pytest.mark.parametrize("path", CERTIFICATES, ids=lambda path: path.stem)
def test_certificate(path):
    written_again = Certificate.model_validate_json(path.read_bytes()).model_dump_json(
        by_alias=True
    )
    assert contains(json.loads(written_again), json.loads(path.read_bytes()))


def test_certificates_withdrawal_and_publication_are_listed(stored):
    ran = imagesmith("list", "--all", "--json")
    assert contains(ran.json["images"], without({"certificate"}, expected("list")["images"]))
    assert ran.err == ""
    rejected = imagesmith("pick", "--gpu=H100", "--framework=cupy", "--explain", "--json").json
    assert "wrong gradients" in json.dumps(rejected["rejected"])


def test_ticket():
    (path,) = RELEASED.glob("state/exports/*.json")
    written_again = read_ticket(path).model_dump_json(by_alias=True)
    assert contains(json.loads(written_again), json.loads(path.read_bytes()))


def test_targets():
    path = RELEASED / "project/imagesmith-targets.yaml"
    for name, released in expected("targets").items():
        assert contains(find_target(name, path, []).model_dump(mode="json"), released)


def test_the_variable_that_names_the_targets(monkeypatch):
    monkeypatch.setenv("IMAGESMITH_TARGETS", str(RELEASED / "project/imagesmith-targets.yaml"))
    assert find_target("cloud", None, []).namespace == "certify"


def test_a_users_facts(stored):
    flags = ("--matrix=default", "--framework=torch==2.30.0", "--arch=Z100,H900", "--python=3.12")
    assert contains(imagesmith("plan", *flags, "--json").json, expected("plan-with-facts"))


def test_keys():
    private = RELEASED / "state/keys/imagesmith.key"
    signature = keys.read_private(str(private), KEY_PASSWORD.encode).sign(b"message")
    assert keys.read_public(str(private.with_suffix(".pub"))).accepts(signature, b"message")


def test_a_checks_file(monkeypatch):
    path = RELEASED / "project/scale_checks.py"
    (file,) = read_check_files([path])
    label = json.loads(labels_in(RELEASED / "rendered/Dockerfile")["imagesmith.checks"])
    assert label == [[file.name, file.framework, list(file.functions), file.sha256]]
    first, _ = user_checks([{**vars(file), "path": str(path)}], "torch")
    device = CpuTorch()
    monkeypatch.setitem(sys.modules, "scale", SimpleNamespace(scale=device.torch.mul))
    first.body(device)
    assert (first.name, device.readings) == ("scale_checks.check_scale", 1)


@pytest.mark.engine
def test_an_export_is_imported(stored, loaded):
    results = imagesmith("import", stored / "export", "--json").json["results"]
    assert contains(results, without({"certificate", "ran_on"}, expected("import")["results"]))


@pytest.mark.engine
def test_a_certificate_is_published(stored, loaded, restore_repository):
    repository = restore_repository(without=lambda tag: True)
    assert imagesmith("publish", "--matrix=default", "--to", repository, env=PASSWORD).code == 0
    assert imagesmith("verify", f"{repository}:default-torch-sm90").code == 0


@pytest.mark.engine
@pytest.mark.parametrize("layout", ["bundle", "att"])
def test_a_published_repository(stored, loaded, restore_repository, layout):
    def is_other_layout(tag):
        return tag.startswith("sha256-") and tag.endswith(".att") != (layout == "att")

    repository = restore_repository(without=is_other_layout)
    tag = f"{repository}:default-torch-sm90"
    verified = imagesmith("verify", tag, "--json").json
    assert verified["verified"]
    assert contains(verified["certificates"], expected("verify")["certificates"])
    flags = ("--gpu=H100", "--matrix=default", "--framework=torch", "--from", repository)
    assert imagesmith("pick", *flags).out.strip() == verified["reference"]

    assert imagesmith("withdraw", loaded).code == 0
    assert codes(imagesmith("verify", tag, "--json").json) == ["no-certificate"]


def test_labels_say_what_an_image_holds():
    labels = labels_in(RELEASED / "rendered/Dockerfile")
    origin = read_origin(labels)
    assert cell_labels(origin.matrix, origin.axes).items() <= labels.items()
