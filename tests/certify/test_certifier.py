"""Storing and tagging, with captured records in place of the container."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from imagesmith.certify import certifier
from imagesmith.certify.certifier import Certifier
from imagesmith.cli.junit import junit_xml
from imagesmith.gpu.discovery import Gpu, Host
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.labels import cell_labels
from imagesmith.model.progress import Progress, Task
from imagesmith.oci.image import Image
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.interface import Options
from imagesmith.store.tags import build_tag
from tests.certify.records import captured

AXES = Axes((("torch", "2.11.0"),), "13.0", "9", "3.12", 90)
TAG = f"imagesmith:vision-{AXES.id}"
DIGEST = "sha256:" + "ab" * 32


class Tags:
    name = store = "tags"

    def __init__(self, *tags):
        self.tags = set(tags)

    def version(self):
        return "1"

    def image(self, reference):
        return Image(DIGEST, "linux/amd64", tuple(self.tags), {}, {}, (), "", ())

    def config_digest(self, image, read_saved=None):
        return image.id

    def tag(self, image_id, tag):
        self.tags.add(tag)

    def untag(self, tag):
        self.tags.remove(tag)


def certify_here(engine, gpus, options, image, reference):
    runner = ContainerRunner(engine, Host(tuple(gpus)))
    return Certifier(engine, runner, options).certify(image, reference, 90, Task(Progress(), ""))


@pytest.fixture
def certify(monkeypatch):
    def run(name, engine, reference=TAG, axes=AXES):
        certificate = captured(name)
        monkeypatch.setattr(ContainerRunner, "_run_suite", lambda *_: certificate.record)
        monkeypatch.setattr(certifier, "scan_image", lambda *_: certificate.scan)
        gpus = [
            Gpu(0, gpu.uuid, gpu.name, 90, gpu.driver, 0, 1, 1)
            for gpu in filter(None, [certificate.gpu])
        ]
        labels = cell_labels("vision", axes)
        image = Image(DIGEST, "linux/amd64", tuple(engine.tags), labels, {}, (), "", ())
        return certify_here(engine, gpus, Options(), image, reference)

    return run


def test_certified_gets_a_certificate_and_both_tags(certify):
    engine = Tags(TAG)
    stored = json.loads(certify("torch", engine).certificate.read_text())
    assert engine.tags == {TAG, f"{TAG}-certified", f"{TAG}-certified-abababababab"}
    assert (stored["schema"], stored["image"]["config_digest"]) == (1, DIGEST)
    assert stored["loaded"]["torch"]["cudnn"].startswith("9.")


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("torch-other-arch", "inspected"),
        ("ptx-warm-cache", "jit-only"),
        ("crash", "failed"),
        ("jit-at-import", "error"),
    ],
)
def test_no_other_verdict_gets_a_tag(certify, name, verdict):
    engine = Tags(TAG)
    result = certify(name, engine)
    assert (result.verdict, result.certified_tags, engine.tags) == (verdict, (), {TAG})


@pytest.mark.parametrize(
    ("name", "verdict", "left"),
    [("crash", "failed", 1), ("ptx-warm-cache", "jit-only", 1), ("jit-at-import", "error", 3)],
)
def test_a_later_fault_takes_the_tags_away_and_an_error_does_not(certify, name, verdict, left):
    engine = Tags(TAG)
    first = certify("torch", engine)
    assert certify(name, engine).verdict == verdict
    assert (len(engine.tags), first.certificate.exists()) == (left, True)


def test_an_image_that_inherits_our_labels_does_not_get_the_cells_tag(certify):
    result = certify("torch", Tags("team/app:1"), "team/app:1")
    assert result.certified_tags == ("imagesmith:team-app-1-sm90-certified-abababababab",)


def test_a_cell_tested_on_another_arch_is_not_called_by_its_name(certify):
    axes = replace(AXES, arch=80)
    tag = build_tag("vision", axes)
    result = certify("torch", Tags(tag), tag, axes)
    assert (result.cell, result.certified_tags) == (None, (f"{tag}-sm90-certified-abababababab",))


def test_junit(certify):
    result = certify("crash", Tags(TAG))
    result = replace(result, findings=(Finding("crash", "</failure> \x1b[31m & \x00", ""),))
    root = ElementTree.fromstring(junit_xml([result]))
    assert (root.get("failures"), root.get("tests")) == ("4", str(len(result.checks) + 1))
    assert "</failure>" in root.find(".//failure").text
