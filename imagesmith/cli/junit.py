"""Results as JUnit XML: a suite for each image and arch, and a case for each check."""

from collections.abc import Sequence
from xml.etree import ElementTree as xml

from imagesmith._util.text import printable
from imagesmith.api import Result

_ELEMENTS = {
    "failed": "failure",
    "jit-only": "failure",
    "error": "error",
    "not-applicable": "skipped",
    "inspected": "skipped",
    "built": "skipped",
}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_xml(results: Sequence[Result]) -> str:
    root = xml.Element("testsuites", name="imagesmith")
    for result in results:
        name = result.cell or f"{result.image}-sm{result.arch}"
        suite = xml.SubElement(root, "testsuite", name=name, time=str(result.seconds or 0))
        story = "\n".join(f"{f.code}: {f.message} {f.remedy}" for f in result.findings)
        cases = [("verdict", str(result.verdict), 0.0, story)]
        cases += [
            (check.name, check.status, check.seconds, check.detail) for check in result.checks
        ]
        for title, status, seconds, text in cases:
            case = xml.SubElement(suite, "testcase", classname=name, name=title, time=str(seconds))
            if status in _ELEMENTS:
                xml.SubElement(case, _ELEMENTS[status], message=status).text = text
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in _COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    xml.indent(root)
    text = printable(xml.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
