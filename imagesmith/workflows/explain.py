"""The steps of `explain`."""

import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from imagesmith._util.addresses import masked
from imagesmith._util.text import printable, without_tokens
from imagesmith.compat.archs import is_tegra
from imagesmith.diagnose.explain.cause import Cause
from imagesmith.diagnose.explain.diagnosis import Diagnosis, ScannedImage, diagnose
from imagesmith.diagnose.explain.given import read_given
from imagesmith.diagnose.explain.log_file import pieces
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.model.answers import diagnosing as answers
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.progress import Progress
from imagesmith.model.versions import at_least
from imagesmith.pick.suggest import suggest_build

# The packages whose name on the index differs from the name in a traceback.
_NAMES_ON_THE_INDEX = {"flashinfer": "flashinfer-python"}


def explain(
    log: str | io.BufferedReader,
    stated_facts: Mapping[str, str],
    image: str | None,
    engine_name: str,
    progress: Progress,
) -> answers.Explanation:
    """Finds the causes of the error in a log, which is a path or an open file.

    `stated_facts` win over the log's. If `image` is given, it is scanned for more facts.
    """
    stated_setup, notes = read_given(stated_facts)
    scanned_image = None
    if image:
        from imagesmith.workflows.image_facts import ImageFacts  # slow to import

        scanned_image = ImageFacts(image, engine_name, progress)
    diagnosis = _diagnose_log(log, stated_setup, scanned_image)
    causes = []
    for cause in diagnosis.causes:
        if image and not diagnosis.setup.framework:  # a framework's image would lack the program
            cause = replace(cause, image_helps=False)
        causes.append(_convert_cause(cause, diagnosis.setup))
    return answers.Explanation(
        findings=tuple(causes),
        facts=_known_facts(diagnosis.setup),
        collect=(*notes, *diagnosis.collect),
    )


def _diagnose_log(
    log: str | io.BufferedReader, setup: Setup, image: ScannedImage | None
) -> Diagnosis:
    """Diagnoses an open log, or opens the log at a path. An unreadable file is an InputError."""
    if not isinstance(log, str):
        return diagnose(pieces(log), setup, image, _fault_in_wheel)
    try:
        with Path(log).open("rb") as file:
            return diagnose(pieces(file), setup, image, _fault_in_wheel)
    except OSError as error:
        remedy = "Name a file, or send the text to stdin: `echo '...' | imagesmith explain`."
        raise InputError(f"Cannot read {log[:200]}: {error.strerror}.", remedy) from None


def _fault_in_wheel(package: str, version: str | None, setup: Setup) -> Cause | None:
    """Looks a package up in the shipped scans, which are loaded only if that is needed."""
    from imagesmith.workflows.shipped_code import fault_in_wheel  # slow to import

    return fault_in_wheel(package, version, setup)


def _known_facts(setup: Setup) -> dict[str, Any]:
    """Returns the known facts as the answer has them: archs as strings, and the first as `arch`."""
    facts = setup.known()
    for key in ("archs", "built_for"):
        if key in facts:
            facts[key] = list(map(str, facts[key]))
    if "archs" in facts:
        facts["arch"] = facts["archs"][0]
    return facts


def _convert_cause(cause: Cause, setup: Setup) -> answers.Cause:
    """Converts a cause to the API's type. Hides secrets in its quotes, and adds a next command."""
    if cause.arch and not setup.archs:
        setup = replace(setup, archs=(cause.arch,))
    if setup.python and not at_least(setup.python, "3.6"):  # no image can be planned with that
        setup = replace(setup, python=None)
    quotes = []
    for quote in cause.evidence:
        text = printable(without_tokens(masked(quote.text)))
        quotes.append(answers.Quote(line=quote.line, text=text))
    remedy = cause.finding.remedy
    build_command = None
    if cause.calls_for_an_image:
        if setup.package and not _blames_framework(cause):
            # An image of the bare framework would lack the package that the error comes from.
            remedy += _advice_to_scan(setup.package, setup)
        else:
            build_command = suggest_build(cause.finding.code, setup, cause.for_ptx)
    return answers.Cause(
        code=cause.finding.code,
        message=printable(cause.finding.message),
        remedy=printable(remedy),
        confidence=cause.confidence,
        evidence=tuple(quotes),
        command=build_command,
    )


def _blames_framework(cause: Cause) -> bool:
    """Returns True if the cause is certain, and rests on the framework's own archs or CUDA."""
    return cause.confidence == "certain" and ("built_for" in cause.facts or "cuda" in cause.facts)


def _advice_to_scan(package: str, setup: Setup) -> str:
    """Returns a sentence with the `scan` command for the package. Empty if the GPU is unknown."""
    if not setup.arch:
        return ""
    driver = None if is_tegra(setup.arch) else setup.driver_branch
    gpu = FleetGpu(setup.arch, driver)
    name = _NAMES_ON_THE_INDEX.get(package, package)
    return f" To see whether a release fits, run `imagesmith scan --package {name} --arch {gpu}`."
