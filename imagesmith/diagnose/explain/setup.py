"""Reads from a log which GPU, driver and software the failed program ran on."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from imagesmith.compat import toolkits
from imagesmith.compat.archs import is_known, known_archs
from imagesmith.compat.gpu_names import parse_arch
from imagesmith.compat.tables import table
from imagesmith.diagnose.explain.matching import Quote, Sightings, sightings_of
from imagesmith.frameworks.recipe import Build
from imagesmith.frameworks.registry import recipes
from imagesmith.model.versions import major, numbers, series

# If a log shows several frameworks, the first here counts. Several of these import torch, so torch
# comes after them.
_WITH_RELEASES = ("jittor", "thrustrtc", "tvm", "onnxruntime", "torch", "jax", "cupy", "tensorflow")
_SERVERS = ("llama-cpp", "ctranslate2", "tensorrt")
_OTHERS = ("paddle", "xgboost", "catboost", "lightgbm", "faiss", "opencv")
_FRAMEWORKS = (*_SERVERS, *_WITH_RELEASES, *_OTHERS)


@dataclass(frozen=True)
class Setup:
    """The GPU, driver and software that a log comes from. An unknown fact is None or empty."""

    gpu: str | None = None
    archs: tuple[int, ...] = ()  # of the host's GPUs; the one that an error names comes first
    driver: str | None = None
    driver_cuda: str | None = None  # the newest CUDA that the driver runs, as nvidia-smi shows it
    cuda: str | None = None  # the CUDA that the framework is built with
    nvcc: str | None = None  # the CUDA toolkit that is installed beside the framework
    cudnn: str | None = None
    gcc: str | None = None
    python: str | None = None
    framework: str | None = None
    framework_version: str | None = None
    built_for: tuple[int, ...] = ()  # the archs that the framework says it has code for
    platform: str | None = None
    package: str | None = None  # a library on top of the framework, which the error passes through
    system_cuda: str | None = None  # a folder of CUDA's libraries on LD_LIBRARY_PATH
    capabilities: str | None = None  # the container's NVIDIA_DRIVER_CAPABILITIES
    quotes: Mapping[str, Quote] = field(default_factory=dict, compare=False)  # by fact

    @property
    def arch(self) -> int | None:
        """Returns the arch of the GPU that the error most likely comes from."""
        return self.archs[0] if self.archs else None

    @property
    def toolkit(self) -> str | None:
        """Returns the CUDA version of the code that runs: the framework's, or else nvcc's."""
        return self.cuda or self.nvcc

    @property
    def compiler(self) -> str | None:
        """Returns the CUDA version that compiles code: nvcc's, or else the framework's."""
        return self.nvcc or self.cuda

    @property
    def brings_unseen_cuda(self) -> bool:
        """Returns True if the framework's wheels bring a CUDA of their own, which is not known."""
        return not self.cuda and self.framework in ("torch", "jax", "onnxruntime")

    @property
    def driver_branch(self) -> str | None:
        """Returns the driver's version, or else the branch that `driver_cuda` implies."""
        if self.driver:
            return self.driver
        paired = toolkits.paired_driver(self.driver_cuda or "")
        return str(major(paired)) if paired else None

    @property
    def build(self) -> Build | None:
        """Returns the framework's published build for this release and CUDA, if it is listed."""
        recipe = recipes().get(self.framework or "")
        if not recipe or not self.cuda or self.framework_version not in recipe.releases:
            return None
        for build in recipe.builds(self.framework_version or "", self.cuda):
            if build.cuda == self.cuda:
                return build
        return None

    def known(self) -> dict[str, Any]:
        """Returns the facts that have a value, by the name of their field."""
        return {name: value for name, value in vars(self).items() if value and name != "quotes"}


def fact_patterns() -> list[str]:
    """Returns every pattern that must be searched for to read the setup from a log."""
    patterns = []
    for clue_patterns in table("clues").values():
        patterns += clue_patterns
    return patterns


class _FactReader:
    """Reads facts from the matches of the patterns in clues.toml, and keeps a quote for each."""

    def __init__(self, sightings: Sightings) -> None:
        self._sightings = sightings
        self.quotes: dict[str, Quote] = {}  # by fact

    def has(self, clue: str) -> bool:
        """Returns True if any pattern of the clue occurs in the log."""
        return bool(sightings_of(table("clues")[clue], self._sightings))

    def values(self, clue: str, parse: Callable[..., Any]) -> Iterator[tuple[Any, Quote]]:
        """Yields each value of the clue with its quote, skipping matches that `parse` rejects.

        `parse` gets the groups of a match that are not empty, and returns the value or None.
        """
        for sighting in sightings_of(table("clues")[clue], self._sightings):
            groups = [group for group in sighting.values if group]
            value = parse(*groups)
            if value:
                yield value, sighting.quote

    def first(self, fact: str, parse: Callable[..., Any], clue: str = "") -> Any:
        """Returns the log's first value for a fact, or None, and keeps that value's quote.

        `clue` is the key in clues.toml, where that key is not the name of the fact.
        """
        for value, quote in self.values(clue or fact, parse):
            self.quotes[fact] = quote
            return value
        return None


