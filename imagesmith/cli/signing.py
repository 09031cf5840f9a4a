"""Gets the private key, and asks for its password."""

import getpass
import os
import sys

from imagesmith.errors import InputError
from imagesmith.registry import keys


def password(prompt: str) -> bytes | None:
    for name in ("IMAGESMITH_KEY_PASSWORD", "COSIGN_PASSWORD"):
        if name in os.environ:
            return os.fsencode(os.environ[name])
    return getpass.getpass(prompt).encode() if sys.stdin and sys.stdin.isatty() else None


def signing_key(named: str | None) -> keys.PrivateKey:
    source = named or os.environ.get("IMAGESMITH_KEY")
    if not source and not keys.own_key().exists():
        raise InputError(
            "There is no key to sign with.",
            "Make one with `imagesmith keygen`, or give yours with --key.",
        )
    source = source or str(keys.own_key())
    return keys.read_private(source, lambda: password(f"Password of {source}: "))
