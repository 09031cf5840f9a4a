"""The options that say how and where an image is tested."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from imagesmith.model.choices import ENTRYPOINT, GPU_ACCESS
from imagesmith.options.arguments import File, Files, Words
from imagesmith.options.kinds import (
    ChoiceOption,
    CommandOption,
    FileOption,
    FilesOption,
    NumberOption,
    SwitchOption,
    WordOption,
    WordsOption,
    convert_group,
)


class ReuseKeywords(TypedDict, total=False):
    """Whether stored results may stand in for a run."""

    force: Annotated[bool, SwitchOption("run the checks even if their results are stored")]


class PolicyKeywords(TypedDict, total=False):
    """How much the verdict demands."""

    strict: Annotated[
        bool, SwitchOption("also refuse libraries that always use the driver's JIT, such as cuFFT")
    ]
    waive: Annotated[
        Words,
        WordsOption(
            "accept a known bug, leave a package or the start out, let a package use the driver's "
            "JIT, or allow a test key in a pushed image",
            "BUG|package:NAME|jit:NAME|file:PATH|start",
        ),
    ]
    deep: Annotated[bool, SwitchOption("also compare all of torch's operators with the CPU")]


class CheckKeywords(TypedDict, total=False):
    """The user's own checks, and the time limit of every check."""

    checks: Annotated[Files, FilesOption("also run the checks in this Python file", "FILE")]
    timeout: Annotated[int, NumberOption("limit for one check or workload", "SECONDS", default=120)]


class GpuAccessKeywords(TypedDict, total=False):
    """How a container gets the GPU."""

    gpu_access: Annotated[
        str,
        ChoiceOption(
            "how the container gets the GPU; default: the first of these that works", GPU_ACCESS
        ),
    ]


class CertifyingKeywords(ReuseKeywords, PolicyKeywords, CheckKeywords, GpuAccessKeywords):
    """The options that help lists under "certifying"."""


class DeploymentKeywords(TypedDict, total=False):
    """The restrictions under which the image will be deployed."""

    user: Annotated[
        str | None, WordOption("run as this user, in place of the image's own", "USER[:GROUP]")
    ]
    read_only: Annotated[bool, SwitchOption("run with a read-only root and a writable /tmp")]


class WorkloadCommandKeywords(TypedDict, total=False):
    """A command of the user's, to run in the image as a workload."""

    workload: Annotated[
        Words,
        CommandOption(
            "A workload is a command of yours, given after `--`. It must pass, and\n"
            "use the GPU with no JIT compiling by the driver."
        ),
    ]
    exercise: Annotated[
        str | None,
        WordOption("if the workload is a server: a command to run against it", "COMMAND"),
    ]


class WorkloadInputKeywords(TypedDict, total=False):
    """The variables and files that workloads get."""

    env: Annotated[Words, WordsOption("a variable for a workload", "NAME[=VALUE]")]
    mount: Annotated[Words, WordsOption("files that a workload may read", "PATH:PLACE")]


class WorkloadKeywords(WorkloadCommandKeywords, WorkloadInputKeywords):
    """A workload's command, with its variables and files."""


class WatcherKeywords(TypedDict, total=False):
    """Where an offline host finds the watcher, which every workload runs under."""

    wheelhouse: Annotated[
        File | None, FileOption("with no network: a folder from `imagesmith wheelhouse`", "DIR")
    ]


class TargetKeywords(TypedDict, total=False):
    """Another host to run the checks on."""

    on: Annotated[
        str | None, WordOption("certify there: a name in the targets file, or ssh://HOST", "TARGET")
    ]
    targets: Annotated[File | None, FileOption("default: imagesmith-targets.yaml", "FILE")]


class EntrypointKeywords(TypedDict, total=False):
    """How the checks start in the image."""

    entrypoint: Annotated[
        str, ChoiceOption("whether the checks start through the image's entrypoint", ENTRYPOINT)
    ]


class RemoteKeywords(TargetKeywords, EntrypointKeywords):
    """The options that help lists under "on other hosts"."""


class TestingKeywords(CertifyingKeywords, WorkloadKeywords, WatcherKeywords, RemoteKeywords):
    """All options that say how and where an image is tested."""


@dataclass(frozen=True, kw_only=True)
class Testing:
    """The converted values of `TestingKeywords` and `DeploymentKeywords`."""

    force: bool
    strict: bool
    waive: Sequence[str]
    deep: bool
    checks: Sequence[Path]
    timeout: int
    gpu_access: str
    workload: Sequence[str]
    exercise: str | None
    env: Sequence[str]
    mount: Sequence[str]
    wheelhouse: Path | None
    on: str | None
    targets: Path | None
    entrypoint: str
    user: str | None
    read_only: bool


def read_testing(keywords: Mapping[str, object]) -> Testing:
    """Converts those keywords of an API call that say how an image is tested."""
    deployment = convert_group(DeploymentKeywords, keywords)
    return Testing(**convert_group(TestingKeywords, keywords), **deployment)


def read_gpu_access(keywords: Mapping[str, object]) -> str:
    """Converts the keyword `gpu_access` of an API call that has no other testing options."""
    gpu_access: str = convert_group(GpuAccessKeywords, keywords)["gpu_access"]
    return gpu_access
