"""Which torch releases can be built from source for a Jetson, and what each build needs."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from imagesmith.compat.jetpack import JetPack
from imagesmith.model.finding import Finding
from imagesmith.model.versions import at_least, numbers

# These names hold from Ubuntu 18.04 to 24.04, unlike those of the bare OpenBLAS and MPI libraries.
APT_RUN = ("libgomp1", "libnuma1", "libomp5", "libopenblas-dev", "openmpi-bin")
APT_BUILD = ("build-essential", "ca-certificates", "git", "libopenblas-dev", "python3-dev")


@cache
def source_facts() -> dict[str, Any]:
    """Returns the contents of source_build.toml."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def source_releases() -> list[str]:
    """Lists the torch releases that imagesmith can build from source, newest first."""
    return sorted(_rows_by_version(), key=numbers, reverse=True)


def commit_of(version: str) -> str | None:
    """Returns the git commit of a torch release, if the data has it."""
    commit: str | None = source_facts()["commits"].get(version)
    return commit


def against_jetpack(version: str, jetpack: JetPack) -> Finding | None:
    """Returns why this torch release cannot be built on the JetPack, or None if it can."""
    violation = _violation(version, jetpack)
    if violation is None:
        return None
    code, message = violation
    fitting = [release for release in source_releases() if not _violation(release, jetpack)]
    if not fitting:
        return Finding(code, message, f"Give a wheel made for {jetpack}.")
    remedy = (
        f"Build one of torch {fitting[-1]} to {fitting[0]}, or give a wheel made for {jetpack}."
    )
    return Finding(code, message, remedy)


def edits_for(version: str, archs: Collection[int], gcc: int, cudnn: str) -> list[str]:
    """Lists the source changes for this build, as dockerfiles/jetson/edit-torch names them."""
    edits = []
    for name, row in source_facts()["edits"].items():
        is_for_the_archs = "archs" not in row or any(arch in row["archs"] for arch in archs)
        if is_for_the_archs and _row_applies(row, torch=version, gcc=str(gcc), cudnn=cudnn):
            edits.append(name)
    return edits


def run_requirements(version: str, python: str) -> list[str]:
    """Lists the Python packages that this torch release needs at run time."""
    return _requirements("run", version, python)


def build_requirements(version: str, python: str) -> list[str]:
    """Lists the Python packages that the build needs. It imports the run-time packages too."""
    return sorted(run_requirements(version, python) + _requirements("build", version, python))


def _requirements(section: str, version: str, python: str) -> list[str]:
    """Gathers the `needs` of the rows in the section `run` or `build` that apply."""
    requirements = []
    for row in source_facts()[section]:
        if _row_applies(row, torch=version, python=python):
            requirements += row["needs"]
    return sorted(requirements)


def _rows_by_version() -> dict[str, Mapping[str, Any]]:
    rows = {}
    for row in source_facts()["releases"]:
        for version in row["versions"]:
            rows[version] = row
    return rows


def _violation(version: str, jetpack: JetPack) -> tuple[str, str] | None:
    """Returns a code and a message if the JetPack's Python, CUDA or GCC cannot build torch."""
    row = _rows_by_version().get(version)
    if row is None:
        message = f"imagesmith does not know how to build torch {version} from source."
        return "no-such-build", message
    cuda_code = "library-mismatch" if at_least(jetpack.cuda, row["cuda"][0]) else "toolkit-too-old"
    for code, name, present, span in (
        ("python-unsupported", "Python", jetpack.python, row["python"]),
        (cuda_code, "CUDA", jetpack.cuda, row["cuda"]),
        ("host-compiler", "GCC", str(jetpack.gcc), row["gcc"]),
    ):
        if _is_within(present, span):
            continue
        bound = f"up to {span[-1]}" if at_least(present, span[0]) else f"{span[0]} or later"
        return code, f"torch {version} builds with {name} {bound}, and {jetpack} has {present}."
    return None


def _row_applies(row: Mapping[str, Any], **versions: str) -> bool:
    """Returns True if each version lies in the span that the row has under the same key, if any."""
    return all(_is_within(version, row[key]) for key, version in versions.items() if key in row)


def _is_within(version: str, span: Sequence[str]) -> bool:
    """Returns True if the version lies in `[oldest, newest]`. A span of one has no upper end."""
    if not at_least(version, span[0]):
        return False
    return len(span) == 1 or at_least(span[1], version)
