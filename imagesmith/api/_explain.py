"""`explain`."""

import io
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from imagesmith._util.addresses import masked
from imagesmith._util.text import printable, without_tokens
from imagesmith.compat.archs import is_tegra
from imagesmith.diagnose.explain.cause import Cause
from imagesmith.diagnose.explain.diagnosis import Diagnosis, ScannedImage, diagnose
from imagesmith.diagnose.explain.given import read_given
from imagesmith.diagnose.explain.log_file import pieces
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.model import answers
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Word, engine_name, with_host_errors
from imagesmith.pick.suggest import suggest_build

_ON_THE_INDEX = {"flashinfer": "flashinfer-python"}
_FACTS = ("gpu", "arch", "driver", "cuda", "cudnn", "python", "framework")


@with_host_errors
def explain(
    log: File | BinaryIO,
    *,
    gpu: str | None = None,
    arch: Word | None = None,
    driver: Word | None = None,
    cuda: Word | None = None,
    cudnn: Word | None = None,
    python: str | None = None,
    framework: str | None = None,
    image: File | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Explanation:
    """Names the cause of an error. `log` is a path or a binary file. The keywords win over it.

    `image` is the image or environment that the program ran in, which is scanned for its facts.
    """
    flags = {key: value for key, value in locals().items() if value and key in _FACTS}
    given, notes = read_given({key: arguments.word(key, value) for key, value in flags.items()})
    scanned = None
    if image:
        from imagesmith.api._image_facts import ImageFacts  # slow to import

        name = arguments.word("image", image)
        scanned = ImageFacts(name, engine_name(engine), progress or Progress())
    found = _diagnose(log, given, scanned)
    facts = found.setup.known()
    for key in facts.keys() & {"archs", "built_for"}:
        facts[key] = list(map(str, facts[key]))
    if "archs" in facts:
        facts["arch"] = facts["archs"][0]
    causes = found.causes
    if image and not found.setup.framework:  # an image of a framework would lack its program
        causes = tuple(replace(cause, image_helps=False) for cause in causes)
    findings = tuple(_cause(cause, found.setup) for cause in causes)
    return answers.Explanation(findings=findings, facts=facts, collect=(*notes, *found.collect))


def _diagnose(log: File | BinaryIO, given: Setup, image: ScannedImage | None) -> Diagnosis:
    if isinstance(log, io.BytesIO):
        log = io.BufferedReader(log)
    if isinstance(log, io.BufferedReader):
        return diagnose(pieces(log), given, image)
    name = arguments.word("log", log)
    try:
        with Path(name).open("rb") as file:
            return diagnose(pieces(file), given, image)
    except OSError as error:
        remedy = "Name a file, or send the text to stdin: `echo '...' | imagesmith explain`."
        raise InputError(f"Cannot read {name[:200]}: {error.strerror}.", remedy) from None


def _cause(cause: Cause, setup: Setup) -> answers.Cause:
    if cause.arch and not setup.archs:
        setup = replace(setup, archs=(cause.arch,))
    quotes = []
    for quote in cause.evidence:
        text = printable(without_tokens(masked(quote.text)))
        quotes.append(answers.Quote(line=quote.line, text=text))
    remedy, command = cause.finding.remedy, None
    blames_framework = cause.confidence == "certain" and {"built_for", "cuda"} & set(cause.facts)
    if cause.calls_for_an_image and setup.package and not blames_framework:
        # An image of the bare framework would lack the package that the error comes from.
        remedy += _to_find_a_build(setup.package, setup)
    elif cause.calls_for_an_image:
        command = suggest_build(cause.finding.code, setup, cause.for_ptx)
    return answers.Cause(
        code=cause.finding.code,
        message=printable(cause.finding.message),
        remedy=printable(remedy),
        confidence=cause.confidence,
        evidence=tuple(quotes),
        command=command,
    )


def _to_find_a_build(package: str, setup: Setup) -> str:
    if not setup.arch:
        return ""
    gpu = FleetGpu(setup.arch, None if is_tegra(setup.arch) else setup.driver_branch)
    name = _ON_THE_INDEX.get(package, package)
    return f" To see whether a release fits, run `imagesmith scan --package {name} --arch {gpu}`."
