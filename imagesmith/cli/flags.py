"""Turns the groups of options into flags, and lays them out in the sections of a command's help."""

from argparse import ArgumentParser, ArgumentTypeError, _ActionsContainer
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from imagesmith._util import paths
from imagesmith._util.text import suggest
from imagesmith.model.choices import ENGINES
from imagesmith.options import cells, kinds, testing

# A parser, or one section of its help.
Section = _ActionsContainer


def positive(text: str) -> int:
    """Reads a flag's value as a whole number above 0."""
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def path(text: str) -> Path:
    """Reads a flag's value as an absolute path. Refuses an empty value."""
    if not text:
        raise ArgumentTypeError("it is empty; give a path, or leave the flag out")
    return paths.expanded(text).absolute()


def file_to_write(text: str) -> Path:
    """Reads a flag's value as the path of a file to write. Refuses a folder."""
    if path(text).is_dir():
        raise ArgumentTypeError(f"'{text}' is a folder; give the name of a file")
    return path(text)


def _junit_file(text: str) -> Path:
    """Reads the value of --junit. Refuses a file with content that imagesmith did not write."""
    file = file_to_write(text)
    if file.is_file() and file.stat().st_size:
        with file.open("rb") as opened:
            if b'<testsuites name="imagesmith"' not in opened.read(200):
                raise ArgumentTypeError(f"imagesmith did not write '{text}'; name another file")
    return file


def choice(choices: Sequence[str]) -> dict[str, Any]:
    """Returns argparse's settings for a flag with fixed values. The error suggests the nearest."""

    def read_choice(text: str) -> str:
        """Returns the text if it is among the choices, and else raises argparse's error."""
        if text not in choices:
            raise ArgumentTypeError(f"there is no '{text}'. {suggest(text, choices)}")
        return text

    return {"type": read_choice, "choices": choices}


def add_group(section: Section, group: type, **other_help: str) -> None:
    """Adds a flag for each option of the group. `other_help` replaces help texts, by keyword."""
    for name, option in kinds.options_in(group).items():
        if not isinstance(option, kinds.CommandOption):
            add_option(section, name, option, other_help.get(name))


def add_option(
    section: Section, name: str, option: kinds.Option, other_help: str | None = None
) -> None:
    """Adds the flag of one option. `name` is the option's keyword in the API."""
    flags = option.flags or ["--" + name.replace("_", "-")]
    section.add_argument(*flags, dest=name, help=other_help or option.help, **_settings_of(option))


def _settings_of(option: kinds.Option) -> dict[str, Any]:
    """Returns the keywords for `add_argument` that make a flag take this kind of value."""
    if isinstance(option, kinds.SwitchOption):
        return {"action": "store_true"}
    if isinstance(option, kinds.ChoiceOption):
        return choice(option.choices)
    settings: dict[str, Any] = {"metavar": option.metavar}
    if isinstance(option, kinds.WordsOption | kinds.FilesOption):
        settings["action"] = "append"
    if isinstance(option, kinds.FileOption | kinds.FilesOption):
        settings["type"] = path
    if isinstance(option, kinds.NumberOption):
        settings["type"] = positive
    return settings


def add_images_section(parser: ArgumentParser, group: type = cells.PlanKeywords) -> None:
    """Adds --matrix and the group's flags under "choosing images", and then --engine."""
    section = parser.add_argument_group(
        "choosing images",
        "Each combination of these values is an image. A flag replaces that\n"
        "key of imagesmith.yaml. Repeat a flag, or use commas.",
    )
    add_option(section, "matrix", cells.MATRIX)
    add_group(section, group)
    add_engine(parser)


def add_lock_section(parser: ArgumentParser) -> None:
    """Adds --lock, --upgrade and --locked under "the lock file"."""
    section = parser.add_argument_group("the lock file")
    add_group(section, cells.LockFileKeywords)
    add_group(section.add_mutually_exclusive_group(), cells.LockUpdateKeywords)


def add_certifying_section(parser: ArgumentParser, *groups: type, has_junit: bool = True) -> None:
    """Adds the flags of the groups under "certifying", and --junit unless `has_junit` is False."""
    section = parser.add_argument_group("certifying")
    for group in groups:
        add_group(section, group)
    if has_junit:
        add_junit(section)


def add_workloads_section(parser: ArgumentParser, *groups: type) -> None:
    """Adds the flags of the groups under "workloads".

    A workload's command has no flag, so its help becomes the description of the section.
    """
    section = parser.add_argument_group("workloads")
    for group in groups:
        add_group(section, group)
        workload = kinds.options_in(group).get("workload")
        if workload:
            section.description = workload.help


def add_remote_section(parser: ArgumentParser) -> None:
    """Adds --on, --targets and --entrypoint under "on other hosts"."""
    add_group(parser.add_argument_group("on other hosts"), testing.RemoteKeywords)


def add_engine(parser: ArgumentParser) -> None:
    """Adds the flag --engine."""
    parser.add_argument(
        "--engine",
        **choice(ENGINES),
        help="the container engine; default: IMAGESMITH_ENGINE, else the first that works",
    )


def add_junit(section: Section) -> None:
    """Adds the flag --junit."""
    section.add_argument(
        "--junit", type=_junit_file, metavar="FILE", help="also write the results as JUnit XML"
    )


def add_out(parser: ArgumentParser, help: str = "the folder to write to") -> None:
    """Adds the required flag --out, which names a folder."""
    parser.add_argument("--out", type=path, required=True, metavar="DIR", help=help)


def add_extension(parser: ArgumentParser) -> None:
    """Adds the flag --extension."""
    parser.add_argument(
        "--extension",
        action="append",
        metavar="PACKAGE_OR_GLOB",
        help="also require that this has machine code for the GPU",
    )
