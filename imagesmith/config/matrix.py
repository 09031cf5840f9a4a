"""The keys that a matrix may hold."""

from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    WithJsonSchema,
    computed_field,
    field_validator,
)

from imagesmith.config import build_inputs, values
from imagesmith.config.healthcheck import HealthcheckEntry, healthcheck_entry
from imagesmith.config.matrix_entries import (
    Command,
    Exclusion,
    ExtensionEntry,
    ModelEntry,
    ProjectEntry,
    WorkloadEntry,
    extension_entry,
    model_entry,
    project_entry,
    run_step,
    workload_entry,
)
from imagesmith.config.matrix_types import (
    COMMAND_SCHEMA,
    SCALAR_SCHEMA,
    STRING_SCHEMA,
    TEXT_SCHEMA,
    Axis,
    Cudnn,
    File,
    Framework,
    Gpu,
    Items,
    Python,
    Release,
    Strict,
    Variables,
    framework_map,
    read_with,
)
from imagesmith.config.tag_templates import tag_template
from imagesmith.model.fleet import (
    FleetGpu,
    archs_of,
    data_centre_archs,
    drivers_by_arch,
    with_driver,
)
from imagesmith.model.platform import Platform, parse_platform
from imagesmith.model.versions import AUTO

CONTENT_KEYS = ("frameworks", "project", "dockerfile", "requirements", "pip")  # one is needed


