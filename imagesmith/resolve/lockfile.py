"""The lock file: names, versions and hashes, and no addresses."""

import json
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from imagesmith._util import paths
from imagesmith._util.text_files import read_text
from imagesmith.config.model_sources import is_fit_for_an_image
from imagesmith.model.contents import Release
from imagesmith.model.errors import InputError, UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.model.platform import AMD64, Platform
from imagesmith.resolve.needs import Compiles, Needs

_MAX_BYTES = 200_000_000

# These reach Dockerfiles and scripts, so each is held to its form.
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+!-]*$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Deb = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9+.:-]*=[\w.+:~-]+$")]
# source: of a framework that has no wheel. built: any other package that has none.
# build and extensions: for the stages that compile.
Layer = Literal["cuda", "framework", "source", "extras", "built", "build", "extensions"]
# Where the user's files say that a package is. Its address is in those files, and not in the lock.
Origin = Literal["index", "address", "file", "git"]


class _Strict(BaseModel):
    """A part of the lock, which refuses unknown keys."""

    model_config = ConfigDict(extra="forbid")


class LockedFile(_Strict):
    """A wheel, a source archive or a conda package, by name and hash."""

    name: Word
    sha256: Sha256
    size: int | None = None


class Package(_Strict):
    """A pinned Python package, with the layer of the image that it goes into."""

    name: Word
    version: Word
    layer: Layer
    torch_index: Word | None = None  # the folder of PyTorch's index that has it, such as cu126
    origin: Origin | None = None
    stub: Sha256 | None = None  # of the source archive that named the index of this wheel
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    subdirectory: Annotated[str, Field(pattern=r"^[\w./ -]+$")] | None = None
    compiles: Compiles | None = None
    build_requires: list[str] | None = None
    arch_variables: list[Word] | None = None  # from which its own build takes GPU archs
    files: list[LockedFile]

    @model_validator(mode="after")
    def _require_files_or_commit(self) -> Self:
        if not (self.files or self.commit):
            raise ValueError("has neither files nor a commit")
        return self

    @property
    def file_names(self) -> list[str]:
        """Lists the names of the package's files. A git commit is kept as one archive."""
        if self.commit:
            return [git_archive_name(self.name, self.commit)]
        return [file.name for file in self.files]


def git_archive_name(package: str, commit: str) -> str:
    """Returns the file name of the archive that holds a package's git commit."""
    return f"{package}-git-{commit[:12]}.tar.gz"


class Stack(_Strict):
    """The Python packages of the cells that differ only in arch."""

    requirements: list[str]
    constraints: list[str] | None = None
    settings: Sha256 | None = None  # a hash of the files' indexes, options and other tool's lock
    is_chosen: bool | None = None  # it goes with an entry under `choices`, which format 1 lacked
    platform: str
    glibc: str
    packages: list[Package]


class CondaPackage(LockedFile):
    """A file from a conda channel, with its folder there, such as linux-64."""

    subdir: Word
    # The channel's name, or a hash of its address. None for our own tools, from conda-forge.
    channel: Annotated[str, Field(pattern=r"^\w[\w.-]*(/\w[\w.+-]*)*$")] | None = None


class CondaEnvironment(_Strict):
    """The conda packages that satisfy some specs, on a base with this glibc or a later glibc."""

    specs: list[str]
    glibc: str
    packages: list[CondaPackage]

    def version_of(self, name: str) -> str:
        """Returns the version of one of the packages, from its file's name."""
        return _conda_versions(self.packages)[name]


class ProjectEnvironment(_Strict):
    """The packages of a project's conda environment, for one kind of GPU and driver."""

    asked: Sha256  # of all that the files and the matrix ask of conda
    glibc: str  # the oldest that its packages run on
    limits: list[str] | None = None  # the constraints that the GPUs and the driver have added
    for_gpu: list[Word]  # the packages that are built with CUDA
    for_python: list[Word]  # the packages that need Python
    distributions: list[Word] | None = None  # in those; listed if other packages may replace any
    packages: list[CondaPackage]

    @property
    def versions(self) -> dict[str, str]:
        """Returns the version of each package, by name."""
        return _conda_versions(self.packages)


