"""Usage: python -m tools.reference

Writes the manual's pages that are generated from the code. A test holds them up to date.
"""

import argparse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel

from imagesmith.cli.parser import make_parser
from imagesmith.compat.tables import bundled
from imagesmith.config import matrix
from imagesmith.config.healthcheck import HealthcheckEntry

FOLDER = Path(__file__).parents[1] / "docs/reference"
_NOTE = "<!-- Written by `python -m tools.reference`. Change the code, not this page. -->"
# The keys of a matrix that have keys of their own.
_NESTED_KEYS: dict[str, type[BaseModel]] = {
    "project": matrix.ProjectEntry,
    "workloads": matrix.WorkloadEntry,
    "extensions": matrix.ExtensionEntry,
    "healthcheck": HealthcheckEntry,
}


def pages() -> dict[str, str]:
    """Returns the text of each page, by the name of its file."""
    blocks_by_page = {
        "flags.md": _flags_page(),
        "matrix-keys.md": _matrix_keys_page(),
        "tables.md": _versions_page(),
    }
    return {name: "\n\n".join([_NOTE, *blocks]) + "\n" for name, blocks in blocks_by_page.items()}


def _flags_page() -> Iterator[str]:
    """Yields the Markdown blocks of the page that lists every command with its flags."""
    yield "# All flags"
    yield "Every command also takes `--json` and `--help`. [Commands](commands.md) has the rest."
    for name, parser in _command_parsers().items():
        example = str(parser.epilog).splitlines()[-1].strip()
        yield f"## {name}\n\n{parser.description}"
        yield f"```sh\n{example}\n```"
        actions = [action for action in parser._actions if action.dest not in ("help", "json")]
        if actions:
            yield _markdown_table(("Argument", "Meaning"), map(_flag_row, actions))


def _command_parsers() -> Mapping[str, argparse.ArgumentParser]:
    """Returns the parser of each command by name, in the order of `imagesmith --help`."""
    actions = make_parser()._actions
    (parsers,) = [action.choices for action in actions if isinstance(action.choices, dict)]
    return parsers


def _flag_row(action: argparse.Action) -> tuple[str, str]:
    """Returns an argument's row in the table: its flags with their value, and its help."""
    if action.nargs == 0:
        value = ""
    elif action.choices:
        value = ", ".join(action.choices)
    else:
        value = str(action.metavar or action.dest.upper())
    usage = f"{', '.join(action.option_strings)} {value}".strip()
    return f"`{usage}`", action.help or ""


def _matrix_keys_page() -> Iterator[str]:
    """Yields the Markdown blocks of the page that lists every key of a matrix."""
    yield "# All keys of a matrix"
    yield "[The matrix](matrix.md) explains them. `imagesmith schema` prints them for an editor."
    yield _table_of_keys(matrix.Matrix)
    for key, model in _NESTED_KEYS.items():
        yield f"## Under `{key}`\n\n{model.__doc__}"
        yield _table_of_keys(model)


def _table_of_keys(model: type[BaseModel]) -> str:
    """Returns a Markdown table with the name and the description of each of the model's fields."""
    rows = []
    for name, field in model.model_fields.items():
        rows.append((f"`{field.alias or name}`", field.description or ""))
    return _markdown_table(("Key", "Meaning"), rows)


def _versions_page() -> Iterator[str]:
    """Yields the Markdown blocks of the page with the tables of archs, drivers and causes."""
    yield "# Versions and causes"
    yield "## The CUDA versions that compile for each arch"
    archs = bundled("archs").items()
    rows = [(f"sm_{arch}", row["first"], row.get("last", "")) for arch, row in archs]
    yield _markdown_table(("Arch", "First", "Last"), rows)
    yield "## The driver for each CUDA"
    yield _markdown_table(("CUDA", "To run its machine code", "To compile its PTX"), _driver_rows())
    yield "## Causes that explain names"
    causes = [(f"`{code}`", row["remedy"]) for code, row in bundled("codes").items()]
    yield _markdown_table(("Code", "The usual next step"), causes)


def _driver_rows() -> list[tuple[str, str, str]]:
    """Returns each CUDA version, with the oldest drivers for its machine code and for its PTX."""
    data = bundled("toolkits")
    rows = []
    for cuda, toolkit in data["toolkits"].items():
        major = cuda.partition(".")[0]
        for_machine_code = data["minor_compatibility"].get(major, toolkit["driver"])
        rows.append((cuda, for_machine_code, toolkit["driver"]))
    return rows


def _markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns the header and the rows as a Markdown table, with any `|` in a cell escaped."""
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [text.replace("|", "\\|") for text in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    for file_name, page in pages().items():
        (FOLDER / file_name).write_text(page)
