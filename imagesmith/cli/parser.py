"""Puts the commands together in one parser."""

import argparse
import difflib
import importlib
from typing import Any, NoReturn

from imagesmith import __version__
from imagesmith._util.text import sentence, suggest
from imagesmith.model.errors import InputError

# In the order of --help.
COMMANDS = (
    "plan",
    "lock",
    "render",
    "wheelhouse",
    "build",
    "certify",
    "export",
    "import",
    "recertify",
    "scan",
    "diff",
    "bisect",
    "outdated",
    "explain",
    "doctor",
    "keygen",
    "publish",
    "verify",
    "withdraw",
    "policy",
    "pick",
    "run",
    "list",
    "report",
    "init",
    "clean",
    "completion",
    "schema",
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(**options, allow_abbrev=False, formatter_class=formatter)

    def error(self, message: str) -> NoReturn:
        raise InputError(sentence(message[0].upper() + message[1:]), f"See `{self.prog} --help`.")

    def parse_args(self, words: Any = None, namespace: Any = None) -> Any:
        """What follows `--` is a workload, where an image stands before it."""
        if not (words and words[0] in ("certify", "export", "bisect") and "--" in words):
            return super().parse_args(words, namespace)
        before, after = words[: words.index("--")], words[words.index("--") + 1 :]
        try:
            options = super().parse_args(before)
        except InputError as error:
            if "required: IMAGE" not in str(error):
                raise
            options = None
        if not (options and (words[0] != "export" or options.images)):  # it stands before those
            return super().parse_args(words, namespace)
        if not after:
            raise InputError("No command follows `--`.", "Give one, or leave that out.")
        options.workload = after
        return options

    def parse_known_args(self, *given: Any, **options: Any) -> Any:
        """Refuses an unknown flag here, so that the command can suggest one of its own."""
        parsed, rest = super().parse_known_args(*given, **options)
        if rest and rest[0].startswith("-") and (flag := rest[0].partition("=")[0]) != "--":
            near = difflib.get_close_matches(flag, self._option_string_actions, 1)
            hint = f"Did you mean '{near[0]}'? " if near else ""
            raise InputError(f"There is no flag {flag}.", f"{hint}See `{self.prog} --help`.")
        if hasattr(parsed, "more") and not any(word.startswith("-") for word in rest):
            parsed.more, rest = [*parsed.more, *rest], []  # targets that stand after a flag
        return parsed, rest


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="imagesmith",
        description="Build CUDA container images, and prove on a GPU that they work.",
        epilog="example:\n  imagesmith build --arch 80\n\n"
        "exit codes: 0 yes, 1 no, 2 bad usage or input, 3 could not run",
    )
    parser.add_argument("--version", action="version", version=f"imagesmith {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module_name = "import_" if name == "import" else name
        module = importlib.import_module(f"imagesmith.cli.commands.{module_name}")
        epilog = f"example:\n  imagesmith {name} {module.EXAMPLE}"
        command = commands.add_parser(
            name, help=module.SUMMARY, description=module.SUMMARY, epilog=epilog
        )
        command.add_argument("--json", action="store_true", help="print one JSON object on stdout")
        module.add_flags(command)
        command.set_defaults(run=module.run, parser=parser)
    return parser


def require_command(word: str) -> None:
    if not word.startswith("-") and word not in COMMANDS:
        remedy = f"{suggest(word, COMMANDS)} See `imagesmith --help`."
        raise InputError(f"There is no command '{word}'.", remedy)