def _conda_versions(packages: list[CondaPackage]) -> dict[str, str]:
    """Returns the version of each conda package by name, from the names of the files."""
    versions = {}
    for package in packages:
        name, version, _ = package.name.rsplit("-", 2)
        versions[name] = version
    return versions


class Choice(_Strict):
    """What the packages were found to need, for one combination of the matrix."""

    asked: Sha256  # of all that the files ask for
    needs: Needs


class Refusal(_Strict):
    """Why the packages allow no image, for one combination of the matrix."""

    asked: Sha256  # as in `Choice`
    rules: Sha256  # of the version of imagesmith, the tables and the base that refused it
    releases: tuple[Release, ...]
    cuda: str
    python: str
    reasons: tuple[Finding, ...]


class Base(_Strict):
    """A locked base image."""

    digest: Digest | None = None  # in its registry, if it has one
    content: Sha256  # of its layers and settings, which is the same in every engine


class Debs(_Strict):
    """What apt installs on a base, for the names that are asked for."""

    packages: list[Deb]


class SystemLibraries(_Strict):
    """What an image needs for the libraries that a stack's wheels link to, or open."""

    wheels: Sha256  # of the names of the stack's files
    packages: list[Word]  # of apt; their versions are under `apt`
    capabilities: list[Word] | None = None  # for NVIDIA_DRIVER_CAPABILITIES, beyond the usual


class ModelFile(_Strict):
    """A file of a model."""

    name: str  # its path in the model's folder
    sha256: Sha256
    size: int

    @model_validator(mode="after")
    def _require_a_plain_name(self) -> Self:
        if not is_fit_for_an_image(self.name):
            raise ValueError("has a name that an image cannot hold")
        return self


class LockedModel(_Strict):
    """The files of a model. A model from a folder has nothing else."""

    repository: str | None = None
    revision: str | None = None  # as the matrix names it
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    globs: list[str] | None = None  # the matrix's `files`
    files: Annotated[list[ModelFile], Field(min_length=1)]


class Lock(_Strict):
    """The whole lock file. Each section holds its entries by key."""

    format_version: Literal[1, 2] = Field(default=2, alias="schema")
    bases: dict[str, Base] = Field(default_factory=dict)
    apt: dict[str, Debs] = Field(default_factory=dict)
    system_libraries: dict[str, SystemLibraries] = Field(default_factory=dict)
    choices: dict[str, Choice] = Field(default_factory=dict)
    refusals: dict[str, Refusal] = Field(default_factory=dict)
    stacks: dict[str, Stack] = Field(default_factory=dict)
    environments: dict[str, ProjectEnvironment] = Field(default_factory=dict)
    conda: dict[str, CondaEnvironment] = Field(default_factory=dict)
    tools: dict[str, Package] = Field(default_factory=dict)
    models: dict[str, LockedModel] = Field(default_factory=dict)  # by folder in the image


def platform_key(name: str, platform: Platform) -> str:
    """Returns the key of a conda environment or a tool. On amd64 it is the plain name."""
    if platform == AMD64:
        return name
    return f"{name}-{platform.name}"


def read_lock(path: Path) -> Lock:
    """Reads a lock file. If there is no such file, the lock is empty."""
    if not path.exists():
        return Lock()
    remedy = "Restore it from version control, or move it away to make a new one."
    try:
        return Lock.model_validate_json(read_text(path, remedy, _MAX_BYTES))
    except ValidationError as error:
        first = error.errors()[0]
    if first["loc"] == ("schema",):
        raise InputError(
            f"{path} is in lock format {first['input']}; this imagesmith reads 1 and 2.",
            "Upgrade imagesmith.",
        )
    problem = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
    raise InputError(f"{path} is not a readable lock: {problem}.", remedy)


