"""`imagesmith schema`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli.output import show_json

SUMMARY = "Print the JSON Schema of imagesmith.yaml."
EXAMPLE = "> matrix.schema.json"


def add_flags(parser: ArgumentParser) -> None:
    """Adds nothing, as `schema` has no flags of its own."""


def run(options: Namespace) -> int:
    """Prints the JSON Schema of a matrix, and returns 0."""
    if options.json:
        show_json({"json_schema": api.schema()})
    else:
        print(json.dumps(api.schema(), indent=2))
    return 0
