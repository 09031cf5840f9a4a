"""The tags and labels that imagesmith gives to images."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence

from imagesmith.errors import InputError
from imagesmith.matrix.cell import Axes
from imagesmith.own_checks import CheckFile

REPOSITORY = "imagesmith"
CHECKS_FOLDER = "/opt/checks"
_PREFIX = "imagesmith."
CHECKS_LABEL, L4T_LABEL = _PREFIX + "checks", _PREFIX + "l4t"


def build_tag(matrix: str, axes: Axes) -> str:
    return f"{REPOSITORY}:{shortened(f'{matrix}-{axes.image}', 128)}"


def certified_tags(stem: str, arch: int, digest: str, moving: bool) -> list[str]:
    """The immutable tag comes first. `stem` names the image without an arch."""
    name = shortened(re.sub(r"[^\w.-]+", "-", stem, flags=re.ASCII).lstrip(".-"), 95)
    tag = f"{REPOSITORY}:{name}-sm{arch}-certified"
    return [f"{tag}-{digest.removeprefix('sha256:')[:12]}", *([tag] if moving else [])]


def folder_of(reference: str) -> str:
    """The name under which an image is exported."""
    name = reference.removeprefix(f"{REPOSITORY}:")
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).lstrip(".-")


def shortened(name: str, most: int) -> str:
    """A tag has 128 characters at most. A hash keeps long names apart."""
    if len(name) <= most:
        return name
    return f"{name[: most - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def is_build_tag(name: str, matrix: str) -> bool:
    return name.startswith(f"{REPOSITORY}:{matrix}-") and not re.search(r"-sm\d+-certified", name)


def is_certified_tag(tag: str, arch: int) -> bool:
    return bool(re.fullmatch(rf"{REPOSITORY}:.*-sm{arch}-certified(-[0-9a-f]{{12}})?", tag))


def is_own_tag(tag: str, labels: Mapping[str, str]) -> bool:
    """Whether imagesmith gave it to an image with these labels."""
    matrix, axes = read_labels(labels) or ("", None)
    forms = rf"{REPOSITORY}:((cold|untagged)-[0-9a-f]{{12}}|.*-sm\d+-certified(-[0-9a-f]{{12}})?)"
    return bool(re.fullmatch(forms, tag) or (axes and tag == build_tag(matrix, axes)))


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
    occasional = {"with": " ".join(map("==".join, axes.others)), "variant": axes.variant}
    values |= {key: value for key, value in occasional.items() if value}
    return {_PREFIX + key: value for key, value in values.items()}


def read_labels(labels: Mapping[str, str]) -> tuple[str, Axes] | None:
    """The matrix's name and the cell that an image declares, if it does, on its first arch."""

    def get(key: str) -> str:
        return labels.get(_PREFIX + key, "")

    if not (get("cell") and get("framework") and re.fullmatch(r"\d+( \d+)*", get("arch"))):
        return None
    archs = tuple(map(int, get("arch").split()))
    return get("matrix"), Axes(
        get("framework"),
        get("framework-version"),
        get("cuda"),
        get("cudnn") or None,
        get("python"),
        archs[0],
        tuple(release.partition("==")[::2] for release in get("with").split()),
        archs if len(archs) > 1 else (),
        get("variant"),
    )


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
        raise InputError(
            f"The image's label {CHECKS_LABEL} is not as imagesmith wrote it.",
            "Build the image again from its matrix.",
        ) from None