def write_lock(path: Path, lock: Lock) -> None:
    """Writes a lock file with sorted keys. Empty sections that format 1 lacks are left out."""
    data = lock.model_dump(by_alias=True, exclude_none=True)
    later_sections = (
        "environments",
        "bases",
        "apt",
        "system_libraries",
        "choices",
        "refusals",
        "models",
    )
    for section in (*later_sections, "stacks", "conda", "tools"):
        data[section] = dict(sorted(data[section].items()))
    for section in later_sections:
        if not data[section]:
            del data[section]
    paths.write_atomically(path, json.dumps(data, indent=2) + "\n")


_Entry = TypeVar("_Entry")
Section = Callable[[Lock], dict[str, _Entry]]


class LockFile:
    """A lock file that is in use. Each new entry is written to the file at once."""

    def __init__(
        self, path: Path, *, upgrade: bool = False, frozen: bool = False, writes: bool = True
    ) -> None:
        """Reads the file. Without `writes`, new entries last only as long as this object."""
        self.path = path
        self.upgrade = upgrade  # the entries in the file do not count
        self.frozen = frozen  # no entry may be added
        self._writes = writes
        self.lock = read_lock(path)
        self._mutex = threading.Lock()
        self._written: set[int] = set()  # the hashes of the entries that this run has made

    def get(self, section: Section[_Entry], key: str) -> _Entry | None:
        """Returns an entry, or None. With `upgrade`, only what this run has written counts."""
        entry = section(self.lock).get(key)
        if self.upgrade and hash((key, repr(entry))) not in self._written:
            return None
        return entry

    def entry(
        self,
        section: Section[_Entry],
        key: str,
        fits: Callable[[_Entry], bool],
        make: Callable[[], _Entry],
    ) -> _Entry:
        """Returns the stored entry if it still `fits`. Otherwise makes and stores a new entry."""
        entry = self.get(section, key)
        if entry is not None and fits(entry):
            return entry
        if self.frozen:
            raise self.outdated(key)
        return self.put(section, key, make())

    def put(self, section: Section[_Entry], key: str, entry: _Entry) -> _Entry:
        """Stores an entry, and returns it."""
        with self._changing():
            section(self.lock)[key] = entry
        self._written.add(hash((key, repr(entry))))
        return entry

    def put_choice(self, key: str, choice: Choice) -> None:
        """Stores the choice, and removes any packages that only the previous choice used."""
        if self.get(lambda lock: lock.choices, key) == choice:
            return
        previous = self.lock.choices.get(key)
        self.put(lambda lock: lock.choices, key, choice)
        with self._changing():
            self.lock.refusals.pop(key, None)
            suffix = previous.needs.suffix if previous else ""
            in_use = {other.needs.suffix for other in self.lock.choices.values()}
            if suffix and suffix not in in_use:
                for section in (self.lock.stacks, self.lock.environments):
                    for name in [name for name in section if suffix.lstrip("~") in name]:
                        del section[name]

    def keep_only_models(self, targets: Collection[str]) -> None:
        """Removes the models that the matrix no longer has, unless the lock is frozen."""
        stale = [target for target in self.lock.models if target not in targets]
        if stale and not self.frozen:
            with self._changing():
                for target in stale:
                    self.lock.models.pop(target, None)

    def forget_debs(self) -> None:
        """Removes the versions of all apt packages, so that they are locked again."""
        with self._changing():
            self.lock.apt.clear()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Reads the file again before the block changes the lock, and writes the file after."""
        if not self._writes:
            yield
            return
        guard = paths.cache_dir() / "locks" / sha256(bytes(self.path.absolute())).hexdigest()
        with self._mutex, FileLock(guard):  # another imagesmith may have added entries meanwhile
            self.lock = read_lock(self.path)
            self.lock.format_version = 2  # which holds all of format 1
            yield
            write_lock(self.path, self.lock)

    def outdated(self, key: str) -> UnsatisfiableError:
        """Returns the error for an entry that is missing or stale while the lock is frozen."""
        return UnsatisfiableError(
            f"{self.path} has no up-to-date entry for {key}.",
            "Run `imagesmith lock` with the same flags, or leave out --locked.",
            "lock-outdated",
        )
