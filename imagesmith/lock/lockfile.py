"""The lock file: names, versions and hashes, and no addresses."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from imagesmith._util import paths
from imagesmith._util.text_files import read_text
from imagesmith.model.errors import InputError

_MAX_BYTES = 200_000_000

# These reach Dockerfiles and scripts, so each is held to its form.
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+!-]*$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
# source: of a framework that has no wheel. build and extensions: for the stages that compile.
Layer = Literal["cuda", "framework", "source", "extras", "build", "extensions"]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class LockedFile(_Strict):
    name: Word
    sha256: Sha256
    size: int | None = None


class Package(_Strict):
    name: Word
    version: Word
    layer: Layer
    torch_index: Word | None = None  # the folder of PyTorch's index that has it, such as cu126
    files: list[LockedFile] = Field(min_length=1)


class Stack(_Strict):
    """The Python packages of the cells that differ only in arch."""

    requirements: list[str]
    constraints: list[str] | None = None
    platform: str
    glibc: str
    packages: list[Package]


class CondaPackage(LockedFile):
    subdir: Word


class CondaEnvironment(_Strict):
    specs: list[str]
    glibc: str
    packages: list[CondaPackage]

    def version_of(self, name: str) -> str:
        parts = (package.name.rsplit("-", 2) for package in self.packages)
        return next(part[1] for part in parts if part[0] == name)


class Lock(_Strict):
    format_version: Literal[1] = Field(default=1, alias="schema")
    stacks: dict[str, Stack] = Field(default_factory=dict)
    conda: dict[str, CondaEnvironment] = Field(default_factory=dict)
    tools: dict[str, Package] = Field(default_factory=dict)


def read_lock(path: Path) -> Lock:
    if not path.exists():
        return Lock()
    remedy = "Restore it from version control, or move it away to resolve afresh."
    try:
        return Lock.model_validate_json(read_text(path, remedy, _MAX_BYTES))
    except ValidationError as error:
        first = error.errors()[0]
    if first["loc"] == ("schema",):
        raise InputError(
            f"{path} is in lock format {first['input']}; this imagesmith reads format 1.",
            "Upgrade imagesmith.",
        )
    problem = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
    raise InputError(f"{path} is not a readable lock: {problem}.", remedy)


def write_lock(path: Path, lock: Lock) -> None:
    data = lock.model_dump(by_alias=True, exclude_none=True)
    for section in ("stacks", "conda", "tools"):
        data[section] = dict(sorted(data[section].items()))
    paths.write_atomically(path, json.dumps(data, indent=2) + "\n")