class Matrix(Strict):
    """An imagesmith matrix. Each combination of its GPUs and versions becomes an image."""

    format_version: Annotated[Literal["1"], WithJsonSchema({"enum": [1, "1"]})] = Field(
        "1", alias="schema"
    )
    """The version of this format."""
    name: Annotated[str, read_with(values.name, as_typed=True)] = "images"
    """The name in every tag. Default: the file's name, or the folder's for imagesmith.yaml."""
    tags: Axis[Annotated[str, read_with(tag_template), SCALAR_SCHEMA]] = ()
    """Your own tags, with {version}, {git_sha} and the placeholders of `args` filled in."""
    gpus: Axis[Gpu] = Field((), alias="arch", exclude=True)
    """GPUs, as 80, 8.0, sm_80 or A100, or with a driver as A100@535. The default is the host's."""
    python: Axis[Python] = (AUTO,)
    """Python versions. auto is the base's Python, or else the version nearest to 3.12."""
    cuda: Axis[Annotated[str, read_with(values.cuda_release), SCALAR_SCHEMA]] = (AUTO,)
    """CUDA versions. auto follows the framework's build, the arch and the driver."""
    cudnn: Axis[Cudnn] = (AUTO,)
    """cuDNN versions. auto is the cuDNN that the framework's build brings."""
    driver: Annotated[str | None, read_with(values.driver), SCALAR_SCHEMA] = None
    """The oldest driver that must run the images. It applies to each GPU that names no driver."""
    frameworks: Annotated[dict[Framework, Axis[Release]], BeforeValidator(framework_map)] = Field(
        default_factory=dict
    )
    """Each framework with its versions, or latest. The default is what your packages need."""
    project: Annotated[ProjectEntry | None, BeforeValidator(project_entry)] = None
    """A project to install with its dependencies. Its files go to /app."""
    dockerfile: File | None = None
    """A Dockerfile of your own to build, in place of imagesmith's."""
    args: dict[
        Annotated[str, read_with(values.variable_name)],
        Annotated[str, read_with(values.template), TEXT_SCHEMA],
    ] = Field(default_factory=dict)
    """The Dockerfile's build arguments. {cuda}, {cudnn}, {python} and {arch} are filled in."""
    target: Annotated[str | None, read_with(build_inputs.stage_name)] = None
    """The stage of the Dockerfile to build. The default is the last."""
    contexts: dict[
        Annotated[str, read_with(values.image)],
        Annotated[str, read_with(build_inputs.context_source)],
    ] = Field(default_factory=dict)
    """The Dockerfile's named contexts. Each is a folder, docker-image://IMAGE or a URL."""
    ssh: Items[
        Annotated[build_inputs.SshAgent, read_with(build_inputs.ssh_agent), STRING_SCHEMA]
    ] = ()
    """SSH agents or keys for the Dockerfile, as default or NAME=PATH."""
    secrets: Items[
        Annotated[build_inputs.Secret, read_with(build_inputs.secret_name), STRING_SCHEMA]
    ] = ()
    """The names of the build's secrets. --secret gives the source of each secret."""
    exclude: Items[Exclusion] = ()
    """Combinations to leave out."""
    combine: Items[Annotated[str, read_with(values.combined)]] = ()
    """frameworks or arch puts all of them in one image. fewest makes as few images as possible."""
    platform: Annotated[Platform | None, read_with(parse_platform), STRING_SCHEMA] = None
    """linux/amd64 or linux/arm64. The default is the host's. A Jetson is always arm64."""
    jetpack: Axis[Annotated[str, read_with(values.jetpack), SCALAR_SCHEMA]] = (AUTO,)
    """For Jetson archs: JetPack versions. auto is the host's, or else the newest that fits."""
    wheel: Items[File] = ()
    """For Jetson archs: wheels of the framework, built for the JetPack."""
    from_source: Annotated[bool, read_with(values.yes_or_no)] = False
    """For Jetson archs: build torch from source where no wheel is given."""
    base: Annotated[str | None, read_with(values.base)] = None
    """The image to build on, in place of Debian's slim one. It takes placeholders, as `args` do."""
    pip: Items[Annotated[str, read_with(values.pip_line)]] = ()
    """More Python packages, by name, URL or path."""
    requirements: Items[File] = ()
    """Files that list more packages: requirements, pyproject.toml, a lock or environment.yml."""
    extensions: Items[Annotated[ExtensionEntry, BeforeValidator(extension_entry)]] = ()
    """CUDA extensions to compile from source."""
    checks: Items[File] = ()
    """Python files with checks of your own, which every certification of the image runs."""
    workloads: Items[Annotated[WorkloadEntry, BeforeValidator(workload_entry)]] = ()
    """Commands that must run natively, which every certification of the image runs."""
    waive: Items[Annotated[str, read_with(values.waiver)]] = ()
    """Faults to accept: a known bug's id, package:NAME, jit:NAME, file:PATH or start."""
    apt: Items[Annotated[str, read_with(values.apt_package)]] = ()
    """More system packages."""
    env: Variables = Field(default_factory=dict)
    """Variables to set in the image, exactly as typed."""
    models: dict[
        Annotated[str, read_with(values.image_path)],
        Annotated[ModelEntry, BeforeValidator(model_entry)],
    ] = Field(default_factory=dict)
    """Model weights: each path in the image, with its Hugging Face repository or local folder."""
    copied: dict[File, Annotated[str, read_with(values.image_path)]] = Field(
        default_factory=dict, alias="copy"
    )
    """Files, folders or globs to copy, each with its path in the image."""
    setup: Items[Annotated[str | tuple[str, ...], PlainValidator(run_step), COMMAND_SCHEMA]] = ()
    """Commands to run as root, before your code is copied. A code change does not repeat them."""
    run: Items[Annotated[str | tuple[str, ...], PlainValidator(run_step), COMMAND_SCHEMA]] = ()
    """Commands to run as root, after your code is copied."""
    workdir: Annotated[str | None, read_with(values.image_path)] = None
    """The working folder. With a project, the default is /app."""
    user: Annotated[str | None, read_with(values.user), SCALAR_SCHEMA] = None
    """The user who runs the image, as USER or USER:GROUP. The build adds that user if needed."""
    entrypoint: Command | None = None
    """The program that the image starts."""
    cmd: Command | None = None
    """The entrypoint's default arguments, or the image's default command."""
    labels: dict[
        Annotated[str, read_with(values.label_name)],
        Annotated[str, read_with(values.variable_value, as_typed=True), TEXT_SCHEMA],
    ] = Field(default_factory=dict)
    """More labels for the image."""
    expose: Axis[Annotated[str, read_with(values.port), SCALAR_SCHEMA]] = ()
    """The ports that the image's server listens on."""
    healthcheck: Annotated[HealthcheckEntry | None, BeforeValidator(healthcheck_entry)] = None
    """A command that passes while the image's server is ready. It also exercises a workload."""
    warm: Annotated[bool, read_with(values.yes_or_no)] = False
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
