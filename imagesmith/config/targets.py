"""The file of targets: which scheduler or hosts have each arch."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from imagesmith._util.text import suggest
from imagesmith.compat.gpu_names import parse_arch
from imagesmith.config.matrix_types import Arch, Axis, Entry, Items, Text
from imagesmith.config.messages import problems
from imagesmith.config.yaml_file import Document, Place, read_document
from imagesmith.model.errors import InputError
from imagesmith.oci.reference import Reference

DEFAULT_FILE = "imagesmith-targets.yaml"
_REMEDY = "Correct it; see 'Test on a cluster' in the manual."
_HOST = r"^((ssh|tcp|unix)://[^\s-][^\s]*|\w[\w.+-]*)$"


def _parse_seconds(text: object) -> int:
    """Returns the seconds in a time such as 90s, 30m or 2h."""
    match = re.fullmatch(r"([1-9]\d{0,5}) ?(s|m|min|h)", str(text).strip())
    if not match:
        raise ValueError(f"'{text}' is not a time such as 90s, 30m or 2h")
    return int(match[1]) * {"s": 1, "m": 60, "min": 60, "h": 3600}[match[2]]


def _refuse_cluster_option(option: str) -> str:
    """Returns an option of sbatch, unless it sends the job to another cluster."""
    if option.startswith(("-M", "--cluster")):
        raise ValueError("set SLURM_CLUSTERS instead, so that the jobs are found again")
    return option


def _refuse_backslash(folder: str) -> str:
    """Returns a folder's path, unless it has a backslash, which Slurm cannot write to."""
    if "\\" in folder:
        raise ValueError("Slurm cannot write to a path that has a backslash")
    return folder


def _parse_repository(text: object) -> str:
    """Returns the full name of a repository in a registry."""
    try:
        return Reference.of_repository("", str(text)).name
    except InputError:
        raise ValueError("give a host and a path, such as registry.example.com/staging") from None


