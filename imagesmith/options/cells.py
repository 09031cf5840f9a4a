"""The options that choose images, and the options of their lock file.

A new option needs a key in `ImageKeywords` and a field in `Cells`. Every command that chooses
images then has the flag and the keyword. `workflows/overrides.py` applies the value to the matrix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from imagesmith.options.arguments import File, Files, Word, Words
from imagesmith.options.gpus import GpuKeywords
from imagesmith.options.kinds import (
    FileOption,
    FilesOption,
    PairsOption,
    SwitchOption,
    WordOption,
    WordsOption,
    convert_group,
)

# `matrix` is in no group, because some functions also take it by position.
MATRIX = WordOption(
    "the list of images; default: imagesmith.yaml, else PyTorch and CuPy", "FILE_OR_NAME"
)
ONLY = WordsOption("only the images whose id matches", "GLOB")


class ProjectKeywords(TypedDict, total=False):
    """The user's own project or Dockerfile, to build images of."""

    project: Annotated[File | None, WordOption("build this project, from its own files", "DIR")]
    extra: Annotated[Words, WordsOption("also install this extra of the project", "NAME")]
    group: Annotated[Words, WordsOption("also install this dependency group", "NAME")]
    dockerfile: Annotated[File | None, FileOption("build this Dockerfile of your own", "FILE")]
    target: Annotated[str | None, WordOption("build this stage of the Dockerfile", "STAGE")]
    build_arg: Annotated[
        Words | Mapping[str, Word], PairsOption("an argument of the Dockerfile", "NAME[=VALUE]")
    ]
    build_context: Annotated[
        Words | Mapping[str, File],
        PairsOption("a folder, docker-image://IMAGE or an address, by name", "NAME=SOURCE"),
    ]
    secret: Annotated[
        Words, WordsOption("a secret for the build, as id=NAME,env=VAR or id=NAME,src=FILE", "SPEC")
    ]
    ssh: Annotated[
        Words, WordsOption("an SSH agent or key for the Dockerfile: default, or NAME=PATH", "SPEC")
    ]


class ImageKeywords(ProjectKeywords, GpuKeywords, total=False):
    """The options that choose images. Most replace the matrix's key of the same name."""

    framework: Annotated[Words, WordsOption("such as torch or jax", "NAME[==VERSION]")]
    cuda: Annotated[Words, WordsOption("such as 12.8, auto or latest", "VERSION")]
    cudnn: Annotated[Words, WordsOption("such as 9, or auto", "VERSION")]
    python: Annotated[Words, WordsOption("such as 3.12, auto or latest", "VERSION")]
    driver: Annotated[
        Word | None, WordOption("the oldest driver that must run the images", "VERSION")
    ]
    only: Annotated[Words, ONLY]
    base: Annotated[
        str | None, WordOption("build on this image, in place of Debian's slim one", "IMAGE")
    ]
    combine: Annotated[
        Words,
        WordsOption(
            "`frameworks` or `arch` puts them all in one image; `fewest` makes the fewest images",
            "AXIS",
        ),
    ]
    platform: Annotated[str | None, WordOption("linux/amd64 or linux/arm64; default: the host's")]
    jetpack: Annotated[Words, WordsOption("for a Jetson, such as 6.1", "VERSION")]
    wheel: Annotated[Files, FilesOption("a Jetson's own torch or CuPy", "FILE")]
    from_source: Annotated[bool, SwitchOption("build torch for a Jetson from source")]


class PlanKeywords(ImageKeywords, total=False):
    """The options that choose images, and a folder to take their wheels from."""

    wheelhouse: Annotated[File | None, FileOption("use these wheels, and no network", "DIR")]


class LockFileKeywords(TypedDict, total=False):
    """The place of the lock file."""

    lock: Annotated[File | None, FileOption("default: beside the matrix file", "FILE")]


class LockUpdateKeywords(TypedDict, total=False):
    """The ways to treat an existing lock. They rule each other out."""

    upgrade: Annotated[bool, SwitchOption("choose the newest packages again")]
    locked: Annotated[bool, SwitchOption("fail if the lock needs a change")]


class CellKeywords(PlanKeywords, LockFileKeywords, LockUpdateKeywords):
    """All options that choose images and lock them."""


@dataclass(frozen=True, kw_only=True)
class Cells:
    """The converted values of `CellKeywords`. Versions and GPUs are still as the user typed."""

    matrix: str | None = None
    # These two have no option. `scan` sets them, in place of a matrix that has no other key.
    pip: Sequence[str] = ()
    requirements: Sequence[Path] = ()

    project: str | None = None
    extra: Sequence[str] = ()
    group: Sequence[str] = ()
    dockerfile: Path | None = None
    target: str | None = None
    build_arg: Sequence[str] = ()
    build_context: Sequence[str] = ()
    secret: Sequence[str] = ()
    ssh: Sequence[str] = ()
    arch: Sequence[str] = ()
    fleet: Path | None = None
    framework: Sequence[str] = ()
    cuda: Sequence[str] = ()
    cudnn: Sequence[str] = ()
    python: Sequence[str] = ()
    driver: str | None = None
    only: Sequence[str] = ()
    base: str | None = None
    combine: Sequence[str] = ()
    platform: str | None = None
    jetpack: Sequence[str] = ()
    wheel: Sequence[Path] = ()
    from_source: bool = False
    wheelhouse: Path | None = None
    lock: Path | None = None
    upgrade: bool = False
    locked: bool = False


def read_cells(matrix: File | None, keywords: Mapping[str, object]) -> Cells:
    """Converts the matrix, and those keywords of an API call that choose and lock images."""
    return Cells(matrix=MATRIX.convert("matrix", matrix), **convert_group(CellKeywords, keywords))
