"""Reads the facts that a user gives `explain` as flags, in the forms that bug reports use."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from imagesmith.compat.gpu_names import parse_arch
from imagesmith.config import values
from imagesmith.config.flags import read_one
from imagesmith.diagnose.explain.setup import Setup, cudnn_version
from imagesmith.frameworks.registry import aliases
from imagesmith.model.versions import numbers, series


def read_given(flags: Mapping[str, str]) -> tuple[Setup, list[str]]:
    """Returns the setup that the flags of `explain` describe, and a note for each unused flag."""
    readers = {
        "driver": values.driver,
        "cuda": _read_cuda,
        "cudnn": _read_cudnn,
        "python": _read_python,
    }
    facts: dict[str, Any] = {}
    if "framework" in flags:
        name, version, cuda = read_one("framework", _read_package, flags["framework"])
        facts = {"framework": name, "framework_version": version, "cuda": cuda}
    for flag, reader in readers.items():
        if flag in flags:
            facts[flag] = read_one(flag, reader, flags[flag])
    model, has_driver, driver = flags.get("gpu", "").partition("@")
    if has_driver:
        facts["driver"] = read_one("gpu", values.driver, driver)
    setup = Setup(gpu=model or None, **facts)

    if "arch" in flags:
        gpu = read_one("arch", values.gpu, flags["arch"])
        return replace(setup, archs=(gpu.arch,), driver=gpu.driver or setup.driver), []
    if not model:
        return setup, []
    try:
        return replace(setup, archs=(parse_arch(model),)), []
    except ValueError as error:
        return setup, [f"--gpu was not used, as {error}. Give one GPU, or its --arch."]


def _read_cuda(text: str) -> str | None:
    """Returns the CUDA version that --cuda gives, or None if it has no minor version."""
    return _if_precise(values.cuda(text), 2)


def _read_cudnn(text: str) -> str | None:
    """Returns the cuDNN version that --cudnn gives, as 8.9.2 or as the API's number 8902."""
    if text.isdecimal():
        return cudnn_version(text)
    return _if_precise(values.cudnn(text), 1)


def _read_python(text: str) -> str | None:
    """Returns the Python version that --python gives: "3.11.4" gives "3.11", and "3" None."""
    return _if_precise(series(text) or values.python(text), 2)


def _if_precise(version: str, parts: int) -> str | None:
    """Returns the version if it has at least `parts` numbers, and otherwise None.

    Raises ValueError for a word such as "auto", which is no version at all.
    """
    if not numbers(version):
        raise ValueError("give the version that was in use")
    return version if len(numbers(version)) >= parts else None


def _read_package(text: str) -> tuple[str, str | None, str | None]:
    """Returns the framework, its version and its CUDA from text such as "torch==2.1.0+cu121".

    Any package's name is accepted, with a version as pip prints it.
    """
    match = re.fullmatch(r"([a-z][\w.-]*)(?:\s*={1,3}\s*(\S+))?", text.strip().lower())
    if not match:
        raise ValueError(f"'{text}' is not a package such as torch==2.1.0+cu121")
    name = re.sub(r"[-_](gpu|cuda\w+)$|(?<=jax)lib$|^apache-", "", match[1])
    full_version = match[2] or ""

    version = ".".join(map(str, numbers(full_version)[:3]))
    if version.count(".") == 1:
        version += ".0"
    cuda_suffix = re.search(r"\+cu(\d+)(\d)", full_version)
    cuda = f"{cuda_suffix[1]}.{cuda_suffix[2]}" if cuda_suffix else None
    return aliases().get(name, name), version or None, cuda
