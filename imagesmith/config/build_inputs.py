"""Parses what a build is given from outside, as `docker buildx build` spells it.

That is secrets, SSH agents, build arguments and named contexts. Bad text raises ValueError.
"""

import csv
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from imagesmith._util import paths
from imagesmith.config import values
from imagesmith.model.errors import InputError

IMAGE_SCHEME = "docker-image://"
SECRETS_FOLDER = "/run/secrets"
_LARGEST_SECRET = 500 * 1024  # BuildKit's limit, in bytes
_SECRET_EXAMPLE = "write it as id=hf_token,env=HF_TOKEN or id=hf_token,src=FILE"
_REMOTE_CONTEXT = re.compile(r"[a-z][a-z-]*://|[\w.-]+@[\w.-]+:")


@dataclass(frozen=True)
class Secret:
    """A build secret, with the variable or the file that holds it. A matrix gives only its name."""

    name: str
    variable: str | None = None
    path: Path | None = None

    def __str__(self) -> str:
        """Returns the value of --secret that gives this secret."""
        if self.variable:
            return f"id={self.name},env={self.variable}"
        if not self.path:
            return f"id={self.name}"
        source = f"src={self.path}"
        if re.search('[,"]', source):
            source = '"' + source.replace('"', '""') + '"'
        return f"id={self.name},{source}"

    @property
    def mount_path(self) -> str:
        """Returns the file in which a build step finds the secret by default."""
        return f"{SECRETS_FOLDER}/{self.name}"

    @cached_property
    def value(self) -> bytes:
        """Reads the secret. It is read only once, since its file may be a pipe."""
        remedy = f"Pass --secret id={self.name},env=VARIABLE or --secret id={self.name},src=FILE."
        # Neither source is quoted, since users mistake `env=` and `src=` for the value's place.
        if self.variable:
            if self.variable not in os.environ:
                raise InputError(f"The variable of the secret {self.name} is not set.", remedy)
            return os.fsencode(os.environ[self.variable])
        if not self.path:
            raise InputError(f"The secret {self.name} has no source.", remedy)
        try:
            with self.path.open("rb") as file:
                content = file.read(_LARGEST_SECRET + 1)
        except OSError as error:
            message = f"The file of the secret {self.name} cannot be read: {error.strerror}."
            raise InputError(message, remedy) from None
        if len(content) > _LARGEST_SECRET:
            raise InputError(f"The secret {self.name} is larger than 500 KiB.", remedy)
        return content


def secret_name(text: str) -> Secret:
    """Parses an entry under `secrets`. The error does not quote it, as it may be a value."""
    from imagesmith.config.secret_text import has_secret  # slow to import

    if not re.fullmatch(r"[\w.@+-]{1,100}", text, re.ASCII) or has_secret([text]):
        raise ValueError("expected only a name, such as hf_token; --secret gives its source")
    return Secret(text)


def secret(text: str) -> Secret:
    """Parses the value of --secret. By default, the id also names the variable or the file."""
    fields = {}
    for field in next(csv.reader([values.one_line(text)])):
        key, has_value, value = field.partition("=")
        if not has_value or key.lower() not in ("id", "type", "src", "source", "env"):
            raise ValueError(f"it takes the keys id, src, env and type; {_SECRET_EXAMPLE}")
        fields[key.lower().replace("source", "src")] = value
    if not fields.get("id"):
        raise ValueError(f"it has no id; {_SECRET_EXAMPLE}")
    if fields.get("type", "file") not in ("file", "env"):
        raise ValueError("its type is neither file nor env")
    name = secret_name(fields["id"]).name
    variable, source = fields.get("env"), fields.get("src")
    if fields.get("type") == "env":
        variable = variable or source
    if not variable and not source and (name in os.environ or not Path(name).exists()):
        variable = name
    if variable:
        return Secret(name, variable=variable)
    return Secret(name, path=paths.expanded(source or name).absolute())


@dataclass(frozen=True)
class SshAgent:
    """An SSH agent's socket, or some keys, for `RUN --mount=type=ssh`."""

    name: str
    sources: tuple[Path, ...] = ()  # with none, it is the agent of SSH_AUTH_SOCK

    def below(self, folder: Path) -> "SshAgent":
        """Returns a copy whose relative paths start from `folder`."""
        return replace(self, sources=tuple((folder / path).absolute() for path in self.sources))

    def __str__(self) -> str:
        """Returns the value of --ssh."""
        if not self.sources:
            return self.name
        return f"{self.name}={','.join(map(str, self.sources))}"

    def require_sources(self) -> None:
        """Raises InputError if the agent, or one of the keys, is not there."""
        if not self.sources and not os.environ.get("SSH_AUTH_SOCK"):
            raise InputError(
                f"ssh {self.name} needs an SSH agent, and SSH_AUTH_SOCK is not set.",
                f"Start ssh-agent and add a key, or pass --ssh {self.name}=KEY_FILE.",
            )
        for path in self.sources:
            if not path.exists():
                raise InputError(f"ssh {self.name}: there is no {path}.", "Name a key or a socket.")


def ssh_agent(text: str) -> SshAgent:
    """Parses `default`, or NAME=SOCKET, or NAME=KEY,KEY."""
    name, _, sources = values.one_line(text).partition("=")
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError("write it as default, or as NAME=KEY_FILE or NAME=SOCKET")
    return SshAgent(name, tuple(paths.expanded(path) for path in sources.split(",") if path))


def build_argument(text: str) -> tuple[str, str | None]:
    """Parses NAME=VALUE. A name alone takes the variable's value, which is None if it is unset."""
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError("write it as NAME=VALUE, or as NAME for the value of that variable")
    return name, value if has_value else os.environ.get(name)


def is_builders_argument(name: str) -> bool:
    """Returns True for an argument that a builder reads itself, with no ARG in the Dockerfile."""
    is_proxy = name.lower().endswith("_proxy")
    return is_proxy or name.startswith("BUILDKIT_") or name == "SOURCE_DATE_EPOCH"


def stage_name(text: str) -> str:
    """Returns the name of a Dockerfile's stage, in lower case as builders take it."""
    if re.fullmatch(r"\w[\w.-]*", text.strip(), re.ASCII):
        return text.strip().lower()
    raise ValueError(f"{text!r} is not the name of a stage")


def context_source(text: str) -> str:
    """Returns what a named context stands for: a folder, docker-image://IMAGE or an address."""
    if text.startswith(IMAGE_SCHEME):
        values.image(text.removeprefix(IMAGE_SCHEME))
    elif text.startswith("target:"):
        raise ValueError("`target:` is for bake; build that image first, and use docker-image://")
    return values.path(text)


def is_folder_context(source: str) -> bool:
    """Returns True if a named context is a folder on this host."""
    return not _REMOTE_CONTEXT.match(source)


def context_below(folder: Path, source: str) -> str:
    """Returns a named context's source, with a relative path made to start from `folder`."""
    if is_folder_context(source):
        return str((folder / paths.expanded(source)).absolute())
    return source


def named_context(text: str) -> tuple[str, str]:
    """Parses the value of --build-context, NAME=SOURCE."""
    name, _, source = text.partition("=")
    if not name or not source:
        raise ValueError("write it as NAME=FOLDER, NAME=docker-image://IMAGE or NAME=ADDRESS")
    return values.image(name), context_source(source)
