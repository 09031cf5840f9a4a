"""Remembers which layers hold a secret of a build or of its context, so that none is ever pushed.

A record is for a stack of layers, so it also covers every image that is built on that stack.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.text import some
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.oci.image import Image


def record_secrets(image: Image, names: Sequence[str]) -> None:
    """Stores which secret files of the context the image holds, in place of an earlier record."""
    if names:
        paths.write_atomically(_record_of(image.layers), json.dumps({"schema": 1, "files": names}))
    else:
        _record_of(image.layers).unlink(missing_ok=True)


def secrets_finding(image: Image) -> Finding | None:
    """Returns why the image must not be pushed, or None if no layer is known to hold a secret."""
    names: list[str] = []
    for count in range(1, len(image.layers) + 1):
        record = _record_of(image.layers[:count])
        if not record.exists():
            continue
        try:
            names += json.loads(record.read_bytes())["files"]
        except (ValueError, KeyError, TypeError):
            message = f"The image holds a secret, and {record}, which names it, is damaged."
            return Finding("secret-in-image", message, "Build the image again.")
    if not names:
        return None
    names = sorted(set(names))
    if mounted := [name for name in names if name.startswith("/")]:  # the others are relative
        return Finding(
            "secret-in-image",
            f"A step of the Dockerfile left the build secret {some(mounted)} in a layer. "
            "The image cannot be pushed or published.",
            "Keep that step from writing it, or have the same RUN delete the file. "
            f"If the value is not secret, build with --waive file:{mounted[0]}.",
        )
    lines = ", ".join(f"`{ignore_pattern(name)}`" for name in names)
    return Finding(
        "secret-in-image",
        f"The image got a private key or a login from its context: {some(names)}. "
        "It cannot be pushed or published.",
        f"Add {lines} to .dockerignore, each as a line, and build again. "
        f"If one is only for tests, build with --waive file:{names[0]}.",
    )


def require_no_secrets(image: Image) -> None:
    """Raises an InputError if a layer of the image is known to hold a secret."""
    if finding := secrets_finding(image):
        raise InputError(finding.message, finding.remedy, finding.code)


def ignore_pattern(name: str) -> str:
    """Returns the line of a .dockerignore that matches just this path."""
    escaped = re.sub(r"[*?\[\\]", r"\\\g<0>", name).replace("\n", "?")
    return f"/{escaped}" if name.startswith(("#", "!")) else escaped


def _record_of(layers: Sequence[str]) -> Path:
    """Returns the file in the state folder that lists the secrets in this stack of layers."""
    key = hashlib.sha256(" ".join(layers).encode()).hexdigest()
    return paths.state_dir() / "secret-layers" / f"{key}.json"
