"""`imagesmith explain`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any, BinaryIO

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call, call_with_progress
from imagesmith.cli.output import say, say_lines, show_json
from imagesmith.options import facts

SUMMARY = "Name the cause of an error, from its log."
EXAMPLE = "train.log --gpu 'RTX 3090'"


_FACT_FORMATS = {
    "driver": "driver {}",
    "driver_cuda": "a driver for CUDA up to {}",
    "cuda": "CUDA {}",
    "nvcc": "nvcc {}",
    "cudnn": "cuDNN {}",
    "gcc": "GCC {}",
    "python": "Python {}",
    "platform": "{}",
    "package": "{}",
    "capabilities": "driver capabilities {}",
}


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `explain` to its parser."""
    parser.add_argument("log", nargs="?", default="-", metavar="LOG", help="default: stdin")
    section = parser.add_argument_group(
        "facts that the log lacks", "These override what the log says."
    )
    flags.add_group(section, facts.FactKeywords)
    section.add_argument(
        "--image",
        metavar="IMAGE",
        help="the image or environment that it ran in, which is scanned for versions and faults",
    )
    flags.add_engine(parser)


def run(options: Namespace) -> int:
    """Prints the likely causes of the error in a log. Returns 1 if no cause was found."""
    log = options.log
    if log == "-":
        log = _open_stdin()
    if options.image:
        explanation = call_with_progress(api.explain, options, quiet_for=2, log=log)
    else:
        explanation = call(api.explain, options, log=log)
    if options.json:
        show_json(explanation)
    else:
        _show_explanation(explanation)
    return 0 if explanation.findings else 1


def _open_stdin() -> BinaryIO:
    """Returns stdin as a binary file. In a terminal, first asks the user to paste the log."""
    if sys.stdin is None:
        raise api.InputError("There is no log: stdin is closed.", "Name a file.")
    if sys.stdin.isatty():
        print("Paste the log, then press Ctrl-D on a line of its own.", file=sys.stderr)
    return sys.stdin.buffer


def _show_explanation(explanation: api.Explanation) -> None:
    """Prints the causes, the known facts, and what to collect for a surer answer."""
    for cause in explanation.findings:
        _show_cause(cause)
    if not explanation.findings:
        say("The log does not show the cause.", "bold")
    known_facts = _describe_facts(explanation.facts)
    if known_facts:
        say(f"Known: {known_facts}")
    if explanation.collect:
        say("For a surer answer:")
        say_lines([f"  - {step}" for step in explanation.collect])


def _show_cause(cause: api.Cause) -> None:
    """Prints one cause, with the lines of the log that show it, and the remedy."""
    say(f"{cause.code} ({cause.confidence})", "bold")
    quotes = [f"{quote.line:>6} | {quote.text}" for quote in cause.evidence]
    lines = [cause.message, *quotes, cause.remedy]
    if cause.command:
        lines += ["To build an image without this fault:", f"  {cause.command}"]
    say("".join(f"  {line}\n" for line in lines))


def _describe_facts(known: Mapping[str, Any]) -> str:
    """Returns the facts on one line, such as 'A100, sm_80, driver 535, torch 2.9.1'."""
    parts = [known.get("gpu")]
    for arch in known.get("archs", ()):
        parts.append(f"sm_{arch}")
    for name, text_format in _FACT_FORMATS.items():
        is_implied = name == "driver_cuda" and "driver" in known
        if name in known and not is_implied:
            parts.append(text_format.format(known[name]))
    parts.append(f"{known.get('framework', '')} {known.get('framework_version', '')}".strip())
    return ", ".join(filter(None, parts))