def _require_one_value_per_arch(by_gpu_name: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Returns the values by arch. Two names of one arch, such as RTX 3090 and A40, must agree."""
    by_arch = validate(by_gpu_name)
    for name, raw_value in by_gpu_name.items():
        ((arch, value),) = validate({name: raw_value}).items()
        if value != by_arch[arch]:
            names = " and ".join(other for other in by_gpu_name if parse_arch(other) == arch)
            raise ValueError(f"{names} have one arch, sm_{arch}; keep one, or give each a target")
    return by_arch


def _join_hosts_per_arch(by_gpu_name: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Returns the hosts by arch. The hosts under two names of one arch are joined."""
    by_arch: dict[int, tuple[str, ...]] = dict.fromkeys(validate(by_gpu_name), ())
    for name, raw_hosts in by_gpu_name.items():
        ((arch, hosts),) = validate({name: raw_hosts}).items()
        by_arch[arch] = tuple(dict.fromkeys([*by_arch[arch], *hosts]))
    return by_arch


T = TypeVar("T")
ByArch = Annotated[dict[Arch, T], WrapValidator(_require_one_value_per_arch)]
Hosts = Axis[Annotated[Text, Field(pattern=_HOST)]]
Seconds = Annotated[int, BeforeValidator(_parse_seconds)]
Repository = Annotated[str, BeforeValidator(_parse_repository)]
Line = Annotated[Text, Field(pattern=r"^[^\x00-\x1f]+$")]
Option = Annotated[Line, AfterValidator(_refuse_cluster_option)]
Runtime = Literal["apptainer", "pyxis", "podman", "docker"]


class _Target(Entry):
    """The settings that every kind of target has."""

    deadline: Seconds = 3600  # for a job to start
    time_limit: Seconds = 3600  # for a job to run, with the pull of its image
    max_jobs: int = Field(16, ge=1, le=500)
    poll: Seconds = 10


class Partition(Entry):
    """How to ask Slurm for a GPU of one arch."""

    partition: Line | None = None
    constraint: Line | None = None
    gres: Line = "gpu:1"
    options: Items[Option] = ()


class Slurm(_Target):
    """A Slurm cluster."""

    kind: Literal["slurm"]
    registry: Repository | None = None  # these two are for images; an environment needs neither
    runtime: Runtime | None = None
    folder: Annotated[Line, AfterValidator(_refuse_backslash)]  # shared by this host and the nodes
    archs: ByArch[Partition]
    options: Items[Option] = ()
    setup: str = ""  # shell lines, such as `module load apptainer`


class Toleration(Entry):
    """A taint of Kubernetes nodes that the test pods tolerate."""

    key: str | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Kubernetes(_Target):
    """A Kubernetes cluster."""

    kind: Literal["kubernetes"]
    registry: Repository
    context: str | None = None
    namespace: str | None = None
    archs: ByArch[dict[str, Text]] = Field(default_factory=dict)  # the labels of its nodes
    tolerations: Items[Toleration] = (Toleration(key="nvidia.com/gpu", operator="Exists"),)
    pull_secrets: Items[Text] = ()
    runtime_class: str | None = None
    resources: dict[str, Text] = Field(default_factory=dict)
    gpu_resources: ByArch[Line] = Field(default_factory=dict)  # in place of nvidia.com/gpu
    run_as_user: int | None = Field(None, ge=1, lt=1 << 31)  # in place of the image's
    autoscaled: bool = False  # wait for a node of a kind that the cluster has none of yet


class Engines(_Target):
    """Hosts that run Docker or Podman, listed by arch."""

    kind: Literal["engines"]
    archs: Annotated[dict[Arch, Hosts], WrapValidator(_join_hosts_per_arch)]
    registry: Repository | None = None  # without one, images go over the connection
    gpu_flags: Items[Line] | None = None  # for `docker create`, in place of the toolkit's
    poll: Seconds = 3


Target = Slurm | Kubernetes | Engines
_KINDS: dict[str, type[Target]] = {"slurm": Slurm, "kubernetes": Kubernetes, "engines": Engines}


def find_target(name: str, file: Path | None, archs: list[int], for_images: bool = True) -> Target:
    """Returns the target that --on names, from the targets file.

    An ssh:// address needs no file: it stands for a host that has all of `archs`. With
    `for_images`, a Slurm target must name a registry and a runtime.
    """
    if name.startswith("ssh://") and re.fullmatch(_HOST, name):
        hosts = {str(arch): name for arch in archs}
        return Engines.model_validate({"kind": "engines", "archs": hosts})
    path = file or Path(os.environ.get("IMAGESMITH_TARGETS") or DEFAULT_FILE)
    if not path.exists():
        raise InputError(f"--on: there is no targets file {path}.", "Name one with --targets.")
    document = read_document(path, _REMEDY, free_text="setup")
    targets = _raw_targets(path, document)
    if name not in targets:
        raise InputError(f"--on: {path} has no target '{name}'.", suggest(name, targets))
    kind = str(targets[name].get("kind")) if isinstance(targets[name], dict) else ""
    if kind not in _KINDS:
        line = document.line_of(("targets", name, "kind"))
        raise InputError(f"{path}:{line}: {name} needs a `kind`.", suggest(kind, _KINDS))
    try:
        target = _KINDS[kind].model_validate(targets[name])
    except ValidationError as error:
        text = problems(path, document, error, partial(_model_at, kind), ("targets", name))
        raise InputError(text, _REMEDY) from None
    if kind == "slurm" and for_images:
        for key in ("registry", "runtime"):
            if getattr(target, key) is None:
                line = document.line_of(("targets", name))
                raise InputError(f"{path}:{line}: the key '{key}' is missing.", _REMEDY)
    return target


def _raw_targets(path: Path, document: Document) -> dict[str, Any]:
    """Checks the top level of a targets file, and returns its targets, not yet validated."""
    top = document.value if isinstance(document.value, dict) else {}
    if top.get("schema", "1") != "1":
        message = f"{path} is in format {top['schema']}; this imagesmith reads format 1."
        raise InputError(message, "Upgrade imagesmith.")
    targets = top.get("targets")
    if targets and isinstance(targets, dict):
        return targets
    for key in top:
        if not (targets or key in ("schema", "targets") or key.startswith("x-")):
            message = f"{path}:{document.line_of((key,))}: unknown key '{key}'."
            raise InputError(message, suggest(key, ["targets"]))
    raise InputError(f"{path}:1: it has nothing under `targets`.", _REMEDY)


def _model_at(kind: str, place: Place) -> type[BaseModel]:
    """Returns the model whose keys are valid at a place within a target of this kind."""
    if not place:
        return _KINDS[kind]
    if place[0] == "archs":
        return Partition
    return Toleration
