"""Judges what is particular to a virtual or conda environment. Pure."""

from collections.abc import Iterator
from posixpath import basename, dirname

from imagesmith._util.text import some
from imagesmith.model.packages import waived_packages
from imagesmith.model.record import Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import Question, Violation, violation
from imagesmith.scan.names import library_name


def against_environment(
    record: Record, scan: ScanSummary, question: Question
) -> Iterator[Violation]:
    if question.environment is None:
        return
    own = {library_name(basename(file.path)) for file in scan.files}
    inside = f"{record.prefix}/"
    outside: dict[str, list[str]] = {}
    for path in record.cuda_libraries:
        if not path.startswith(inside) and library_name(basename(path)) in own:
            outside.setdefault(dirname(path), []).append(basename(path))
    for folder, names in outside.items():
        message = f"{some(names)} came from {folder}, in place of the environment's own."
        remedy = "Take that folder off LD_LIBRARY_PATH, or unload the module that put it there."
        yield violation(None, "library-shadowed", message, remedy)
    for name, file in record.files.items():
        if not file.startswith(inside):
            message = (
                f"{name} lies outside the environment, in {dirname(dirname(file))}, so it was "
                "tested but not scanned or hashed."
            )
            yield violation(
                None, "outside-environment", message, "Certify again whenever it changes."
            )
    waived = waived_packages(question.policy.waive)
    for path, package in record.listed.outside.items() if record.listed else ():
        if path in scan.outside:
            message = f"{package} lies outside the environment, so the hash does not cover it."
            yield violation(
                None, "outside-environment", message, "Certify again whenever it changes."
            )
        elif package not in waived:
            message = (
                f"{package} lies outside the environment, and this host cannot read {path} to "
                "scan it."
            )
            remedy = f"Install it into the environment, or pass --waive package:{package}."
            yield violation("error", "unreadable", message, remedy)
