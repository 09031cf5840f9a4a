"""Results and audits as JUnit XML."""

from collections.abc import Sequence
from xml.etree import ElementTree as xml

from imagesmith._util.text import printable
from imagesmith.api import Audit, Finding, Result

_ELEMENTS = {
    "failed": "failure",
    "jit-only": "failure",
    "unsupported": "failure",
    "no-gpu-code": "failure",
    "error": "error",
    "unknown": "error",
    "not-applicable": "skipped",
    "inspected": "skipped",
    "built": "skipped",
}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


Case = tuple[str, str, float, str]  # its name, status, seconds and text


def junit_xml(results: Sequence[Result]) -> str:
    """A suite for each image and arch, and a case for each check."""
    root = xml.Element("testsuites", name="imagesmith")
    for result in results:
        cases: list[Case] = [("verdict", result.verdict, 0.0, _story(result.findings))]
        cases += [(each.name, each.status, each.seconds, each.detail) for each in result.checks]
        _add_suite(root, result.cell or f"{result.image}-sm{result.arch}", result.seconds, cases)
    return _text(root)


def audit_xml(audit: Audit) -> str:
    """A suite for each target, and a case for each GPU."""
    root = xml.Element("testsuites", name="imagesmith")
    labels = {gpu.key: gpu.label for gpu in audit.gpus}
    for row in audit.targets:
        cells = row.cells.items()
        cases: list[Case] = [(labels[key], c.verdict, 0.0, _story(c.findings)) for key, c in cells]
        _add_suite(root, row.target, None, cases)
    return _text(root)


def _story(findings: Sequence[Finding]) -> str:
    return "\n".join(f"{each.code}: {each.message} {each.remedy}" for each in findings)


def _add_suite(root: xml.Element, name: str, time: float | None, cases: Sequence[Case]) -> None:
    suite = xml.SubElement(root, "testsuite", name=name, time=str(time or 0))
    for title, status, seconds, text in cases:
        case = xml.SubElement(suite, "testcase", classname=name, name=title, time=str(seconds))
        if status in _ELEMENTS:
            xml.SubElement(case, _ELEMENTS[status], message=status).text = text


def _text(root: xml.Element) -> str:
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in _COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    xml.indent(root)
    text = printable(xml.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
