"""The labels in which an image that imagesmith built says what it holds."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass

from imagesmith.model.cell import Axes
from imagesmith.model.check_file import CheckFile
from imagesmith.model.errors import InputError
from imagesmith.model.workload import Workload

CHECKS_FOLDER = "/opt/checks"
_PREFIX = "imagesmith."
ARCH_LABEL = _PREFIX + "arch"
CELL_LABEL = _PREFIX + "cell"
CHECKS_LABEL = _PREFIX + "checks"
COMPILED_LABEL = _PREFIX + "compiled"  # extensions that were compiled for the image's archs
DRIVER_FLOOR_LABEL = _PREFIX + "driver-floor"
ARCH_FLOORS_LABEL = _PREFIX + "driver-floors"  # by arch, if the image's archs need different ones
ENTRYPOINT_LABEL = _PREFIX + "entrypoint"  # the matrix's, which a later layer may replace
EXTENSIONS_LABEL = _PREFIX + "extensions"
L4T_LABEL = _PREFIX + "l4t"
WARMED_LABEL = _PREFIX + "warmed"  # the archs
WARM_FOR_LABEL = _PREFIX + "warm-for"  # the models of GPU
WARM_FOLDER_LABEL = _PREFIX + "warm-folder"  # where a container gets the caches
WORKLOADS_LABEL = _PREFIX + "workloads"
VERSION_LABEL = "org.opencontainers.image.version"
REVISION_LABEL = "org.opencontainers.image.revision"
SOURCE_LABEL = "org.opencontainers.image.source"
BASE_NAME_LABEL = "org.opencontainers.image.base.name"
BASE_DIGEST_LABEL = "org.opencontainers.image.base.digest"

# The base of a user's Dockerfile may be an image of ours. Its claims in these labels must not stay.
_CLEARED_FOR_OWN_DOCKERFILE = (
    "with",
    "conda",
    "variant",
    "l4t",
    "checks",
    "compiled",
    "extensions",
    "driver-floor",
    "driver-floors",
    "workloads",
)


@dataclass(frozen=True)
class Origin:
    """The matrix and the cell that an image was built from. A derived image inherits them."""

    matrix: str
    axes: Axes  # on the first of the image's archs

    @property
    def name(self) -> str:
        """Returns the image's name without an arch."""
        return f"{self.matrix}-{self.axes.stack}".rstrip("-")


def cell_labels(matrix: str, axes: Axes) -> dict[str, str]:
    """Returns the labels that say which matrix and cell an image is built from."""
    values = {
        "matrix": matrix,
        "cell": axes.image,
        "framework": axes.framework,
        "framework-version": axes.framework_version,
        "cuda": axes.cuda,
        "cudnn": axes.cudnn or "",
        "python": axes.python,
        "arch": " ".join(map(str, axes.image_archs)),
    }
    if axes.own_dockerfile:
        values |= dict.fromkeys(_CLEARED_FOR_OWN_DOCKERFILE, "")
        values["dockerfile"] = "own"
    if axes.has_conda:
        values["conda"] = "environment"
    if len(axes.releases) > 1:
        values["with"] = " ".join(f"{name}=={version}" for name, version in axes.releases[1:])
    if axes.variant:
        values["variant"] = axes.variant
    if axes.l4t:
        values["l4t"] = axes.l4t
    return {_PREFIX + key: value for key, value in values.items()}


def read_origin(labels: Mapping[str, str]) -> Origin | None:
    """Reads the matrix and the cell from an image's labels. Returns None if they name no cell."""

    def get(key: str) -> str:
        """Returns the value of the label `imagesmith.KEY`, or '' if the label is not set."""
        return labels.get(_PREFIX + key, "")

    if not (get("cell") and re.fullmatch(r"\d+( \d+)*", get("arch"))):
        return None
    releases = []
    if get("framework"):
        releases.append((get("framework"), get("framework-version")))
    for release in get("with").split():
        name, _, version = release.partition("==")
        releases.append((name, version))
    archs = tuple(map(int, get("arch").split()))
    axes = Axes(
        tuple(releases),
        get("cuda"),
        get("cudnn") or None,
        get("python"),
        arch=archs[0],
        archs=archs if len(archs) > 1 else (),
        variant=get("variant"),
        l4t=get("l4t") or None,
        has_conda=bool(get("conda")),
        own_dockerfile=bool(get("dockerfile")),
    )
    return Origin(get("matrix"), axes)


def checks_label(files: Sequence[CheckFile]) -> str:
    """Returns the value of the label that lists the user's check files, or '' for no files."""
    rows = [[file.name, file.framework, file.functions, file.sha256] for file in files]
    return json.dumps(rows, separators=(",", ":")) if rows else ""


def read_checks_label(labels: Mapping[str, str]) -> list[CheckFile]:
    """Returns the check files that an image carries in CHECKS_FOLDER, as its label lists them."""
    try:
        rows = json.loads(labels.get(CHECKS_LABEL) or "[]")
        return [
            CheckFile(str(name), str(framework), tuple(map(str, functions)), str(digest))
            for name, framework, functions, digest in rows
        ]
    except (ValueError, TypeError):
        raise _malformed(CHECKS_LABEL) from None


def workloads_label(workloads: Sequence[Workload]) -> str:
    """Returns the value of the label that lists the workloads, or '' for no workloads."""
    rows = [astuple(workload) for workload in workloads]
    return json.dumps(rows, separators=(",", ":")) if rows else ""


def read_workloads_label(labels: Mapping[str, str]) -> list[Workload]:
    """Returns the workloads that an image's label lists. Raises InputError for a bad label."""
    text = labels.get(WORKLOADS_LABEL) or "[]"
    workloads = []
    try:
        for name, command, exercise, variables, mounts, timeout in json.loads(text):
            workload = Workload(
                name=str(name),
                command=tuple(map(str, command)),
                exercise=tuple(map(str, exercise)),
                variables=tuple(map(str, variables)),
                mounts=tuple(map(str, mounts)),
                timeout=int(timeout) if timeout else None,
            )
            workloads.append(workload)
    except (ValueError, TypeError, OverflowError):
        raise _malformed(WORKLOADS_LABEL) from None
    if "\\u0000" in text or not all(workload.command for workload in workloads):
        raise _malformed(WORKLOADS_LABEL)
    return workloads


def _malformed(label: str) -> InputError:
    """Returns the error for a label whose value cannot be read."""
    message = f"The image's label {label} is not as imagesmith wrote it."
    return InputError(message, "Build the image again from its matrix.")