def read_setup(sightings: Sightings, stated: Setup) -> Setup:
    """Returns the setup that a log shows. A fact in `stated` wins over the same fact in the log."""
    reader = _FactReader(sightings)
    gpu, archs = _read_gpus(reader)
    framework = stated.framework or _read_framework(reader)
    framework_version = None
    if framework in _WITH_RELEASES:
        framework_version = reader.first("framework_version", _parse_release, framework)
    from_log = Setup(
        gpu=gpu,
        archs=archs,
        driver=reader.first("driver", lambda version: version.replace("_", ".")),
        driver_cuda=reader.first("driver_cuda", _parse_cuda),
        cuda=reader.first("cuda", _parse_cuda),
        nvcc=reader.first("nvcc", _parse_cuda),
        cudnn=reader.first("cudnn", cudnn_version),
        gcc=reader.first("gcc", str),
        python=reader.first("python", lambda *parts: ".".join(parts)),
        framework=framework,
        framework_version=framework_version,
        built_for=reader.first("built_for", _parse_arch_list) or (),
        platform=reader.first("platform", lambda *_: "linux/arm64"),
        package=reader.first("package", lambda name: name.replace("_", "-")),
        system_cuda=reader.first("system_cuda", system_cuda_in, "library_path"),
        capabilities=reader.first("capabilities", str),
    )
    overrides = stated.known()
    quotes = {fact: quote for fact, quote in reader.quotes.items() if fact not in overrides}
    if stated.archs:
        overrides["gpu"] = stated.gpu  # the GPU that the log names may have another arch
    return replace(from_log, **overrides, quotes=quotes)


def _read_gpus(reader: _FactReader) -> tuple[str | None, tuple[int, ...]]:
    """Returns the name of the GPU with the first arch, and every arch that the log shows.

    The archs are worked out from the names of GPUs only if the log states no arch as a number.
    """
    gpus = list(reader.values("gpu", _parse_gpu_name))
    quoted_archs = list(reader.values("arch", _parse_arch_number))
    if not quoted_archs:
        quoted_archs = [(parse_arch(name), quote) for name, quote in gpus]
    if not quoted_archs:
        return None, ()
    first_arch, reader.quotes["archs"] = quoted_archs[0]
    archs = tuple(dict.fromkeys(arch for arch, _ in quoted_archs))
    for name, _ in gpus:
        if parse_arch(name) == first_arch:
            return name, archs
    return None, archs


def _read_framework(reader: _FactReader) -> str | None:
    """Returns the framework that the error comes from, or else one whose version the log states."""
    for name in _FRAMEWORKS:
        if reader.has(f"from_{name}"):
            return name
    for name in _WITH_RELEASES:
        if any(reader.values(name, _parse_release)):
            return name
    return None


def system_cuda_in(library_path: str) -> str | None:
    """Returns the first folder in an LD_LIBRARY_PATH that holds a system CUDA's libraries.

    Returns None if a folder of NVIDIA's pip packages comes before it.
    """
    for folder in library_path.split(":"):
        if "-packages/nvidia" in folder:
            return None
        is_cuda = re.search(r"/cud(a|nn)[^/]*/", folder, re.IGNORECASE)
        is_harmless = re.search(r"compat|stubs|cupti|-packages", folder, re.IGNORECASE)
        if is_cuda and not is_harmless:
            return folder
    return None


def _parse_arch_number(*parts: str) -> int | None:
    """Returns 80 for "80", "8.0" or ("8", "0"), and None for a number that no GPU can have."""
    arch = int("".join(parts).replace(".", ""))
    is_future = max(known_archs()) < arch < 200
    is_fermi = arch in (20, 21)
    if is_known(arch) or is_future or is_fermi:
        return arch
    return None


def _parse_gpu_name(*words: str) -> str | None:
    """Returns the words joined into a GPU's name in upper case, or None for an unknown GPU."""
    name = " ".join(words)
    try:
        parse_arch(name)
    except ValueError:
        return None
    return name.upper()


def _parse_cuda(*parts: str) -> str | None:
    """Returns "12.1" for 12.1, for a wheel's 121 or for the API's 12010; None if implausible."""
    text = ".".join(parts)
    if text.isdecimal():
        number = int(text)
        if len(text) > 3:
            text = f"{number // 1000}.{number % 1000 // 10}"
        else:
            text = f"{number // 10}.{number % 10}"
    elif re.fullmatch(r"\d+\.[1-9]0", text):  # as GROMACS writes 12.4
        text = text[:-1]
    if 5 <= major(text) < 30 and numbers(text)[1] < 20:
        return series(text)
    return None


def cudnn_version(*parts: str) -> str | None:
    """Returns "8.9.2" for 8.9.2 or for the API's 8902, and None for an implausible version."""
    text = ".".join(parts)
    if text.isdecimal() and len(text) >= 4:
        scale = 10000 if len(text) > 4 else 1000
        major_version, rest = divmod(int(text), scale)
        text = f"{major_version}.{rest // 100}.{rest % 100}"
    return text if 5 <= major(text) < 20 else None


def _parse_release(version: str) -> str:
    """Returns the first three numbers of a version: "2.1.0+cu121" gives "2.1.0"."""
    return ".".join(map(str, numbers(version)[:3]))


def _parse_arch_list(text: str) -> tuple[int, ...]:
    """Returns the archs in a list such as "sm_75 sm_80" or "7.5;8.0", each once."""
    archs = []
    for digits in re.findall(r"\d+", text.replace(".", "")):
        arch = _parse_arch_number(digits)
        if arch and arch not in archs:
            archs.append(arch)
    return tuple(archs)
