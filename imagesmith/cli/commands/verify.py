"""`imagesmith verify`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.details import (
    checks_summary,
    covers_lines,
    finding_lines,
    workload_lines,
)
from imagesmith.cli.output import say, say_lines, show_json
from imagesmith.options import picking

SUMMARY = "Check a published image's certificate."
EXAMPLE = "registry.example.com/cuda:vision-torch-sm80 --key team.pub"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `verify` to its parser."""
    parser.add_argument("reference", metavar="REF", help="a tag or a digest in a registry")
    parser.add_argument("--arch", action="append", help="default: the one in its tag, else any")
    flags.add_option(parser, "key", picking.PUBLIC_KEY)


def run(options: Namespace) -> int:
    """Prints a published image's certificates. If it is not verified, prints why and returns 1."""
    answer = call_with_progress(api.verify, options)
    if options.json:
        show_json(answer)
    elif answer.verified:
        say(f"Verified: {answer.reference}", "bold green")
        for certificate in answer.certificates:
            say_lines(_certificate_lines(certificate))
    else:
        say(f"Not verified: {answer.reference or options.reference}", "bold red")
        say_lines(finding_lines(answer.findings))
    return 0 if answer.verified else 1


def _certificate_lines(certificate: api.VerifiedCertificate) -> list[str]:
    """Returns lines that say what the image holds, how it was tested, and where it runs."""
    contents = []
    for name, framework in certificate.frameworks.items():
        contents.append(f"{name} {framework.version} with CUDA {framework.cuda}")
    if certificate.python:
        contents.append(f"Python {certificate.python}")
    requirement = f"driver {certificate.driver_floor or 'unknown'} or later"
    if certificate.l4t:
        requirement = f"L4T {certificate.l4t}"
    time = f"{certificate.created:%Y-%m-%d %H:%M} UTC"
    return [
        f"\n{certificate.name}: certified on sm_{certificate.arch}",
        f"  has: {', '.join(contents)}",
        f"  tested: {time} on {certificate.gpu}, driver {certificate.driver}",
        f"  checks: {checks_summary(certificate.checks)}",
        f"  runs on: {certificate.platform}, {requirement}",
        *covers_lines(certificate.covers),
        *workload_lines(certificate.workloads),
        *finding_lines(certificate.findings),
    ]
