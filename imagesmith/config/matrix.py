"""What a matrix may hold, and its JSON Schema. Every scalar arrives as the text that was typed."""

import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    PrivateAttr,
    WithJsonSchema,
    computed_field,
    field_validator,
    model_validator,
)

from imagesmith.compat.gpu_names import parse_arch
from imagesmith.config import build_inputs, values
from imagesmith.config.healthcheck import HealthcheckEntry, healthcheck_entry
from imagesmith.config.tag_templates import tag_template
from imagesmith.config.yaml_file import Null, is_written_null
from imagesmith.frameworks.registry import aliases, recipes
from imagesmith.model.fleet import (
    FleetGpu,
    archs_of,
    data_centre_archs,
    drivers_by_arch,
    with_driver,
)
from imagesmith.model.platform import Platform, parse_platform
from imagesmith.model.versions import AUTO, LATEST

T = TypeVar("T")

CONTENT_KEYS = ("frameworks", "project", "dockerfile", "requirements", "pip")  # one is needed
_SCALAR = WithJsonSchema({"type": ["string", "number"]})
_TEXT = WithJsonSchema({"type": ["string", "number", "boolean"]})
_STRING = WithJsonSchema({"type": "string"})
_RUN = WithJsonSchema({"type": ["string", "array"]})


def _read(parse: Callable[[str], object], as_typed: bool = False) -> BeforeValidator:
    """Returns a validator that applies `parse` to a single value.

    `null` is refused, unless `as_typed` makes it a word like any other.
    """

    def read(value: object) -> object:
        """Parses one value, and refuses a list or a mapping."""
        if isinstance(value, dict) and list(value.values()) == [""]:  # such as {version}
            raise ValueError("expected a single value; put one with a {placeholder} in quotes")
        if not isinstance(value, str):
            raise ValueError("expected a single value")
        if is_written_null(value) and not as_typed:
            raise ValueError(f"`{value}` stands for no value; give one, or put it in quotes")
        return parse(value)

    return BeforeValidator(read)


def _listed(value: object) -> object:
    """Returns a list as it is, and a single value as a list of one. Refuses an empty value."""
    if value in ([], ""):
        raise ValueError("it is empty; give a value, or leave the key out")
    if isinstance(value, list):
        return value
    return [value]


def _axis(value: object) -> object:
    """Returns the values of an axis as a list. As in a flag, `80, 90` is a list too."""
    if isinstance(value, str) and "," in value:
        return values.split_at_commas(value)
    return _listed(value)


def _listed_or_empty(value: object) -> object:
    """Returns a list as it is, a single value as a list of one, and nothing as an empty list."""
    if value in ([], ""):
        return []
    return _listed(value)


def _framework_map(value: object) -> object:
    """Returns the versions by framework, from a mapping or a list such as `[torch==2.9.1, cupy]`.

    A framework with no version gets the latest.
    """
    pairs = _framework_pairs(value)
    distinct_names = {aliases().get(name.lower(), name.lower()) for name, _ in pairs}
    if len(distinct_names) < len(pairs):
        raise ValueError("a framework is named twice; list its versions, as 'torch: [2.9, 2.11]'")
    if not pairs:
        raise ValueError("it is empty; name one, such as 'torch: latest'")
    versions_by_name = {}
    for name, versions in pairs:
        is_missing = versions == "" or isinstance(versions, Null)
        versions_by_name[name] = LATEST if is_missing else versions
    return versions_by_name


def _framework_pairs(value: object) -> list[tuple[str, object]]:
    """Returns each framework under `frameworks` with its versions, both as they were typed."""
    if not value:
        return []
    pairs: list[tuple[str, object]] = []
    for item in cast(list[object], _axis(value)):
        if isinstance(item, dict):
            pairs += item.items()
        elif isinstance(item, str):
            name, _, version = item.partition("=")
            pairs.append((name.strip(), version.lstrip("=")))
        else:
            raise ValueError("expected lines such as 'torch: latest'")
    return pairs


Axis = Annotated[tuple[T, ...], BeforeValidator(_axis)]
Items = Annotated[tuple[T, ...], BeforeValidator(_listed_or_empty)]
Arch = Annotated[int, _read(parse_arch), _SCALAR]
Gpu = Annotated[FleetGpu, _read(values.gpu), _SCALAR]
Cuda = Annotated[str, _read(values.cuda), _SCALAR]
Cudnn = Annotated[str, _read(values.cudnn), _SCALAR]
Python = Annotated[str, _read(values.python), _SCALAR]
Release = Annotated[str, _read(values.release), _SCALAR]
Framework = Annotated[str, _read(values.framework)]


