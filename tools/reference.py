"""Usage: python -m tools.reference

Writes the parts of the manual that come from the code. A test checks that they are up to date.

A page marks each such part with `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from imagesmith.cli.parser import make_parser
from imagesmith.compat.tables import bundled
from imagesmith.config import matrix, matrix_entries
from imagesmith.config.healthcheck import HealthcheckEntry

FOLDER = Path(__file__).parents[1] / "docs/reference"
_GENERATED_PART = re.compile(r"<!-- generated: (\w+) -->.*?<!-- end -->", re.DOTALL)
# The keys of a matrix that have keys of their own.
_NESTED_KEYS: dict[str, type[BaseModel]] = {
    "project": matrix_entries.ProjectEntry,
    "workloads": matrix_entries.WorkloadEntry,
    "extensions": matrix_entries.ExtensionEntry,
    "healthcheck": HealthcheckEntry,
}
# The titles that argparse gives to the flags that are in no section of a command's help.
_DEFAULT_SECTIONS = ("positional arguments", "options")
_OTHER_FLAGS = "other shared flags"


class _Flag(NamedTuple):
    """A row in a table of flags. Two commands share a flag only if its help is the same too."""

    name: str
    usage: str
    help: str


def pages() -> dict[str, str]:
    """Returns the up-to-date text of each page that has a generated part, by its file name."""
    texts = {}
    for page in sorted(FOLDER.glob("*.md")):
        text, part_count = _GENERATED_PART.subn(_write_part, page.read_text())
        if part_count:
            texts[page.name] = text
    return texts


def _write_part(marked_part: re.Match[str]) -> str:
    """Returns the new text of a generated part, with its two marks."""
    writers = {"flags": _flags, "keys": _keys, "versions": _versions, "causes": _causes}
    name = marked_part[1]
    return "\n\n".join([f"<!-- generated: {name} -->", *writers[name](), "<!-- end -->"])


def _flags() -> Iterator[str]:
    """Yields a section for each command, and then one for each group of shared flags."""
    parsers = _command_parsers()
    groups = _shared_flag_groups(parsers.values())
    shared_flags = set().union(*groups.values())
    for name, parser in parsers.items():
        flags = _flags_of(parser._actions)
        own_flags = [flag for flag in flags if flag not in shared_flags]
        example = str(parser.epilog).splitlines()[-1].strip()
        yield f"## {name}\n\n{parser.description}\n\n```sh\n{example}\n```"
        if own_flags:
            yield _table_of_flags(own_flags)
        if len(own_flags) < len(flags):
            yield _links_to_groups(flags, groups)
    for title, flags in groups.items():
        yield f"## {title.capitalize()}"
        yield _table_of_flags(flags)


def _shared_flag_groups(parsers: Iterable[argparse.ArgumentParser]) -> dict[str, list[_Flag]]:
    """Returns the flags that several commands have, grouped by their section in `--help`."""
    command_counts: Counter[_Flag] = Counter()
    titles: dict[_Flag, str] = {}
    for parser in parsers:
        command_counts.update(_flags_of(parser._actions))
        for section in parser._action_groups:
            if section.title in _DEFAULT_SECTIONS:
                continue
            for flag in _flags_of(section._group_actions):
                titles.setdefault(flag, str(section.title))
    groups: dict[str, list[_Flag]] = {}
    for flag, title in titles.items():
        if command_counts[flag] > 1:
            groups.setdefault(title, []).append(flag)
    groups[_OTHER_FLAGS] = []
    for flag, command_count in command_counts.items():
        if command_count > 1 and flag not in titles:
            groups[_OTHER_FLAGS].append(flag)
    return groups


def _links_to_groups(flags: Sequence[_Flag], groups: Mapping[str, Sequence[_Flag]]) -> str:
    """Returns a sentence that says which of the shared flags a command with `flags` takes."""
    links = []
    for title, members in groups.items():
        anchor = "#" + title.replace(" ", "-")
        taken = [flag.name for flag in members if flag in flags]
        not_taken = [flag.name for flag in members if flag not in flags]
        if not not_taken:
            links.append(f"[{title}]({anchor})")
        elif len(not_taken) < len(taken) and title != _OTHER_FLAGS:
            links.append(f"[{title}]({anchor}) (without `{'`, `'.join(not_taken)}`)")
        else:
            links += [f"[`{name}`]({anchor})" for name in taken]
    return f"Shared flags: {', '.join(links)}."


def _table_of_flags(flags: Iterable[_Flag]) -> str:
    """Returns a Markdown table with the usage and the help of each flag."""
    rows = [(f"`{flag.usage}`", flag.help) for flag in flags]
    return _markdown_table(("Argument", "Meaning"), rows)


def _command_parsers() -> Mapping[str, argparse.ArgumentParser]:
    """Returns the parser of each command by name, in the order of `imagesmith --help`."""
    actions = make_parser()._actions
    (parsers,) = [action.choices for action in actions if isinstance(action.choices, dict)]
    return parsers


def _flags_of(actions: Iterable[argparse.Action]) -> list[_Flag]:
    """Returns a row for each argument, except `--help` and `--json`, which every command has."""
    return [_flag_row(action) for action in actions if action.dest not in ("help", "json")]


def _flag_row(action: argparse.Action) -> _Flag:
    """Returns the row of one argument."""
    if action.nargs == 0:
        value = ""
    elif action.choices:
        value = ", ".join(action.choices)
    else:
        value = str(action.metavar or action.dest.upper())
    name = ", ".join(action.option_strings)
    usage = f"{name} {value}".strip()
    return _Flag(name, usage, action.help or "")


def _keys() -> Iterator[str]:
    """Yields a table of the matrix's keys, and a table for each key that has keys of its own."""
    yield _table_of_keys(matrix.Matrix)
    for key, model in _NESTED_KEYS.items():
        yield f"### Under `{key}`"
        yield _table_of_keys(model)


def _table_of_keys(model: type[BaseModel]) -> str:
    """Returns a Markdown table with the name and the description of each of the model's fields."""
    rows = []
    for name, field in model.model_fields.items():
        rows.append((f"`{field.alias or name}`", field.description or ""))
    return _markdown_table(("Key", "Meaning"), rows)


def _versions() -> Iterator[str]:
    """Yields the table of CUDA versions for each arch, and the table of drivers for each CUDA."""
    archs_by_range: dict[tuple[str, str], list[str]] = {}
    for arch, row in bundled("archs").items():
        cuda_range = (row["first"], row.get("last", ""))
        archs_by_range.setdefault(cuda_range, []).append(f"sm_{arch}")
    rows = [(", ".join(archs), *cuda_range) for cuda_range, archs in archs_by_range.items()]
    yield _markdown_table(("Arch", "First CUDA that compiles for it", "Last CUDA"), rows)
    header = ("CUDA", "Oldest driver that runs its machine code", "Oldest that compiles its PTX")
    yield _markdown_table(header, _driver_rows())


def _causes() -> Iterator[str]:
    """Yields the table of the causes that `explain` can name."""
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
