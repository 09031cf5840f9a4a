"""The options that say where to look for certificates, and which certified image is wanted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from imagesmith.model.errors import InputError
from imagesmith.options.arguments import File, Files, Word, Words, one_of
from imagesmith.options.kinds import (
    FileOption,
    SwitchOption,
    WordOption,
    WordsOption,
    convert_group,
)

POLICY_KINDS = ("ClusterPolicy", "ImageValidatingPolicy")
FLEET_FORMATS = ("json", "helm", "kustomize")
PUBLIC_KEY = WordsOption(
    "a public key to trust; default: IMAGESMITH_PUBLIC_KEY, else keygen's", "FILE"
)


class SourceKeywords(TypedDict, total=False):
    """Which certificates count, beside this host's."""

    sources: Annotated[
        Words,
        WordsOption("also use the signed certificates there", "REGISTRY/REPO", flags=["--from"]),
    ]
    key: Annotated[Files, PUBLIC_KEY]
    matrix: Annotated[File | None, WordOption("only this matrix's images", "FILE_OR_NAME")]


class ContentKeywords(TypedDict, total=False):
    """What the image must hold, and whether to explain the choice."""

    framework: Annotated[
        Words, WordsOption("a framework that the image must have", "NAME[==VERSION]")
    ]
    cuda: Annotated[Word | None, WordOption("such as 12 or 12.8", "VERSION")]
    python: Annotated[str | None, WordOption("such as 3.12", "VERSION")]
    explain: Annotated[bool, SwitchOption("say why each other image was not chosen")]


class OtherHostKeywords(TypedDict, total=False):
    """A description of another host, to pick an image for."""

    gpu: Annotated[
        Words,
        WordsOption("A100, 80, 8.0 or sm_80; default: this host's", flags=["--gpu", "--arch"]),
    ]
    driver: Annotated[Word | None, WordOption("its driver", "VERSION")]
    platform: Annotated[str | None, WordOption("linux/amd64 or linux/arm64")]
    jetpack: Annotated[Word | None, WordOption("a Jetson's, such as 6.1", "VERSION")]


class PickKeywords(OtherHostKeywords, ContentKeywords, SourceKeywords):
    """All options that say which certified image is wanted."""


class FleetKeywords(TypedDict, total=False):
    """A fleet to pick an image for each node of, and how to write the result."""

    fleet: Annotated[
        File | None, FileOption("the nodes, from kubectl's JSON or nvidia-smi's CSV", "FILE")
    ]
    format: Annotated[
        str | None,
        WordOption("print JSON, Helm values or Kustomize overlays", "|".join(FLEET_FORMATS)),
    ]
    manifest: Annotated[
        File | None, FileOption("for kustomize: your Deployment or Job, in YAML", "FILE")
    ]
    container: Annotated[
        Words, WordsOption("which of its containers get the image; default: by GPU", "NAME")
    ]
    out: Annotated[File | None, FileOption("for kustomize: the folder to write to", "DIR")]


def _passed_on(*flags: str) -> WordsOption:
    """Returns an option that `run` hands to the engine unchanged."""
    return WordsOption("as for `docker run`", flags=flags)


class ContainerKeywords(TypedDict, total=False):
    """The options that `run` passes on to the engine's own `run`."""

    volume: Annotated[Words, _passed_on("-v", "--volume")]
    env: Annotated[Words, _passed_on("-e", "--env")]
    publish: Annotated[Words, _passed_on("-p", "--publish")]
    workdir: Annotated[Words, _passed_on("-w", "--workdir")]
    user: Annotated[Words, _passed_on("-u", "--user")]
    network: Annotated[Words, _passed_on("--network")]


@dataclass(frozen=True, kw_only=True)
class CertificateSources:
    """The converted values of `SourceKeywords`."""

    sources: Sequence[str]
    key: Sequence[str]
    matrix: str | None


@dataclass(frozen=True, kw_only=True)
class Wish(CertificateSources):
    """The converted values of `PickKeywords`. Versions and GPUs are still as the user typed."""

    gpu: Sequence[str]
    driver: str | None
    platform: str | None
    jetpack: str | None
    framework: Sequence[str]
    cuda: str | None
    python: str | None
    explain: bool


@dataclass(frozen=True, kw_only=True)
class FleetChoice:
    """The converted values of `FleetKeywords`. The files are not yet read."""

    fleet: Path | None
    format: str | None
    manifest: Path | None
    container: Sequence[str]
    out: Path | None

    @property
    def is_for_a_cluster(self) -> bool:
        """Returns True if the result is to be deployed, so that its images must be published."""
        return self.format in ("helm", "kustomize")


def read_fleet_choice(keywords: Mapping[str, object]) -> FleetChoice:
    """Converts those keywords of `pick` that are about a fleet. Refuses any that has no effect."""
    choice = FleetChoice(**convert_group(FleetKeywords, keywords))
    if choice.format:
        one_of("--format", choice.format, FLEET_FORMATS)
    if choice.is_for_a_cluster and not choice.fleet:
        message = f"--format {choice.format} places images on a cluster's nodes."
        raise InputError(message, "Give --fleet what `kubectl get nodes -o json` prints.")
    if choice.format == "kustomize":
        if not choice.manifest:
            message = "--format kustomize patches a Deployment or a Job."
            raise InputError(message, "Name its YAML file with --manifest.")
    elif choice.manifest or choice.container or choice.out:
        message = "--manifest, --container and --out are for Kustomize."
        raise InputError(message, "Add --format kustomize, or leave them out.")
    return choice


def read_sources(keywords: Mapping[str, object]) -> CertificateSources:
    """Converts those keywords of an API call that say which certificates count."""
    return CertificateSources(**convert_group(SourceKeywords, keywords))


def read_wish(keywords: Mapping[str, object]) -> Wish:
    """Converts those keywords of an API call that say which certified image is wanted."""
    return Wish(**convert_group(PickKeywords, keywords))


def read_container_flags(keywords: Mapping[str, object]) -> list[str]:
    """Converts those keywords of `run` that are for the engine, to flags such as `--env=A=1`."""
    flags = []
    for name, values in convert_group(ContainerKeywords, keywords).items():
        for value in values:
            flags.append(f"--{name}={value}")
    return flags
