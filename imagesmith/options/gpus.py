"""The options that name the GPUs which a command is about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from imagesmith.options.arguments import File, Words
from imagesmith.options.kinds import FileOption, WordsOption, convert_group


def arch_help(default: str) -> str:
    """Returns the help text of --arch. `default` says which GPUs count without the flag."""
    return f"a GPU, as A100, 80 or sm_80, or with its driver A100@535; default: {default}"


class GpuKeywords(TypedDict, total=False):
    """GPUs, named one by one or listed in a file."""

    arch: Annotated[Words, WordsOption(arch_help("this host's"), flags=("--arch", "--gpu"))]
    fleet: Annotated[
        File | None, FileOption("more GPUs, from nvidia-smi's CSV or kubectl's JSON", "FILE")
    ]


@dataclass(frozen=True, kw_only=True)
class GpuChoice:
    """The converted values of `GpuKeywords`. The file is not yet read."""

    arch: Sequence[str]
    fleet: Path | None


def read_gpu_choice(keywords: Mapping[str, object]) -> GpuChoice:
    """Converts those keywords of an API call that name GPUs."""
    return GpuChoice(**convert_group(GpuKeywords, keywords))
