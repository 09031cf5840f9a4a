"""Reads a framework's wheel that the user gives for a Jetson."""

import email
import re
import zipfile
from pathlib import Path

from packaging.utils import parse_wheel_filename

from imagesmith.config import values
from imagesmith.config.extras import GivenWheel
from imagesmith.frameworks.registry import recipes
from imagesmith.model.errors import InputError
from imagesmith.model.platform import ARM64

_REMEDY = "Give an aarch64 wheel of torch or CuPy, under the name that it was published with."


def read_wheel(path: Path) -> GivenWheel:
    """Returns the wheel's framework, version, Pythons and dependencies."""
    try:
        name, version, _, tags = parse_wheel_filename(path.name)
        dependencies = _dependencies_of(path)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        problem = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the wheel {path}: {problem}.", _REMEDY) from None
    framework = re.sub(r"-cuda\w+$", "", name)
    if framework not in recipes() or not recipes()[framework].runs_on_jetson:
        raise InputError(f"{path.name} is not a framework that Jetson images can hold.", _REMEDY)
    if not any(tag.platform.endswith(ARM64.machine) for tag in tags):
        raise InputError(f"{path.name} is not built for a Jetson's CPU.", _REMEDY)
    pythons = set()
    for tag in tags:
        if abi := re.fullmatch(r"cp3(\d+)m?", tag.abi):
            pythons.add(f"3.{abi[1]}")
    return GivenWheel(path, framework, version.public, tuple(sorted(pythons)), dependencies)


def _dependencies_of(path: Path) -> tuple[str, ...]:
    """Lists the requirements in a wheel's metadata, except those of its extras."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", member):
                metadata = email.message_from_bytes(archive.read(member))
                listed = metadata.get_all("Requires-Dist") or []
                return tuple(values.requirement(text) for text in listed if "extra" not in text)
    raise ValueError("it has no metadata")
