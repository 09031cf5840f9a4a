"""Results and audits as JUnit XML."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree as xml

from imagesmith._util.text import printable
from imagesmith.api import Audit, Finding, Result

# JUnit's element for each status. A status that is not here is a pass.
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
# The attributes of a suite, each with the element that it counts.
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Case(NamedTuple):
    """One test case of a suite. `text` is shown if the case did not pass."""

    name: str
    status: str
    seconds: float
    text: str


def junit_xml(results: Sequence[Result]) -> str:
    """Returns JUnit XML with a suite for each image and arch, and a case for each check."""
    root = xml.Element("testsuites", name="imagesmith")
    for result in results:
        cases = [_Case("verdict", result.verdict, 0.0, _findings_text(result.findings))]
        for check in result.checks:
            cases.append(_Case(check.name, check.status, check.seconds, check.detail))
        _add_suite(root, result.cell or f"{result.image}-sm{result.arch}", result.seconds, cases)
    return _finish_document(root)


def audit_xml(audit: Audit) -> str:
    """Returns JUnit XML with a suite for each target, and a case for each GPU."""
    root = xml.Element("testsuites", name="imagesmith")
    labels = {gpu.key: gpu.label for gpu in audit.gpus}
    for target in audit.targets:
        cases = []
        for key, cell in target.cells.items():
            cases.append(_Case(labels[key], cell.verdict, 0.0, _findings_text(cell.findings)))
        _add_suite(root, target.target, None, cases)
    return _finish_document(root)


def _findings_text(findings: Sequence[Finding]) -> str:
    """Returns the code, message and remedy of each finding, one finding on a line."""
    return "\n".join(f"{finding.code}: {finding.message} {finding.remedy}" for finding in findings)


def _add_suite(root: xml.Element, name: str, seconds: float | None, cases: Sequence[_Case]) -> None:
    """Adds a `testsuite` element with the cases to the document."""
    suite = xml.SubElement(root, "testsuite", name=name, time=str(seconds or 0))
    for case in cases:
        element = xml.SubElement(
            suite, "testcase", classname=name, name=case.name, time=str(case.seconds)
        )
        if case.status in _ELEMENTS:
            xml.SubElement(element, _ELEMENTS[case.status], message=case.status).text = case.text


def _finish_document(root: xml.Element) -> str:
    """Adds the counts of tests and failures to the root and each suite, and returns the XML."""
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in _COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    xml.indent(root)
    text = printable(xml.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