Requirement = Annotated[str, _read(values.requirement)]
File = Annotated[str, _read(values.path)]
Variables = dict[
    Annotated[str, _read(values.variable_name)],
    Annotated[str, _read(values.variable_value, as_typed=True), _TEXT],
]
Text = Annotated[str, _read(str)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Entry(_Strict):
    """A part of a YAML file in which a key with `null` counts as left out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, entry: object) -> object:
        """Drops the keys whose value was typed as `null`."""
        if not isinstance(entry, dict):
            return entry
        return {key: value for key, value in entry.items() if not is_written_null(value)}


class Exclusion(Entry):
    """Leaves out the images that match every key given."""

    arch: Axis[Arch] = ()
    cuda: Axis[Cuda] = ()
    cudnn: Axis[Cudnn] = ()
    python: Axis[Python] = ()
    framework: Axis[Framework] = ()
    framework_version: Axis[Release] = ()


class ExtensionEntry(Entry):
    """A package to compile from source, for exactly the image's archs."""

    source: File
    """A folder, or a requirement whose source is on the index."""
    name: str | None = None
    """The package's name, if its folder does not state it."""
    framework: Axis[Framework] = ()
    """The frameworks whose images get the extension. The default is all."""
    build_requires: Items[Requirement] = ()
    """Packages that its build needs, beyond setuptools, ninja and those in its pyproject.toml."""
    env: Variables = Field(default_factory=dict)
    """Variables that only the extension's build gets."""


def _extension_entry(value: object) -> object:
    """Expands an extension that is given as one string to {source: STRING}."""
    if isinstance(value, str):
        return {"source": value}
    return value


class ProjectEntry(Entry):
    """A project's folder, and what to install of its optional parts."""

    path: File = "."
    """The project's folder, with a file such as pyproject.toml or environment.yml."""
    extras: Axis[Text] = ()
    """The project's extras to install, or the name of a pixi environment."""
    groups: Axis[Text] = ()
    """The project's dependency groups to install."""


def project_entry(value: object) -> object:
    """Expands a project that is given as one string. As in pip, `.[gpu]` names an extra."""
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(.+)\[([\w.,\s-]+)\]", value):
        return {"path": match[1], "extras": match[2]}
    return {"path": value}


class ModelEntry(Entry):
    """A model's files, which get a layer of their own below the code."""

    source: File = Field(alias="from")
    """hf://OWNER/NAME, hf://OWNER/NAME@REVISION, or a folder."""
    files: Items[File] = ()
    """Globs for all the files to take. The default leaves out a repository's other formats."""


def _model_entry(value: object) -> object:
    """Expands a model that is given as one string to {from: STRING}."""
    if isinstance(value, str):
        return {"from": value}
    return value


def _command(value: object) -> object:
    """Splits a command that is given as one line into words, as a shell would. No shell runs it."""
    if isinstance(value, str):
        return shlex.split(value)
    return value


Command = Annotated[tuple[Annotated[str, _SCALAR], ...], BeforeValidator(_command)]


def _variable_lines(value: object) -> object:
    """Returns a workload's variables as NAME=VALUE lines, from a list or a mapping.

    A name with no value stays alone, and takes the host's value.
    """
    if not isinstance(value, dict):
        return _listed_or_empty(value)
    lines = []
    for name, text in value.items():
        if isinstance(text, list | dict):
            raise ValueError("a variable has a single value")
        lines.append(name if isinstance(text, Null) else f"{name}={text}")
    return lines


def _mount_lines(value: object) -> object:
    """Returns a workload's mounts as PATH:PLACE lines, from a list or a mapping."""
    if isinstance(value, dict):
        return [f"{path}:{place}" for path, place in value.items()]
    return _listed_or_empty(value)


def _workload_words(value: object) -> object:
    """Splits a workload that is given as one line into words. Refuses shell operators."""
    if isinstance(value, str):
        return values.command_line(value)
    return value


def _no_zero_byte(words: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the words of a command, unless one holds a zero byte."""
    if any("\0" in word for word in words):
        raise ValueError("a command cannot hold a zero byte")
    return words


_LINES = WithJsonSchema({"type": ["string", "array", "object"]})
_Words = Annotated[
    tuple[str, ...], BeforeValidator(_workload_words), AfterValidator(_no_zero_byte), _RUN
]


class WorkloadEntry(Entry):
    """A command that must run natively in the image."""

    command: Annotated[_Words, Field(min_length=1)]
    """A program and its arguments, or arguments for the entrypoint."""
    name: Annotated[str | None, _read(values.name)] = None
    """The workload's name. The default is the name of its script or program."""
    exercise: _Words = ()
    """If the command is a server: a second command that must pass against that server."""
    env: Annotated[tuple[str, ...], BeforeValidator(_variable_lines), _LINES] = ()
    """Variables, as NAME=VALUE, or as NAME for the host's value. The image keeps only the names."""
    mounts: Annotated[tuple[str, ...], BeforeValidator(_mount_lines), _LINES] = ()
    """Files or folders that the workload may read, as PATH:PLACE."""
    timeout: Annotated[int | None, Field(ge=1, le=86400), _SCALAR] = None
    """The time limit in seconds, in place of --timeout."""


def _workload_entry(value: object) -> object:
    """Expands a workload that is given as a line or a list to {command: VALUE}."""
    if isinstance(value, dict):
        return value
    return {"command": value}


def _run_step(value: object) -> object:
    """Returns an entry under `setup` or `run`: a line for the shell, or a tuple of words."""
    if isinstance(value, str) and value.strip() and not is_written_null(value):
        return value
    if value and isinstance(value, list) and all(isinstance(word, str) for word in value):
        return tuple(value)
    raise ValueError("expected a command, or a list of its words; quote one that holds ': '")


class Matrix(_Strict):
    """An imagesmith matrix. Each combination of its GPUs and versions becomes an image."""

    format_version: Annotated[Literal["1"], WithJsonSchema({"enum": [1, "1"]})] = Field(
        "1", alias="schema"
    )
    """The version of this format."""
    name: Annotated[str, _read(values.name, as_typed=True)] = "images"
    """The name in every tag. Default: the file's name, or the folder's for imagesmith.yaml."""
    tags: Axis[Annotated[str, _read(tag_template), _SCALAR]] = ()
    """Your own tags, with {version}, {git_sha} and the placeholders of `args` filled in."""
    gpus: Axis[Gpu] = Field((), alias="arch", exclude=True)
    """GPUs, as 80, 8.0, sm_80 or A100, or with a driver as A100@535. The default is the host's."""
    python: Axis[Python] = (AUTO,)
    """Python versions. auto is the base's Python, or else the version nearest to 3.12."""
    cuda: Axis[Annotated[str, _read(values.cuda_release), _SCALAR]] = (AUTO,)
    """CUDA versions. auto follows the framework's build, the arch and the driver."""
    cudnn: Axis[Cudnn] = (AUTO,)
    """cuDNN versions. auto is the cuDNN that the framework's build brings."""
    driver: Annotated[str | None, _read(values.driver), _SCALAR] = None
    """The oldest driver that must run the images. It applies to each GPU that names no driver."""
    frameworks: Annotated[dict[Framework, Axis[Release]], BeforeValidator(_framework_map)] = Field(
        default_factory=dict
    )
    """Each framework with its versions, or latest. The default is what your packages need."""
    project: Annotated[ProjectEntry | None, BeforeValidator(project_entry)] = None
    """A project to install with its dependencies. Its files go to /app."""
    dockerfile: File | None = None
    """A Dockerfile of your own to build, in place of imagesmith's."""
    args: dict[
        Annotated[str, _read(values.variable_name)], Annotated[str, _read(values.template), _TEXT]
    ] = Field(default_factory=dict)
    """The Dockerfile's build arguments. {cuda}, {cudnn}, {python} and {arch} are filled in."""
    target: Annotated[str | None, _read(build_inputs.stage_name)] = None
    """The stage of the Dockerfile to build. The default is the last."""
    contexts: dict[
        Annotated[str, _read(values.image)], Annotated[str, _read(build_inputs.context_source)]
    ] = Field(default_factory=dict)
    """The Dockerfile's named contexts. Each is a folder, docker-image://IMAGE or a URL."""
    ssh: Items[Annotated[build_inputs.SshAgent, _read(build_inputs.ssh_agent), _STRING]] = ()
    """SSH agents or keys for the Dockerfile, as default or NAME=PATH."""
    secrets: Items[Annotated[build_inputs.Secret, _read(build_inputs.secret_name), _STRING]] = ()
    """The names of the build's secrets. --secret gives the source of each secret."""
    exclude: Items[Exclusion] = ()
    """Combinations to leave out."""
    combine: Items[Annotated[str, _read(values.combined)]] = ()
    """frameworks or arch puts all of them in one image. fewest makes as few images as possible."""
    platform: Annotated[Platform | None, _read(parse_platform), _STRING] = None
    """linux/amd64 or linux/arm64. The default is the host's. A Jetson is always arm64."""
    jetpack: Axis[Annotated[str, _read(values.jetpack), _SCALAR]] = (AUTO,)
    """For Jetson archs: JetPack versions. auto is the host's, or else the newest that fits."""
    wheel: Items[File] = ()
    """For Jetson archs: wheels of the framework, built for the JetPack."""
    from_source: Annotated[bool, _read(values.yes_or_no)] = False
    """For Jetson archs: build torch from source where no wheel is given."""
    base: Annotated[str | None, _read(values.base)] = None
    """The image to build on, in place of Debian's slim one. It takes placeholders, as `args` do."""
    pip: Items[Annotated[str, _read(values.pip_line)]] = ()
    """More Python packages, by name, URL or path."""
    requirements: Items[File] = ()
    """Files that list more packages: requirements, pyproject.toml, a lock or environment.yml."""
    extensions: Items[Annotated[ExtensionEntry, BeforeValidator(_extension_entry)]] = ()
    """CUDA extensions to compile from source."""
    checks: Items[File] = ()
    """Python files with checks of your own, which every certification of the image runs."""
    workloads: Items[Annotated[WorkloadEntry, BeforeValidator(_workload_entry)]] = ()
    """Commands that must run natively, which every certification of the image runs."""
    waive: Items[Annotated[str, _read(values.waiver)]] = ()
    """Faults to accept: a known bug's id, package:NAME, jit:NAME, file:PATH or start."""
    apt: Items[Annotated[str, _read(values.apt_package)]] = ()
    """More system packages."""
    env: Variables = Field(default_factory=dict)
    """Variables to set in the image, exactly as typed."""
    models: dict[
        Annotated[str, _read(values.image_path)],
        Annotated[ModelEntry, BeforeValidator(_model_entry)],
    ] = Field(default_factory=dict)
    """Model weights: each path in the image, with its Hugging Face repository or local folder."""
    copied: dict[File, Annotated[str, _read(values.image_path)]] = Field(
        default_factory=dict, alias="copy"
    )
    """Files, folders or globs to copy, each with its path in the image."""
    setup: Items[Annotated[str | tuple[str, ...], PlainValidator(_run_step), _RUN]] = ()
    """Commands to run as root, before your code is copied. A code change does not repeat them."""
    run: Items[Annotated[str | tuple[str, ...], PlainValidator(_run_step), _RUN]] = ()
    """Commands to run as root, after your code is copied."""
    workdir: Annotated[str | None, _read(values.image_path)] = None
    """The working folder. With a project, the default is /app."""
    user: Annotated[str | None, _read(values.user), _SCALAR] = None
    """The user who runs the image, as USER or USER:GROUP. The build adds that user if needed."""
    entrypoint: Command | None = None
    """The program that the image starts."""
    cmd: Command | None = None
    """The entrypoint's default arguments, or the image's default command."""
    labels: dict[
        Annotated[str, _read(values.label_name)],
        Annotated[str, _read(values.variable_value, as_typed=True), _TEXT],
    ] = Field(default_factory=dict)
    """More labels for the image."""
    expose: Axis[Annotated[str, _read(values.port), _SCALAR]] = ()
    """The ports that the image's server listens on."""
    healthcheck: Annotated[HealthcheckEntry | None, BeforeValidator(healthcheck_entry)] = None
    """A command that passes while the image's server is ready. It also exercises a workload."""
    warm: Annotated[bool, _read(values.yes_or_no)] = False
    """If true, the build runs the workloads once on the GPU, and keeps what they compile."""

    _lines: dict[tuple[str | int, ...], str] = PrivateAttr(default_factory=dict)
    _flag_args: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def flag_args(self) -> dict[str, str]:
        """Returns the values of --build-arg. They win over `args`, and have no placeholders."""
        return self._flag_args

    def with_flag_args(self, arguments: dict[str, str]) -> "Matrix":
        """Returns a copy with these values of --build-arg."""
        copy = self.model_copy()
        copy._flag_args = arguments
        return copy

    @computed_field  # type: ignore[prop-decorator]
    @property
    def arch(self) -> tuple[int, ...]:
        """Returns the distinct archs of the matrix's GPUs."""
        return archs_of(self.gpus)

    @property
    def drivers(self) -> dict[int, str]:
        """Returns the oldest driver that must run the images, for each arch that has one."""
        return drivers_by_arch(self.gpus_with_drivers)

    @property
    def data_centre(self) -> tuple[int, ...]:
        """Returns the archs whose GPUs are all named as data-centre models, such as T4."""
        return data_centre_archs(self.gpus)

    @property
    def gpus_with_drivers(self) -> tuple[FleetGpu, ...]:
        """Returns the matrix's GPUs, with the matrix's `driver` for each that names none."""
        return with_driver(self.gpus, self.driver)

    def place_of(self, *keys: str | int) -> str:
        """Returns FILE:LINE of the value under the nested `keys`, for an error message."""
        return self._lines.get(keys) or self._lines.get(keys[:1]) or "".join(map(str, keys[:1]))

    def __eq__(self, other: object) -> bool:
        """Compares the values of two matrices, and ignores where they were read from."""
        return isinstance(other, Matrix) and vars(self) == vars(other)

    @field_validator("frameworks")
    @classmethod
    def _names_real_releases(
        cls, frameworks: dict[str, tuple[str, ...]]
    ) -> dict[str, tuple[str, ...]]:
        """Refuses a version that is far beyond its framework's releases."""
        for name, versions in frameworks.items():
            for version in versions:
                values.release_of(name, version)
        return frameworks

    @field_validator("env")
    @classmethod
    def _keeps_python_on_the_path(cls, env: dict[str, str]) -> dict[str, str]:
        """Refuses a PATH under `env` that lacks /opt/venv/bin, or that expects $ to be expanded."""
        if "PATH" in env and ("$" in env["PATH"] or "/opt/venv/bin" not in env["PATH"].split(":")):
            raise ValueError("PATH is not expanded; write it out, with /opt/venv/bin in it")
        return env


def json_schema() -> dict[str, Any]:
    """Returns the JSON Schema of a matrix file, with all the short forms that are accepted."""
    schema: dict[str, Any] = _allow_single_values(Matrix.model_json_schema())
    frameworks = schema["properties"]["frameworks"]
    names = frameworks["propertyNames"] = {"enum": [*recipes(), *aliases()]}
    releases = frameworks["additionalProperties"]
    releases["anyOf"].append({"type": "null"})
    schema["properties"]["frameworks"] = {
        "description": frameworks.pop("description"),
        "anyOf": [{**frameworks, "minProperties": 1}, names, {"type": "array", "items": names}],
    }
    for name in ("ExtensionEntry", "ModelEntry", "ProjectEntry"):
        schema["$defs"][name] = {"anyOf": [{"type": "string"}, schema["$defs"][name]]}
    for name in ("WorkloadEntry", "HealthcheckEntry"):
        schema["$defs"][name] = {"anyOf": [{"type": ["string", "array"]}, schema["$defs"][name]]}
    for key in ("entrypoint", "cmd"):
        schema["properties"][key]["anyOf"].append({"type": "string"})
    schema["anyOf"] = [{"required": [key]} for key in CONTENT_KEYS]
    schema["patternProperties"] = {"^x-": {"description": "Ignored; a place for YAML anchors."}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _allow_single_values(node: Any) -> Any:
    """Returns a schema in which a single item is valid wherever a list is.

    Titles and defaults are removed.
    """
    if not isinstance(node, dict):
        return node
    schema = {}
    for key, value in node.items():
        if key not in ("title", "default"):
            schema[key] = _allow_single_values(value)
    if schema.get("type") == "array":
        items = schema.pop("items")
        schema["anyOf"] = [{"type": schema.pop("type"), "items": items}, items]
    return schema
