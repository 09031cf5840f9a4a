"""Puts the commands together in one parser, and parses a command line with it."""

import argparse
import difflib
import importlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from imagesmith import __version__
from imagesmith._util.text import sentence, suggest
from imagesmith.model.errors import InputError

GROUPS = {
    "build images": ("init", "plan", "build", "lock", "render", "wheelhouse"),
    "test an image": ("scan", "certify", "recertify", "export", "import"),
    "find the cause of a fault": ("explain", "doctor", "diff", "bisect", "outdated"),
    "choose and run an image": ("pick", "run", "list", "report"),
    "share certified images": ("keygen", "publish", "verify", "withdraw", "policy"),
    "other": ("clean", "completion", "schema"),
}
COMMANDS: tuple[str, ...] = sum(GROUPS.values(), ())
_COMMANDS_WITH_A_WORKLOAD = ("certify", "export", "bisect")
_ABOUT = "Build CUDA container images, and prove on a GPU that they work."
_EXAMPLES = """\
examples:
  imagesmith build --arch A100     build PyTorch and CuPy images for an A100
  imagesmith build --project .     build your own project, for this host's GPU
  imagesmith certify my/app:1.4    test an image that you have, on this GPU

`imagesmith COMMAND --help` shows a command's flags.
exit codes: 0 yes, 1 no, 2 bad usage or input, 3 could not run"""


def parse_command_line(words: Sequence[str]) -> argparse.Namespace:
    """Parses the words after `imagesmith`. To start quickly, it loads only the named command."""
    first_word = words[0]
    commands: Sequence[str]
    if first_word in COMMANDS:
        commands = [first_word]
    elif first_word in ("-h", "--help", "--version"):
        commands = []
    elif first_word.startswith("-"):
        commands = COMMANDS
    else:
        remedy = f"{suggest(first_word, COMMANDS)} See `imagesmith --help`."
        raise InputError(f"There is no command '{first_word}'.", remedy)
    return make_parser(commands).parse_args(words)


def make_parser(commands: Sequence[str] = COMMANDS) -> argparse.ArgumentParser:
    """Returns the parser of `imagesmith`, with a subparser for each of `commands`."""
    parser = _MainParser(prog="imagesmith")
    parser.add_argument("--version", action="version", version=f"imagesmith {__version__}")
    subparsers = parser.add_subparsers(
        dest="command", metavar="COMMAND", required=True, prog="imagesmith", parser_class=_Parser
    )
    for name in commands:
        module = _import_command(name)
        subparser = subparsers.add_parser(
            name,
            help=module.SUMMARY,
            description=module.SUMMARY,
            epilog=f"example:\n  imagesmith {name} {module.EXAMPLE}",
        )
        subparser.add_argument(
            "--json", action="store_true", help="print one JSON object on stdout"
        )
        module.add_flags(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def split_at_dashes(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the words before the first `--`, and the words after it."""
    if "--" not in words:
        return list(words), []
    position = words.index("--")
    return list(words[:position]), list(words[position + 1 :])


def _import_command(command: str) -> ModuleType:
    """Imports the module in `cli/commands` that has the command's flags and output."""
    if command == "import":
        command = "import_"
    return importlib.import_module(f"imagesmith.cli.commands.{command}")


class _Parser(argparse.ArgumentParser):
    """A parser that raises an InputError, with a next step, where argparse would exit."""

    def __init__(self, **settings: Any) -> None:
        """Makes a parser that refuses abbreviated flags, which a new flag could break."""
        super().__init__(
            **settings, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
        )

    def error(self, message: str) -> NoReturn:
        """Raises argparse's message as an InputError."""
        raise InputError(sentence(message[0].upper() + message[1:]), f"See `{self.prog} --help`.")

    def parse_known_args(self, *arguments: Any, **keywords: Any) -> Any:
        """Parses as argparse does, but refuses unknown flags and stray words.

        The command's own parser refuses them, so that it can suggest one of its flags.
        """
        options, leftovers = super().parse_known_args(*arguments, **keywords)
        if not leftovers or leftovers[0] == "--":
            return options, leftovers
        flag = leftovers[0].partition("=")[0]
        if flag.startswith("-") and flag != "--":
            self._refuse_unknown_flag(flag)
        has_flags = any(word.startswith("-") for word in leftovers)
        if hasattr(options, "more") and not has_flags:  # targets of `scan` that follow a flag
            options.more = [*options.more, *leftovers]
            return options, []
        command = self.prog.partition(" ")[2]
        if command:
            advice = _advice_on_stray_word(command, leftovers[0])
            message = f"'{leftovers[0]}' belongs to no flag."
            raise InputError(message, f"{advice} See `{self.prog} --help`.")
        return options, leftovers

    def _refuse_unknown_flag(self, flag: str) -> NoReturn:
        """Raises an InputError that suggests the nearest flag of this parser, if one is near."""
        remedy = f"See `{self.prog} --help`."
        nearest = difflib.get_close_matches(flag, self._option_string_actions, 1)
        if nearest:
            remedy = f"Did you mean '{nearest[0]}'? {remedy}"
        raise InputError(f"There is no flag {flag}.", remedy)


def _advice_on_stray_word(command: str, word: str) -> str:
    """Returns a sentence that guesses what the user meant by a word that belongs to no flag."""
    if command in ("certify", "bisect"):
        return "Put a command after `--`, and commas between several values."
    if command in ("plan", "build", "lock", "render", "wheelhouse") and Path(word).exists():
        if Path(word).is_dir():
            return f"Did you mean `--project {word}`?"
        if "ockerfile" in word:
            return f"Did you mean `--dockerfile {word}`?"
        return f"Did you mean `--matrix {word}`?"
    return "Put commas between several values, and quotes around one that has a space."


class _MainParser(_Parser):
    """The parser of `imagesmith` itself, above the parsers of the commands."""

    def format_help(self) -> str:
        """Returns the help text, with the commands listed by job, which argparse cannot do."""
        lines = ["usage: imagesmith [--version] COMMAND [FLAGS]", "", _ABOUT]
        for title, names in GROUPS.items():
            lines += ["", f"{title}:"]
            for name in names:
                lines.append(f"  {name:<12}{_import_command(name).SUMMARY}")
        lines += ["", _EXAMPLES, ""]
        return "\n".join(lines)

    def parse_args(self, words: Any = None, namespace: Any = None) -> Any:
        """Parses a command line, and stores the words after `--` as `workload`.

        If no image is named before `--`, then `--` only ends the flags, as it does in any program.
        """
        if not words or words[0] not in _COMMANDS_WITH_A_WORKLOAD or "--" not in words:
            return super().parse_args(words, namespace)
        command = words[0]
        own_words, workload = split_at_dashes(words)
        try:
            options = super().parse_args(own_words)
        except InputError:
            if command != "certify":
                raise
            # The image may stand after `--`. Any other mistake is raised again.
            return super().parse_args(words, namespace)
        if command == "export" and not options.images:
            return super().parse_args(words, namespace)
        if not workload:
            raise InputError("No command follows `--`.", "Give one, or leave that out.")
        options.workload = workload
        return options
