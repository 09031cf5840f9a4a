"""Names of packages, and the waivers that leave one out of a verdict or let it use JIT."""

import re
from collections.abc import Iterable

PACKAGE_WAIVER = "package:"
JIT_WAIVER = "jit:"
FILE_WAIVER = "file:"
UNUSABLE = "package-unusable"  # the code of the finding that a package cannot use the GPU


def package_name(text: str) -> str:
    """Returns the normalized name of a Python package: 'Flash_Attn' gives 'flash-attn'."""
    return re.sub(r"[-_.]+", "-", text).lower()


def waived_packages(waivers: Iterable[str]) -> list[str]:
    """Returns the normalized package names of the waivers that have the form `package:NAME`."""
    return _names_after(PACKAGE_WAIVER, waivers)


def jit_waived_packages(waivers: Iterable[str]) -> list[str]:
    """Returns the normalized package names of the waivers that have the form `jit:NAME`."""
    return _names_after(JIT_WAIVER, waivers)


def _names_after(prefix: str, waivers: Iterable[str]) -> list[str]:
    """Returns the normalized name in each waiver that starts with `prefix`."""
    names = []
    for waiver in waivers:
        if waiver.startswith(prefix):
            names.append(package_name(waiver.removeprefix(prefix).strip("/")))
    return names


def waived_files(waivers: Iterable[str]) -> list[str]:
    """Lists the paths of the keys and login files that an image may be pushed with."""
    return [text.removeprefix(FILE_WAIVER) for text in waivers if text.startswith(FILE_WAIVER)]


def component(package: str) -> str | None:
    """Returns the CUDA library in one of NVIDIA's wheels: 'nvidia-cublas-cu12' gives 'cublas'.

    Returns None for any other package.
    """
    match = re.fullmatch(r"nvidia-(.+?)(-cu\d+)?", package)
    return match[1] if match else None
