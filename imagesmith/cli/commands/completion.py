"""`imagesmith completion`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith.cli import flags
from imagesmith.cli.output import show_json
from imagesmith.cli.parser import make_parser

SUMMARY = "Print a tab completion script for your shell."
EXAMPLE = "bash > ~/.local/share/bash-completion/completions/imagesmith"


_FILE_METAVARS = ("DIR", "FILE", "FILE_OR_NAME", "LOG", "RESULT", "TARGET")


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `completion` to its parser."""
    parser.add_argument("shell", **flags.choice(("bash", "zsh", "fish")), help="your shell")


def run(options: Namespace) -> int:
    """Prints the completion script for the shell, and returns 0."""
    import shtab  # slow to import

    parser = make_parser()
    _mark_file_arguments(parser, shtab.FILE)
    script = shtab.complete(parser, options.shell)
    if options.json:
        show_json({"script": script})
    else:
        print(script)
    return 0


def _mark_file_arguments(parser: ArgumentParser, file_completer: object) -> None:
    """Marks the arguments that the shell should complete with file names, in every subparser."""
    for action in parser._actions:
        if action.metavar in _FILE_METAVARS and action.dest != "on":  # that TARGET is a host
            action.complete = file_completer  # type: ignore[attr-defined]
        if isinstance(action.choices, dict):
            for subparser in action.choices.values():
                _mark_file_arguments(subparser, file_completer)
