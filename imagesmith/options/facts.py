"""The options that tell `explain` what a log leaves out."""

from collections.abc import Mapping
from typing import Annotated, TypedDict

from imagesmith.options.arguments import Word
from imagesmith.options.kinds import WordOption, convert_group


class FactKeywords(TypedDict, total=False):
    """Facts about the host and the program that wrote a log."""

    gpu: Annotated[str | None, WordOption("such as A100 or 'RTX 3090'", "NAME")]
    arch: Annotated[Word | None, WordOption("80, 8.0 or sm_80")]
    driver: Annotated[Word | None, WordOption("such as 535 or 535.104.05", "VERSION")]
    cuda: Annotated[
        Word | None, WordOption("that of the program, not the one in nvidia-smi", "VERSION")
    ]
    cudnn: Annotated[Word | None, WordOption("such as 8.9", "VERSION")]
    python: Annotated[str | None, WordOption("such as 3.10", "VERSION")]
    framework: Annotated[str | None, WordOption("such as torch==1.12.0+cu116", "NAME[==VERSION]")]


def read_facts(keywords: Mapping[str, object]) -> dict[str, str]:
    """Returns the facts among the keywords of an API call, as strings. Leaves out empty ones."""
    facts = convert_group(FactKeywords, keywords)
    return {name: text for name, text in facts.items() if text}
