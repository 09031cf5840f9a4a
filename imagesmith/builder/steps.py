"""The build plan: what goes into an image and in what order, as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from imagesmith.builder.wheel_sets import WheelSet
from imagesmith.config.extras import Extension
from imagesmith.plan.base_image import BaseImage

VENV = "/opt/venv"
SITE_PACKAGES = f"{VENV}/lib/python3/site-packages"
BUILD_TOOLS = "/opt/build"  # has a folder for each source package
BASE = "${BASE}"  # the parent of a stage that starts from the plan's base


@dataclass(frozen=True)
class InstallDebs:
    packages: Sequence[str]
    lock: str | None = None  # the name of its file among the locks
    versions: Sequence[str] = ()  # of these, and of all that they bring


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
    target: str = SITE_PACKAGES  # where they go, if `python` is given
    new_venv: str | None = None  # the Python from which the venv is made first


@dataclass(frozen=True)
class InstallBuiltWheel:
    """Installs a wheel that no index has. It is in a stage, or else in the build's folder."""

    stage: str | None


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
class BuildPackage:
    """Builds a package from source that is in the build's folder, with no network."""

    name: str
    source: str  # an archive, or a folder
    version: str
    subdirectory: str | None
    env: Mapping[str, str]


@dataclass(frozen=True)
class PreferInstalled:
    """Removes from a folder the source of each package that is installed with compiled parts."""

    folder: str


@dataclass(frozen=True)
class AddUser:
    user: str
    folder: str | None  # which is made for the user


@dataclass(frozen=True)
class Run:
    command: str | Sequence[str]  # a line for the shell, or a program's words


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
    owner: str | None = None


@dataclass(frozen=True)
class Unpack:
    """Unpacks a tar archive of the build's folder at the root."""

    archive: str


@dataclass(frozen=True)
class SetEnv:
    variables: Mapping[str, str]
    path: Sequence[str] = ()  # folders to put first on PATH
    library_path: Sequence[str] = ()  # and last on the base's LD_LIBRARY_PATH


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


@dataclass(frozen=True)
class SetEntrypoint:
    command: Sequence[str]


@dataclass(frozen=True)
class SetWorkdir:
    folder: str


@dataclass(frozen=True)
class Expose:
    ports: Sequence[str]


Step = (
    InstallDebs
    | InstallJetPack
    | InstallConda
    | InstallUv
    | InstallWheels
    | InstallBuiltWheel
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
    | BuildPackage
    | PreferInstalled
    | AddUser
    | Run
    | SetEntrypoint
    | SetWorkdir
    | Expose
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
