"""A finding's fields, and how they are recovered from what release 0.1.0 stored."""

import copy
import json
from dataclasses import asdict

import pytest
from pydantic import TypeAdapter, ValidationError

from imagesmith.model.finding import Finding
from imagesmith.store.certificate import Certificate
from tests.certify.records import FOLDER

STORED = TypeAdapter(Finding)
OPS = "usr/lib/python3/dist-packages/ops/_C.so"


@pytest.mark.parametrize(
    ("remedy", "severity"),
    [
        ("None needed; --strict refuses it.", "info"),
        ("No action is needed if that is on purpose.", "note"),
        ("Install it.", "problem"),
        ("", "problem"),
    ],
)
def test_an_old_finding_gets_its_severity(remedy, severity):
    finding = STORED.validate_json(json.dumps({"code": "c", "message": "m", "remedy": remedy}))
    assert (finding.severity, finding.needs_action) == (severity, severity == "problem")


@pytest.mark.parametrize(
    ("message", "package", "missing"),
    [
        (f"ops: {OPS} needs libcublas.so.12, which is not here.", "ops", ("libcublas.so.12",)),
        (f"{OPS} opens a.so.1 or a.so; there is only a.so.2.", "", ("a.so.1", "a.so")),
        (f"ops: {OPS} is empty.", "ops", ("_C.so",)),
    ],
)
def test_an_old_finding_of_a_scan_gets_its_file(message, package, missing):
    finding = STORED.validate_python({"code": "library-missing", "message": message, "remedy": ""})
    assert (finding.package, finding.file, finding.missing) == (package, OPS, missing)
    assert finding.subject == (package or OPS)


def test_a_new_finding_is_read_by_its_fields_alone():
    message = f"ops: {OPS} needs a.so, which is not here."
    finding = Finding("library-missing", message, "None needed.", subject="s", missing=("b.so",))
    assert asdict(STORED.validate_json(STORED.dump_json(finding))) == asdict(finding)


def test_reading_a_certificate_leaves_the_signed_document_as_it_is():
    document = json.loads((FOLDER / "torch.json").read_text())
    signed = copy.deepcopy(document)
    severities = {f.code: f.severity for f in Certificate.model_validate(document).findings}
    assert (severities["runtime-ptx"], document) == ("info", signed)


@pytest.mark.parametrize("stored", [{}, {"code": [], "message": 1, "remedy": None}, "text", None])
def test_a_malformed_finding_is_refused(stored):
    with pytest.raises(ValidationError):
        STORED.validate_python(stored)
