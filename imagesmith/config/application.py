"""What makes an image an application: its code, user and command. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from imagesmith.config.build_inputs import Secret
from imagesmith.model.healthcheck import Healthcheck

PROJECT_HOME = "/app"


@dataclass(frozen=True)
class Copied:
    source: Path
    target: str
    is_folder: bool


@dataclass(frozen=True)
class Model:
    """An entry of `models`. It has either a repository on Hugging Face, or a folder."""

    target: str  # the folder in the image
    globs: tuple[str, ...] = ()  # from `files`
    repository: str | None = None
    revision: str | None = None
    folder: Path | None = None
    file_names: tuple[str, ...] = ()  # of the files to take from the folder
    withheld: tuple[Path, ...] = ()  # the secrets in the folder

    @property
    def source(self) -> str:
        """Returns where the model comes from, as a matrix would name it."""
        if self.folder:
            return str(self.folder)
        return f"hf://{self.repository}" + (f"@{self.revision}" if self.revision else "")


@dataclass(frozen=True)
class Exclusions:
    """What the matrix adds to the general rules for the files that stay out of an image."""

    outputs: frozenset[Path] = frozenset()  # that imagesmith writes, such as the lock
    package_lists: frozenset[Path] = frozenset()  # the files that the packages were read from
    waived: frozenset[Path] = frozenset()  # test keys, which go in
    in_models: frozenset[Path] = frozenset()  # these are in the image already


@dataclass(frozen=True)
class Application:
    root: Path = Path()  # the matrix's folder, whose .dockerignore holds for `copy`
    project: Path | None = None
    models: tuple[Model, ...] = ()
    copy: tuple[Copied, ...] = ()
    run: tuple[str | tuple[str, ...], ...] = ()  # a line for the shell, or a program's words
    setup: tuple[str | tuple[str, ...], ...] = ()  # like `run`, but before the code
    secrets: tuple[Secret, ...] = ()  # for these commands, or for the user's own Dockerfile
    workdir: str | None = None
    user: str | None = None
    entrypoint: tuple[str, ...] | None = None
    cmd: tuple[str, ...] | None = None
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    expose: tuple[str, ...] = ()
    healthcheck: Healthcheck | None = None
    private: Exclusions = Exclusions()
    withheld: tuple[Path, ...] = ()  # secrets that a glob under `copy` matched

    @property
    def has_commands(self) -> bool:
        """Returns True if there is any command under `setup` or `run`."""
        return bool(self.setup or self.run)

    def secret_values(self) -> dict[str, bytes]:
        """Reads each build secret, by its name. Raises InputError if one is missing."""
        return {secret.name: secret.value for secret in self.secrets}
