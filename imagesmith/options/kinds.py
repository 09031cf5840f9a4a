"""The kinds of option, and how the values of a group of options are converted."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from imagesmith.options import arguments


class Option:
    """Declares how an option looks on the command line, and how its value is converted."""

    default: object = None  # as the signature of an API function shows it

    def __init__(self, help: str, metavar: str | None = None, flags: Sequence[str] = ()) -> None:
        """Stores the help text. Give `flags` only if the flag is not just `--KEYWORD`."""
        self.help = help
        self.metavar = metavar
        self.flags = flags

    def convert(self, name: str, value: object) -> object:
        """Checks the value of the keyword `name`, and returns the value that workflows get."""
        raise NotImplementedError


class WordOption(Option):
    """An option with one value, which becomes a string."""

    def convert(self, name: str, value: object) -> str | None:
        """Returns the value as a string, or None if the option was not given."""
        return arguments.optional_word(name, value)


class WordsOption(Option):
    """An option that can be repeated. Its values become a tuple of strings."""

    def convert(self, name: str, value: object) -> tuple[str, ...]:
        """Returns the value, or each value of a list, as a string in a tuple."""
        return arguments.words(name, value)


class PairsOption(WordsOption):
    """An option that is repeated as NAME=VALUE. The API also takes a mapping."""

    def convert(self, name: str, value: object) -> tuple[str, ...]:
        """Returns each pair as a string in a tuple."""
        if isinstance(value, Mapping):
            value = [f"{key}={arguments.word(name, item)}" for key, item in value.items()]
        return super().convert(name, value)


class FileOption(Option):
    """An option with one value, which becomes an absolute path."""

    def convert(self, name: str, value: object) -> Path | None:
        """Returns the value as an absolute path, or None if the option was not given."""
        return arguments.optional_file(name, value)


class FilesOption(Option):
    """An option that can be repeated. Its values become a tuple of absolute paths."""

    def convert(self, name: str, value: object) -> tuple[Path, ...]:
        """Returns the value, or each value of a list, as an absolute path in a tuple."""
        return arguments.files(name, value)


class SwitchOption(Option):
    """An option that is on or off. Its flag takes no value."""

    default = False

    def convert(self, name: str, value: object) -> bool:
        """Returns True if the switch is on."""
        return bool(value)


class NumberOption(Option):
    """An option whose value is a whole number above 0."""

    def __init__(self, help: str, metavar: str, default: int) -> None:
        """Stores the default, and adds it in brackets to the end of the help text."""
        super().__init__(f"{help} ({default})", metavar)
        self.default = default

    def convert(self, name: str, value: object) -> int:
        """Returns the number. Raises an InputError unless it is whole and above 0."""
        return arguments.positive(name, value)


class ChoiceOption(Option):
    """An option whose value is from a fixed list. The first choice is the default."""

    def __init__(self, help: str, choices: Sequence[str]) -> None:
        """Stores the help text and the choices, and makes the first choice the default."""
        super().__init__(help)
        self.choices = choices
        self.default = choices[0]

    def convert(self, name: str, value: object) -> str:
        """Returns the value. Raises an InputError unless it is among the choices."""
        return arguments.one_of(name, arguments.word(name, value), self.choices)


class CommandOption(Option):
    """An option whose value is a command, as a list of words or as one line.

    The option has no flag. On the command line, the command stands after `--`.
    """

    def convert(self, name: str, value: object) -> tuple[str, ...]:
        """Returns the command's words. A single string is split as a shell would split it."""
        if isinstance(value, str):
            value = arguments.command_line(name, value)
        return arguments.words(name, value)


def options_in(group: type) -> dict[str, Option]:
    """Returns the options that a group declares, by keyword. Inherited options come first."""
    options = {}
    for name, annotation in group.__annotations__.items():
        _type, option = get_args(annotation)
        options[name] = option
    return options


def convert_group(group: type, keywords: Mapping[str, object]) -> dict[str, Any]:
    """Returns the converted value of every option of the group, by keyword.

    An option that is missing from `keywords`, or is None there, gets its default. Keywords of
    other groups are ignored.
    """
    converted = {}
    for name, option in options_in(group).items():
        value = keywords.get(name)
        if value is None:
            value = option.default
        converted[name] = option.convert(name, value)
    return converted
