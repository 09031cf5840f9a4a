"""The commands that find out what is wrong: explain and doctor."""

import argparse
import re
import sys
from dataclasses import asdict, replace
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

from imagesmith.advice.mending import mending_build
from imagesmith.cli import as_json, tables
from imagesmith.errors import InputError
from imagesmith.explain.cause import Cause
from imagesmith.explain.diagnosis import Diagnosis, diagnose
from imagesmith.explain.reading import pieces
from imagesmith.explain.setup import Setup, cudnn_version
from imagesmith.facts.archs import parse_arch
from imagesmith.facts.versions import numbers, series
from imagesmith.flows.flags import read_image, read_one
from imagesmith.frameworks import ALIASES
from imagesmith.matrix import values
from imagesmith.network import Network
from imagesmith.text import printable, without_tokens

_LABELS = {
    "gpu": "{}",
    "driver": "driver {}",
    "driver_cuda": "a driver for CUDA up to {}",
    "cuda": "CUDA {}",
    "nvcc": "nvcc {}",
    "cudnn": "cuDNN {}",
    "gcc": "GCC {}",
    "python": "Python {}",
    "platform": "{}",
}
_STATUS_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red", "not-run": "cyan"}


def explain(options: argparse.Namespace) -> int:
    given, notes = _given(options)
    found = _diagnose(options.log, given)
    findings = [_finding(cause, found.setup) for cause in found.causes]
    if options.json:
        facts = found.setup.known()
        facts |= {key: list(map(str, facts[key])) for key in ("archs", "built_for") if key in facts}
        facts |= {"arch": facts["archs"][0]} if "archs" in facts else {}
        as_json.show({"findings": findings, "facts": facts, "collect": [*notes, *found.collect]})
        return 0 if findings else 1
    if known := _describe(found.setup):
        tables.say(f"Known: {known}\n")
    for finding in findings:
        tables.say(f"{finding['code']} ({finding['confidence']})", "bold")
        lines = [
            finding["message"],
            *(f"{e['line']:>6} | {e['text']}" for e in finding["evidence"]),
        ]
        lines += [finding["remedy"]]
        lines += ["For an image that fits:", f"  {finding['command']}"] * bool(finding["command"])
        tables.say("".join(f"  {line}\n" for line in lines))
    if not findings:
        tables.say("The log does not show the cause.", "bold")
    if steps := [*notes, *found.collect]:
        tables.say("\n".join(["To tell more:", *(f"  - {step}" for step in steps)]))
    return 0 if findings else 1


def _diagnose(log: str, given: Setup) -> Diagnosis:
    if log == "-":
        if sys.stdin is None:
            raise InputError("There is no log: stdin is closed.", "Name a file.")
        if sys.stdin.isatty():
            print("Paste the log, then press Ctrl-D on a line of its own.", file=sys.stderr)
        return diagnose(pieces(cast(BufferedReader, sys.stdin.buffer)), given)
    try:
        with Path(log).open("rb") as file:
            return diagnose(pieces(file), given)
    except OSError as error:
        remedy = "Name a file, or send the text to stdin: `echo '...' | imagesmith explain`."
        raise InputError(f"Cannot read {log[:200]}: {error.strerror}.", remedy) from None


def _given(options: argparse.Namespace) -> tuple[Setup, list[str]]:
    """The flags, in the forms that reports have them in. Also what could not be used."""
    read = {
        "driver": values.driver,
        "cuda": lambda text: _exact(values.cuda(text), 2),
        "cudnn": lambda text: (
            cudnn_version(text) if text.isdecimal() else _exact(values.cudnn(text), 1)
        ),
        "python": lambda text: _exact(series(text) or values.python(text), 2),
    }
    flags = vars(options)
    known: dict[str, Any] = {k: read_one(k, read[k], flags[k]) for k in read if flags[k]}
    if options.framework:
        name, version, cuda = read_one("framework", _package, options.framework)
        known = {"framework": name, "framework_version": version, "cuda": cuda} | known
    setup = Setup(gpu=options.gpu, **known)
    if options.arch:
        return replace(setup, archs=(read_one("arch", parse_arch, options.arch),)), []
    try:
        return replace(setup, archs=(parse_arch(options.gpu),) if options.gpu else ()), []
    except ValueError:
        return setup, [f"The GPU '{options.gpu}' is not known here: give its --arch."]


def _exact(version: str, parts: int) -> str | None:
    if not numbers(version):
        raise ValueError("give the version that was in use")
    return version if len(numbers(version)) >= parts else None


def _package(text: str) -> tuple[str, str | None, str | None]:
    """Any package's name will do, with a version as pip prints it."""
    if not (found := re.fullmatch(r"([a-z][\w.-]*)(?:\s*={1,3}\s*(\S+))?", text.strip().lower())):
        raise ValueError(f"'{text}' is not a package such as torch==2.1.0+cu121")
    name = re.sub(r"[-_](gpu|cuda\w+)$|(?<=jax)lib$|^apache-", "", found[1])
    local = re.search(r"\+cu(\d+)(\d)", found[2] or "")
    version = ".".join(map(str, numbers(found[2] or "")[:3]))
    version += ".0" if version.count(".") == 1 else ""
    return ALIASES.get(name, name), version or None, f"{local[1]}.{local[2]}" if local else None


def _finding(cause: Cause, setup: Setup) -> dict[str, Any]:
    for_whom = setup if setup.archs or not cause.arch else replace(setup, archs=(cause.arch,))
    return {
        **asdict(cause.finding),
        "message": printable(cause.finding.message),
        "confidence": cause.confidence,
        "evidence": [
            {"line": quote.line, "text": printable(without_tokens(Network().redact(quote.text)))}
            for quote in cause.evidence
        ],
        "command": mending_build(cause.finding.code, for_whom)
        if cause.calls_for_an_image
        else None,
    }


def _describe(setup: Setup) -> str:
    known = setup.known()
    if setup.driver:
        known.pop("driver_cuda", None)
    parts = [label.format(known[name]) for name, label in _LABELS.items() if name in known]
    parts[bool(setup.gpu) : bool(setup.gpu)] = (f"sm_{arch}" for arch in setup.archs)
    release = " ".join(filter(None, (setup.framework, setup.framework_version)))
    return ", ".join(filter(None, [*parts, release]))


def doctor(options: argparse.Namespace) -> int:
    from imagesmith.doctor.checks import examine
    from imagesmith.doctor.survey import survey_host

    survey = survey_host(options.engine, options.image and read_image(options.image))
    checks = examine(survey)
    if options.json:
        findings = [check.finding for check in checks if check.finding]
        as_json.show(
            {
                "checks": list(map(asdict, checks)),
                "findings": list(map(asdict, findings)),
                "host": survey.model_dump(mode="json"),
            }
        )
    else:
        rows = [(check.name, check.status, check.detail) for check in checks]
        tables.show_table(("CHECK", "STATUS", "DETAIL"), rows, _STATUS_STYLES)
        for finding in dict.fromkeys(check.finding for check in checks if check.finding):
            tables.say("\n".join(["", *tables.finding_lines([finding])]))
    return 1 if any(check.status == "problem" for check in checks) else 0
