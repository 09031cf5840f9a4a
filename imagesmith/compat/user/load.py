"""Reads the user's facts files into tables, or raises an error that says what to change."""

import tomllib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from imagesmith._util.text import suggest
from imagesmith._util.text_files import NOT_TEXT, read_text
from imagesmith.compat.user.merge import Table, merged
from imagesmith.compat.user.messages import describe_mistake
from imagesmith.compat.user.schema import file_names, schema_of
from imagesmith.compat.user.values import BadFactError
from imagesmith.model.errors import InputError

FORMAT = 1


def extended_tables(files: Sequence[Path], bundled: Callable[[str], Table]) -> dict[str, Table]:
    """Returns each table that the user's files add to, by name, with the added rows.

    `bundled` returns the bundled table for a name. A mistake in a file raises InputError.
    """
    tables: dict[str, Table] = {}
    # toolkits.toml is read first, because the other files may name the toolkits that it adds.
    for path in sorted(files, key=lambda path: path.stem != "toolkits"):
        toolkits = tables.get("toolkits", bundled("toolkits"))["toolkits"]
        try:
            name = _table_name(path.name)
            rows = _parse_rows(_read_file(path))
            rows = _validate_rows(name, rows, toolkits)
            tables[name] = merged(name, bundled(name), rows)
        except BadFactError as mistake:
            raise InputError(f"{path}: {mistake}.", mistake.remedy) from None
    return tables


def _table_name(file_name: str) -> str:
    """Returns the name of the table that a file adds to. Raises if there is no such table."""
    name = file_name.removesuffix(".toml")
    if name not in file_names():
        remedy = suggest(file_name.lower().removesuffix(".toml"), file_names())
        raise BadFactError(
            f"a file of your own cannot add to '{name}'", f"Rename or remove it. {remedy}"
        )
    return name


def _read_file(path: Path) -> str:
    """Returns the text of a facts file. Raises if the path is not a readable file."""
    if not path.is_file():
        raise BadFactError("it is not a file", "Remove it, or fix the link.")
    return read_text(path, "Check its permissions.")


def _parse_rows(text: str) -> Table:
    """Parses the TOML of a facts file, checks its `format` key, and returns the other keys."""
    try:
        rows = tomllib.loads(text, parse_float=str)  # as typed: 12.10 is not 12.1
    except (ValueError, RecursionError) as error:
        remedy = 'Correct the TOML there. A version goes in quotes, as in "2.17.0".'
        raise BadFactError(str(error), remedy) from None
    if NOT_TEXT in str(rows):
        raise BadFactError("a value is not UTF-8 or UTF-16 text", "Save it as UTF-8.")
    _check_format(rows.pop("format", None))
    return rows


def _check_format(number: object) -> None:
    """Raises unless the value of a file's `format` key is the format that this release reads."""
    remedy = f"Make `format = {FORMAT}` the first line."
    if number is None:
        raise BadFactError("the key 'format' is missing", remedy)
    if type(number) is not int or number < FORMAT:
        raise BadFactError(f"{number!r} is not a format number", remedy)
    if number > FORMAT:
        problem = f"its format is later than {FORMAT}, which this imagesmith reads"
        raise BadFactError(problem, "Upgrade imagesmith.")


def _validate_rows(name: str, rows: Table, toolkits: Collection[str]) -> Table:
    """Checks a file's rows against the schema of its table, and returns them as plain data."""
    adapter = TypeAdapter(schema_of(name))
    try:
        valid = adapter.validate_python(rows, context=toolkits)
    except ValidationError as error:
        raise describe_mistake(error, schema_of(name)) from None
    plain: Table = adapter.dump_python(valid, mode="json", exclude_none=True)
    return plain
