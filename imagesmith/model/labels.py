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
ENTRYPOINT_LABEL = _PREFIX + "entrypoint"  # one that starts an application, and no other command
EXTENSIONS_LABEL = _PREFIX + "extensions"
L4T_LABEL = _PREFIX + "l4t"
WARMED_LABEL = _PREFIX + "warmed"
WORKLOADS_LABEL = _PREFIX + "workloads"
BASE_NAME_LABEL = "org.opencontainers.image.base.name"
BASE_DIGEST_LABEL = "org.opencontainers.image.base.digest"


@dataclass(frozen=True)
class Origin:
    """The matrix and the cell that an image was built from. A derived image inherits them."""

    matrix: str
    axes: Axes  # on the first of the image's archs

    @property
    def name(self) -> str:
        """The image's name without an arch."""
        return f"{self.matrix}-{self.axes.stack}".rstrip("-")


def cell_labels(matrix: str, axes: Axes) -> dict[str, str]:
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
    if axes.own_dockerfile:  # its base may be an image of ours, whose claims must not stay
        stale = (
            "with",
            "variant",
            "l4t",
            "checks",
            "compiled",
            "extensions",
            "driver-floor",
            "workloads",
        )
        values |= dict.fromkeys(stale, "") | {"dockerfile": "own"}
    if len(axes.releases) > 1:
        values["with"] = " ".join(map("==".join, axes.releases[1:]))
    if axes.variant:
        values["variant"] = axes.variant
    if axes.l4t:
        values["l4t"] = axes.l4t
    return {_PREFIX + key: value for key, value in values.items()}


def read_origin(labels: Mapping[str, str]) -> Origin | None:
    def get(key: str) -> str:
        return labels.get(_PREFIX + key, "")

    if not (get("cell") and re.fullmatch(r"\d+( \d+)*", get("arch"))):
        return None
    releases = [(get("framework"), get("framework-version"))] if get("framework") else []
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
        own_dockerfile=bool(get("dockerfile")),
    )
    return Origin(get("matrix"), axes)


def checks_label(files: Sequence[CheckFile]) -> str:
    rows = [[file.name, file.framework, file.functions, file.sha256] for file in files]
    return json.dumps(rows, separators=(",", ":")) if rows else ""


def read_checks_label(labels: Mapping[str, str]) -> list[CheckFile]:
    """The checks that an image carries in CHECKS_FOLDER."""
    try:
        rows = json.loads(labels.get(CHECKS_LABEL) or "[]")
        return [
            CheckFile(str(name), str(framework), tuple(map(str, functions)), str(digest))
            for name, framework, functions, digest in rows
        ]
    except (ValueError, TypeError):
        raise _malformed(CHECKS_LABEL) from None


def workloads_label(workloads: Sequence[Workload]) -> str:
    return json.dumps(list(map(astuple, workloads)), separators=(",", ":")) if workloads else ""


def read_workloads_label(labels: Mapping[str, str]) -> list[Workload]:
    found = []
    try:
        for name, *lists, timeout in json.loads(labels.get(WORKLOADS_LABEL) or "[]"):
            command, exercise, variables, mounts = (tuple(map(str, each)) for each in lists)
            limit = int(timeout) if timeout else None
            found.append(Workload(str(name), command, exercise, variables, mounts, limit))
    except (ValueError, TypeError, OverflowError):
        raise _malformed(WORKLOADS_LABEL) from None
    if "\\u0000" in labels.get(WORKLOADS_LABEL, "") or not all(each.command for each in found):
        raise _malformed(WORKLOADS_LABEL)
    return found


def _malformed(label: str) -> InputError:
    message = f"The image's label {label} is not as imagesmith wrote it."
    return InputError(message, "Build the image again from its matrix.")
