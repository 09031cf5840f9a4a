"""What each release stored opens whole. Never write these files again with later code."""

import json
import shlex
import sys
from types import SimpleNamespace

import pytest

from tests import internals
from tests.cli_runner import codes, imagesmith
from tests.released.conftest import KEY_PASSWORD, RELEASES, contains, expected

CERTIFICATES = [
    path for release in RELEASES for path in sorted(release.glob("state/certificates/*/*.json"))
]
PASSWORD = {"IMAGESMITH_KEY_PASSWORD": KEY_PASSWORD}


def without(keys, rows):
    return [{key: value for key, value in row.items() if key not in keys} for row in rows]


def labels_in(dockerfile):
    statement = dockerfile.read_text().replace("\\\n", "").rpartition("\nLABEL ")[2]
    return dict(pair.split("=", 1) for pair in shlex.split(statement.partition("\n")[0]))


def test_matrix(stored, offline):
    assert contains(
        internals.matrix_fields(stored / "project/imagesmith.yaml"), expected(stored, "matrix")
    )
    assert contains(imagesmith("plan", "--json").json, expected(stored, "plan"))


def test_the_lock_renders_a_folder_with_the_same_labels(stored, offline):
    assert imagesmith("render", "--locked", "--out", stored / "images").code == 0
    (dockerfile,) = stored.glob("images/*/Dockerfile")
    assert contains(labels_in(dockerfile), labels_in(stored / "rendered/Dockerfile"))


@pytest.mark.parametrize("path", CERTIFICATES, ids=lambda path: path.stem)
def test_certificate(path):
    assert contains(internals.certificate_fields(path), json.loads(path.read_bytes()))


@pytest.mark.parametrize("path", CERTIFICATES, ids=lambda path: path.stem)
def test_stored_evidence_gives_the_stored_verdict(path):
    assert internals.judge_again(path) == json.loads(path.read_bytes())["verdict"]


def test_certificates_withdrawal_and_publication_are_listed(stored, offline):
    ran = imagesmith("list", "--all", "--json")
    assert contains(
        ran.json["images"], without({"certificate"}, expected(stored, "list")["images"])
    )
    assert ran.err == ""
    rejected = imagesmith("pick", "--gpu=H100", "--framework=cupy", "--explain", "--json").json
    assert "wrong gradients" in json.dumps(rejected["rejected"])


def test_ticket(release):
    (path,) = release.glob("state/exports/*.json")
    assert contains(internals.ticket_fields(path), json.loads(path.read_bytes()))


def test_targets(stored):
    path = stored / "project/imagesmith-targets.yaml"
    for name, released in expected(stored, "targets").items():
        assert contains(internals.target_fields(name, path), released)


def test_the_variable_that_names_the_targets(release, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_TARGETS", str(release / "project/imagesmith-targets.yaml"))
    assert internals.target_fields("cloud")["namespace"] == "certify"


def test_a_users_facts(stored, offline):
    flags = ("--matrix=default", "--framework=torch==2.30.0", "--arch=Z100,H900", "--python=3.12")
    assert contains(imagesmith("plan", *flags, "--json").json, expected(stored, "plan-with-facts"))


def test_keys(release):
    private = release / "state/keys/imagesmith.key"
    assert internals.keys_match(private, KEY_PASSWORD, private.with_suffix(".pub"))


def test_a_checks_file(release, monkeypatch):
    path = release / "project/scale_checks.py"
    label = json.loads(labels_in(release / "rendered/Dockerfile")["imagesmith.checks"])
    assert label == [internals.checks_file_label(path)]
    monkeypatch.setitem(sys.modules, "scale", SimpleNamespace(scale=internals.cpu_torch().mul))
    assert internals.run_first_check(path) == ("scale_checks.check_scale", 1)


@pytest.mark.engine
def test_an_export_is_imported(stored, loaded):
    results = imagesmith("import", stored / "export", "--json").json["results"]
    assert contains(
        results, without({"certificate", "ran_on"}, expected(stored, "import")["results"])
    )


@pytest.mark.engine
def test_a_certificate_is_published(stored, loaded, restore_repository):
    repository = restore_repository(without=lambda tag: True)
    ran = imagesmith("publish", "--matrix=default", "--to", repository, "--json", env=PASSWORD)
    assert ran.code == 0
    tags = json.loads((stored / "repository/tags.json").read_text())
    certified_tags = {tag for tag in tags if "-sm90" in tag}
    assert certified_tags <= set(ran.json["published"][0]["tags"])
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
    assert contains(verified["certificates"], expected(stored, "verify")["certificates"])
    flags = ("--gpu=H100", "--matrix=default", "--framework=torch", "--from", repository)
    assert imagesmith("pick", *flags).out.strip() == verified["reference"]

    assert imagesmith("withdraw", loaded).code == 0
    assert codes(imagesmith("verify", tag, "--json").json) == ["no-certificate"]


def test_labels_say_what_an_image_holds(release):
    labels = labels_in(release / "rendered/Dockerfile")
    assert internals.labels_written_again(labels).items() <= labels.items()
