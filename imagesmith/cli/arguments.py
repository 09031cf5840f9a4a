"""Kinds of argument that several commands take."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TypeVar

from imagesmith import paths
from imagesmith.flows.requests import WithEngine

R = TypeVar("R", bound=WithEngine)
Command = Callable[[str, str, str], argparse.ArgumentParser]  # a name, a summary and an example


def request(kind: type[R], options: argparse.Namespace) -> R:
    """From the flags that the command has, and that were given."""
    flags = {field.name: getattr(options, field.name, None) for field in fields(kind)}
    return kind(**{name: value for name, value in flags.items() if value is not None})


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def path(text: str) -> Path:
    return paths.expanded(text).absolute()


def file_to_write(text: str) -> Path:
    if path(text).is_dir():
        raise argparse.ArgumentTypeError(f"'{text}' is a folder; give the name of a file")
    return path(text)


def add_engine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        choices=("auto", "docker", "podman", "embedded"),
        default=WithEngine().engine,
        help="default: IMAGESMITH_ENGINE, else the first of these that works",
    )


def add_gpu_access(add: Callable[..., object]) -> None:
    add(
        "--gpu-access",
        choices=("auto", "gpus", "cdi", "runtime", "direct"),
        default="auto",
        help="how the GPU is handed over; default: the first of these that works",
    )
