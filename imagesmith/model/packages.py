"""Names of packages, and the waivers that leave one out of a verdict."""

import re
from collections.abc import Iterable

PACKAGE_WAIVER = "package:"
FILE_WAIVER = "file:"


def package_name(text: str) -> str:
    return re.sub(r"[-_.]+", "-", text).lower()


def waived_packages(waivers: Iterable[str]) -> list[str]:
    named = (each for each in waivers if each.startswith(PACKAGE_WAIVER))
    return [package_name(each.removeprefix(PACKAGE_WAIVER).strip("/")) for each in named]


def waived_files(waivers: Iterable[str]) -> list[str]:
    """Lists the paths of the keys and login files that an image may be pushed with."""
    return [text.removeprefix(FILE_WAIVER) for text in waivers if text.startswith(FILE_WAIVER)]


def component(package: str) -> str | None:
    """'nvidia-cublas-cu12' gives 'cublas'."""
    found = re.fullmatch(r"nvidia-(.+?)(-cu\d+)?", package)
    return found[1] if found else None
