"""A certificate stays valid for the suite that it names, and `list` says what it is behind on."""

import json
import shutil

import pytest

from imagesmith import api
from imagesmith.certify import reuse
from imagesmith.runners.suite_files import suite_checks
from imagesmith.store.certificate import Certificate
from imagesmith.suite.catalog import CheckSpec
from tests.certify.records import captured, store_record
from tests.certify.test_judge import judged
from tests.cli_runner import imagesmith
from tests.released.conftest import RELEASED


@pytest.fixture
def later_suite(monkeypatch):
    """The suite of the captured run, with one check added and one made stricter."""
    ran = captured("torch").record.checks_of("torch")
    later = [spec._replace(version=9) if spec.name == "torch.sort" else spec for spec in ran]
    monkeypatch.setitem(suite_checks(), "torch", [*later, CheckSpec("torch.new")])


def test_a_later_suite_leaves_a_pass_valid_and_behind(own_record, later_suite):
    certificate, _ = store_record()
    assert judged(certificate).verdict == "certified"
    (listed,) = api.list_().images
    assert (listed.verdict, listed.behind) == ("certified", ("torch.sort", "torch.new", "start"))


def test_a_run_must_have_every_check_of_its_own_suite():
    certificate = captured("torch")
    ran = certificate.record.checks_of("torch")
    certificate.record.suite_checks = {"torch": [*ran, CheckSpec("torch.new")]}
    assert judged(certificate).verdict == "error"


def test_a_certificate_of_the_first_release_is_valid_and_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_HOME", str(shutil.copytree(RELEASED, tmp_path / "home")))
    paths = RELEASED.glob("state/certificates/*/*.json")
    documents = [json.loads(path.read_text()) for path in paths]
    first = next(each for each in documents if each.get("verdict") == "certified")
    certificate = Certificate.model_validate(first)
    assert judged(certificate).verdict == "certified"
    assert {"cupy.elementwise", "load-check"} <= set(reuse.checks_behind(certificate))
    assert "behind" in imagesmith("list", "--all").out
