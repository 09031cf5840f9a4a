"""The options that say how images are built, and where they go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, TypedDict

from imagesmith.model.choices import BUILDERS, COMPRESSIONS
from imagesmith.options.arguments import Words
from imagesmith.options.kinds import (
    ChoiceOption,
    NumberOption,
    SwitchOption,
    WordOption,
    WordsOption,
    convert_group,
)

TAG_HELP = "a tag of your own, such as {version}-{arch}; it replaces the matrix's tags"


class BuilderKeywords(TypedDict, total=False):
    """How images are built, and where they go."""

    jobs: Annotated[int, NumberOption("builds at a time", "N", default=2)]
    tag: Annotated[Words, WordsOption(TAG_HELP, "[NAME:]TAG", flags=("-t", "--tag"))]
    push: Annotated[
        str | None,
        WordOption("push each image there, under your tags or else its id", "REGISTRY/REPO[:TAG]"),
    ]
    no_certify: Annotated[bool, SwitchOption("only build; scan and test nothing")]
    warm: Annotated[bool, SwitchOption("keep what the workloads compile on the GPU in the image")]
    builder: Annotated[
        str,
        ChoiceOption("write layers straight from the wheels, or run a Dockerfile (auto)", BUILDERS),
    ]
    compression: Annotated[
        str, ChoiceOption("of the layers; Docker before 23 needs gzip (auto)", COMPRESSIONS)
    ]
    no_disk_check: Annotated[bool, SwitchOption("build even if space is short")]
    cache_from: Annotated[str | None, WordOption("take layers from a cache there", "REGISTRY/REPO")]
    cache_to: Annotated[str | None, WordOption("put layers in a cache there", "REGISTRY/REPO")]


@dataclass(frozen=True, kw_only=True)
class BuildSettings:
    """The converted values of `BuilderKeywords`."""

    jobs: int
    tag: Sequence[str]
    push: str | None
    no_certify: bool
    warm: bool
    builder: str
    compression: str
    no_disk_check: bool
    cache_from: str | None
    cache_to: str | None


def read_build_settings(keywords: Mapping[str, object]) -> BuildSettings:
    """Converts those keywords of an API call that say how images are built."""
    return BuildSettings(**convert_group(BuilderKeywords, keywords))
