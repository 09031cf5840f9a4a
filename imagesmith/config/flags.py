"""Reads the values of flags."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from imagesmith._util.text import sentence
from imagesmith.compat.gpu_names import parse_arch
from imagesmith.config import values
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import FleetGpu, distinct_gpus

T = TypeVar("T")


def read_flag(flag: str, parse: Callable[[str], T], texts: Iterable[str]) -> tuple[T, ...]:
    """Parses the values of a flag that takes a list, split at commas and without duplicates.

    A ValueError of `parse` becomes an InputError that names the flag.
    """
    try:
        parts = []
        for text in texts:
            parts += values.split_at_commas(text)
        return tuple(dict.fromkeys(map(parse, parts)))
    except ValueError as error:
        raise InputError(sentence(f"--{flag}: {error}"), "See --help for its forms.") from None


def read_image(text: str) -> str:
    """Returns the IMAGE argument, or raises InputError if it is not an image's name or id."""
    try:
        return values.image(text)
    except ValueError as error:
        raise InputError(f"IMAGE: {error}.", "Give the name or the id of an image.") from None


def read_one(flag: str, parse: Callable[[str], T], text: str) -> T:
    """Parses the value of a flag that takes only one. A list raises InputError."""
    first, *more = read_flag(flag, parse, [text])
    if more:
        raise InputError(f"--{flag} takes one value.", "Give just one.")
    return first


def read_gpus(texts: Iterable[str], flag: str = "arch") -> tuple[FleetGpu, ...]:
    """Parses a flag's GPUs, each of which may have a driver, as in A100@535."""
    gpus: list[FleetGpu] = []
    for text in read_flag(flag, str, texts):
        gpus += read_flag(flag, values.gpu, [text])
    return distinct_gpus(gpus)


def read_archs(texts: Iterable[str]) -> tuple[int, ...]:
    """Parses the values of --arch into arch numbers. A GPU with a driver is refused."""
    return read_flag("arch", parse_arch, texts)
