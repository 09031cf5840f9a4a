"""The build plan: what goes into an image and in what order, as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from imagesmith.builder.wheel_sets import WheelSet
from imagesmith.config.extras import Extension
from imagesmith.model.healthcheck import Healthcheck
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.models.pinned import PinnedModel

VENV = "/opt/venv"
SITE_PACKAGES = f"{VENV}/lib/python3/site-packages"
ANY_USER = "any-user"  # the files that let Python run under any user id, in the build context
BUILD_TOOLS = "/opt/build"  # has a folder of build tools for each source package
COMMAND_RUNNER = "command"  # the program that runs the user's commands, in the build context
BASE = "${BASE}"  # the parent of a stage that starts from the plan's base


@dataclass(frozen=True)
class InstallDebs:
    """Installs system packages with apt."""

    packages: Sequence[str]
    lock: str | None = None  # the name of the file in locks/ that lists `versions`
    versions: Sequence[str] = ()  # NAME=VERSION, of the packages and their dependencies
    is_lockable: bool = True  # False for packages that a frozen lock does not know of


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
class InstallEnvironment:
    """Installs the project's conda environment from the build context, as the venv."""

    replaced: Sequence[str]  # its Python packages that later steps install in another version
    digest: str  # of its packages


@dataclass(frozen=True)
class InstallUv:
    """Downloads uv, using pip from one of the base's Pythons."""

    python: str


@dataclass(frozen=True)
class InstallWheels:
    """Installs a locked set of Python packages, into the venv unless `python` is given.

    The CUDA libraries need `python`, since they are installed before the venv exists.
    """

    wheels: WheelSet
    python: str | None = None  # the Python that installs them into `target`
    target: str = SITE_PACKAGES
    new_venv: str | None = None  # if given, the venv is first made from the Python at this path


@dataclass(frozen=True)
class InstallBuiltWheel:
    """Installs a wheel that no index has: from `stage`, or else from the build context."""

    stage: str | None


@dataclass(frozen=True)
class InstallModel:
    """Puts the files of a model, or of a part of a very large model, into a layer of their own."""

    model: PinnedModel

    @property
    def folder(self) -> str:
        """Returns the files' folder in the build context.

        Its name changes with their content, as an engine takes a file with the same name, size and
        time for unchanged.
        """
        return f"models/{self.model.digest[:16]}"


@dataclass(frozen=True)
class LinkToolkit:
    """Makes /usr/local/cuda out of links to NVIDIA's wheels and to the compiler."""


@dataclass(frozen=True)
class RunScript:
    """Runs a framework's prepare.py or warm.py with the image's Python."""

    name: str  # in the build context
    source: Path  # on this host


@dataclass(frozen=True)
class BuildTorch:
    """Builds a wheel of torch from its source, for a Jetson."""

    version: str
    commit: str | None
    edits: Sequence[str]


@dataclass(frozen=True)
class BuildExtension:
    """Compiles one of the matrix's `extensions`."""

    extension: Extension
    config_settings: Sequence[str] = ()  # for its build backend, each as KEY=VALUE


@dataclass(frozen=True)
class BuildPackage:
    """Builds a package from source that is in the build context, with no network."""

    name: str
    source: str  # an archive, or a folder
    version: str
    subdirectory: str | None
    env: Mapping[str, str]
    config_settings: Sequence[str] = ()  # for its build backend, each as KEY=VALUE


@dataclass(frozen=True)
class PreferInstalled:
    """Keeps the source in `folder` from hiding the compiled or generated files of a package."""

    folder: str


@dataclass(frozen=True)
class Remove:
    """Deletes the files and folders in `folder` whose names match a glob, in any case."""

    folder: str
    pattern: str


@dataclass(frozen=True)
class AddUser:
    """Adds a user and a group to the image, unless it has them."""

    user: str  # USER or USER:GROUP
    folder: str | None  # is created for the user, if it does not exist


@dataclass(frozen=True)
class Run:
    """Runs a command, which is mostly one of the user's own."""

    command: str | Sequence[str]  # a line for the shell, or a program and its arguments
    key: str = ""  # `setup` or `run`, for the user's commands, which get the host's CA
    secrets: Sequence[str] = ()  # the names of those that it gets


@dataclass(frozen=True)
class LoadExtensions:
    """Stops the build if an extension cannot be imported after `modules` are imported."""

    modules: Sequence[str]
    extensions: Sequence[str]


@dataclass(frozen=True)
class Copy:
    """Copies files into the image, as COPY does."""

    sources: Sequence[str]
    target: str
    stage: str | None = None  # the stage to copy from, or None for the build context
    owner: str | None = None


@dataclass(frozen=True)
class Unpack:
    """Unpacks a tar archive from the build context into the image's root folder."""

    archive: str


@dataclass(frozen=True)
class SetEnv:
    """Sets environment variables."""

    variables: Mapping[str, str]
    path: Sequence[str] = ()  # folders to put first on PATH
    library_path: Sequence[str] = ()  # folders to put last on the base's LD_LIBRARY_PATH


@dataclass(frozen=True)
class SetLabels:
    """Adds labels to the image."""

    labels: Mapping[str, str]
    with_base_name: bool = False  # also adds a label with the name of the base


@dataclass(frozen=True)
class SetUser:
    """Sets the user that later steps and containers run as."""

    user: str


@dataclass(frozen=True)
class SetCommand:
    """Sets the image's default command."""

    command: Sequence[str]


@dataclass(frozen=True)
class SetEntrypoint:
    """Sets the image's entrypoint."""

    command: Sequence[str]


@dataclass(frozen=True)
class SetWorkdir:
    """Sets the working folder, and creates it if it is missing."""

    folder: str


@dataclass(frozen=True)
class Expose:
    """Declares the ports that a container listens on."""

    ports: Sequence[str]


@dataclass(frozen=True)
class SetHealthcheck:
    """Sets the command with which an engine asks whether a container is healthy."""

    healthcheck: Healthcheck


Step = (
    InstallDebs
    | InstallJetPack
    | InstallConda
    | InstallEnvironment
    | InstallUv
    | InstallWheels
    | InstallBuiltWheel
    | InstallModel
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
    | Remove
    | AddUser
    | Run
    | SetEntrypoint
    | SetWorkdir
    | Expose
    | SetHealthcheck
)
_S = TypeVar("_S", bound=Step)


@dataclass(frozen=True)
class Stage:
    """One FROM of a Dockerfile, with the steps that follow it."""

    name: str | None  # the last stage needs no name
    parent: str  # an earlier stage, an image, BASE or scratch
    steps: Sequence[Step]
    comment: str = ""


@dataclass(frozen=True)
class BuildPlan:
    """The stages that build one image. The last stage is the image itself."""

    description: str
    base: BaseImage
    offline: bool
    stages: Sequence[Stage]

    def steps_of(self, kind: type[_S]) -> list[_S]:
        """Returns the steps of the class `kind`, from all the stages in order."""
        matching: list[_S] = []
        for stage in self.stages:
            matching += [step for step in stage.steps if isinstance(step, kind)]
        return matching
