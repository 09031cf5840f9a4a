"""What the release stored opens whole. Never write these files again with later code."""

import json
import shlex
import sys
from types import SimpleNamespace

import pytest

from tests import internals
from tests.cli_runner import codes, imagesmith
from tests.released.conftest import KEY_PASSWORD, RELEASED, contains, expected

CERTIFICATES = sorted(RELEASED.glob("state/certificates/*/*.json"))
PASSWORD = {"IMAGESMITH_KEY_PASSWORD": KEY_PASSWORD}


def without(keys, rows):
    return [{key: value for key, value in row.items() if key not in keys} for row in rows]


def labels_in(dockerfile):
    statement = dockerfile.read_text().replace("\\\n", "").rpartition("\nLABEL ")[2]
    return dict(pair.split("=", 1) for pair in shlex.split(statement.partition("\n")[0]))


def test_matrix(stored):
    assert contains(internals.matrix_fields(stored / "project/imagesmith.yaml"), expected("matrix"))
    assert contains(imagesmith("plan", "--json").json, expected("plan"))


def test_lock(stored):
    released = stored / "project/imagesmith.lock"
    internals.copy_lock(released, stored / "copy.lock")
    assert json.loads((stored / "copy.lock").read_text()) == json.loads(released.read_text())


def test_the_lock_renders_a_folder_with_the_same_labels(stored):
    assert imagesmith("render", "--locked", "--out", stored / "images").code == 0
    (dockerfile,) = stored.glob("images/*/Dockerfile")
    assert contains(labels_in(dockerfile), labels_in(stored / "rendered/Dockerfile"))


@pytest.mark.parametrize("path", CERTIFICATES, ids=lambda path: path.stem)
def test_certificate(path):
    assert contains(internals.certificate_fields(path), json.loads(path.read_bytes()))


def test_certificates_withdrawal_and_publication_are_listed(stored):
    ran = imagesmith("list", "--all", "--json")
    assert contains(ran.json["images"], without({"certificate"}, expected("list")["images"]))
    assert ran.err == ""
    rejected = imagesmith("pick", "--gpu=H100", "--framework=cupy", "--explain", "--json").json
    assert "wrong gradients" in json.dumps(rejected["rejected"])


def test_ticket():
    (path,) = RELEASED.glob("state/exports/*.json")
    assert contains(internals.ticket_fields(path), json.loads(path.read_bytes()))


def test_targets():
    path = RELEASED / "project/imagesmith-targets.yaml"
    for name, released in expected("targets").items():
        assert contains(internals.target_fields(name, path), released)


def test_the_variable_that_names_the_targets(monkeypatch):
    monkeypatch.setenv("IMAGESMITH_TARGETS", str(RELEASED / "project/imagesmith-targets.yaml"))
    assert internals.target_fields("cloud")["namespace"] == "certify"


def test_a_users_facts(stored):
    flags = ("--matrix=default", "--framework=torch==2.30.0", "--arch=Z100,H900", "--python=3.12")
    assert contains(imagesmith("plan", *flags, "--json").json, expected("plan-with-facts"))


def test_keys():
    private = RELEASED / "state/keys/imagesmith.key"
    assert internals.keys_match(private, KEY_PASSWORD, private.with_suffix(".pub"))


def test_a_checks_file(monkeypatch):
    path = RELEASED / "project/scale_checks.py"
    label = json.loads(labels_in(RELEASED / "rendered/Dockerfile")["imagesmith.checks"])
    assert label == [internals.checks_file_label(path)]
    monkeypatch.setitem(sys.modules, "scale", SimpleNamespace(scale=internals.cpu_torch().mul))
    assert internals.run_first_check(path) == ("scale_checks.check_scale", 1)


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
    assert internals.labels_written_again(labels).items() <= labels.items()
