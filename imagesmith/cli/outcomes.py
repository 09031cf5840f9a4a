"""What the commands that certify have in common: their output and exit code."""

import argparse
from collections.abc import Sequence

from imagesmith import paths
from imagesmith.advice.mending import better_build
from imagesmith.certify.certifier import Result
from imagesmith.cli import as_json, tables
from imagesmith.cli.junit import junit_xml
from imagesmith.flows import fields
from imagesmith.matrix.plan import Plan


def show_outcomes(
    options: argparse.Namespace, results: Sequence[Result], plan: Plan | None
) -> None:
    if options.junit:
        paths.write_atomically(options.junit, junit_xml(results))
    if options.json:
        as_json.show(fields.outcome(results, plan))
    else:
        builds = list(map(better_build, results))
        tables.show_results(results, builds, plan.excluded if plan else ())


def exit_code(results: Sequence[Result], require_certified: bool) -> int:
    verdicts = {result.verdict for result in results}
    if not results or verdicts & {"failed", "jit-only"}:
        return 1
    if "error" in verdicts:
        return 3
    return 1 if require_certified and "inspected" in verdicts else 0
