"""Prints the one object of --json."""

import json
from typing import Any


def show(fields: dict[str, Any]) -> None:
    # Indenting takes many times as long, and nobody reads so much.
    is_long = any(isinstance(value, list) and len(value) > 500 for value in fields.values())
    print(json.dumps({"schema": 1, **fields}, indent=None if is_long else 2))
