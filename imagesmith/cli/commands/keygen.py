"""`imagesmith keygen`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import ask_password, call
from imagesmith.cli.output import say, show_json

SUMMARY = "Make a pair of keys to sign certificates with."
EXAMPLE = "--out team"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `keygen` to its parser."""
    parser.add_argument(
        "--out",
        type=flags.path,
        metavar="NAME",
        help="writes NAME.key and NAME.pub; default: in the state folder",
    )


def run(options: Namespace) -> int:
    """Makes a pair of keys, prints their paths, and returns 0."""
    pair = call(api.keygen, options, password=_ask_new_password)
    if options.json:
        show_json(pair)
        return 0
    advice = "Keep it secret."
    if not pair.has_password:
        advice += " It has no password."
    say(f"Private key: {pair.key}\n  {advice}")
    say(f"Public key: {pair.public_key}\n  Give it to whoever will verify or pick your images.")
    return 0


def _ask_new_password() -> str | None:
    """Asks twice for the new key's password. Returns None if there is no terminal to ask on."""
    password = ask_password("Password for the new key (may be empty): ")
    if password and password != ask_password("The same again: "):
        raise api.InputError("The passwords differ.", "Try again.")
    return password
