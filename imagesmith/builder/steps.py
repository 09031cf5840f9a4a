"""The build plan: what goes into an image and in what order, as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from imagesmith.builder.layers import WheelSet
from imagesmith.config.extras import Extension
from imagesmith.plan.base_image import BaseImage

VENV = "/opt/venv"
SITE_PACKAGES = f"{VENV}/lib/python3/site-packages"
BASE = "${BASE}"  # the parent of a stage that starts from the plan's base


@dataclass(frozen=True)
class InstallDebs:
    packages: Sequence[str]


@dataclass(frozen=True)
class InstallJetPack:
    """Installs the CUDA toolkit that JetPack 4 would mount from its host, and more packages."""

    l4t: str
    cuda: str
    packages: Sequence[str]


@dataclass(frozen=True)
class InstallConda:
    """Installs one of the lock's conda environments in /out/opt/ROLE."""

    role: str


@dataclass(frozen=True)
class InstallUv:
    """Fetches the installer with the pip of one of the base's Pythons."""

    python: str


@dataclass(frozen=True)
class InstallWheels:
    wheels: WheelSet
    python: str | None = None  # for libraries, which are installed before the venv exists


@dataclass(frozen=True)
class InstallBuiltWheel:
    """Installs a wheel that no index has. It is in a stage, or else in the build's folder."""

    stage: str | None


@dataclass(frozen=True)
class MakeVenv:
    python: str
    version: str


@dataclass(frozen=True)
class LinkToolkit:
    """Lays NVIDIA's wheels and the compiler out as /usr/local/cuda."""


@dataclass(frozen=True)
class RunScript:
    """Runs a framework's prepare.py or warm.py with the image's Python."""

    name: str  # in the build's folder
    source: Path


@dataclass(frozen=True)
class BuildTorch:
    version: str
    commit: str | None
    edits: Sequence[str]


@dataclass(frozen=True)
class BuildExtension:
    extension: Extension


@dataclass(frozen=True)
class LoadExtensions:
    """Stops the build if an extension cannot be imported after these modules."""

    modules: Sequence[str]
    extensions: Sequence[str]


@dataclass(frozen=True)
class Copy:
    sources: Sequence[str]
    target: str
    stage: str | None = None  # they are in the build's folder, unless a stage is named


@dataclass(frozen=True)
class Unpack:
    """Unpacks a tar archive of the build's folder at the root."""

    archive: str


@dataclass(frozen=True)
class SetEnv:
    variables: Mapping[str, str]
    path: Sequence[str] = ()  # folders to put first on PATH


@dataclass(frozen=True)
class SetLabels:
    labels: Mapping[str, str]
    with_base_name: bool = False


@dataclass(frozen=True)
class SetUser:
    user: str


@dataclass(frozen=True)
class SetCommand:
    command: Sequence[str]


Step = (
    InstallDebs
    | InstallJetPack
    | InstallConda
    | InstallUv
    | InstallWheels
    | InstallBuiltWheel
    | MakeVenv
    | LinkToolkit
    | RunScript
    | BuildTorch
    | BuildExtension
    | LoadExtensions
    | Copy
    | Unpack
    | SetEnv
    | SetLabels
    | SetUser
    | SetCommand
)
_S = TypeVar("_S", bound=Step)


@dataclass(frozen=True)
class Stage:
    name: str | None  # the last one needs none
    parent: str  # an earlier stage, an image, BASE or scratch
    steps: Sequence[Step]
    comment: str = ""


@dataclass(frozen=True)
class BuildPlan:
    """The last stage is the image."""

    description: str
    base: BaseImage
    offline: bool
    stages: Sequence[Stage]

    def steps_of(self, kind: type[_S]) -> list[_S]:
        return [step for stage in self.stages for step in stage.steps if isinstance(step, kind)]
