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
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def source_releases() -> list[str]:
    """Newest first."""
    return sorted(_releases(), key=numbers, reverse=True)


def commit_of(version: str) -> str | None:
    commit: str | None = source_facts()["commits"].get(version)
    return commit


def against_jetpack(version: str, jetpack: JetPack) -> Finding | None:
    violation = _violation(version, jetpack)
    if violation is None:
        return None
    fitting = [release for release in source_releases() if not _violation(release, jetpack)]
    other = f"Build one of torch {fitting[-1]} to {fitting[0]}, or give" if fitting else "Give"
    return Finding(*violation, f"{other} a wheel made for {jetpack}.")


def edits_for(version: str, archs: Collection[int], gcc: int, cudnn: str) -> list[str]:
    """The names by which dockerfiles/jetson/edit-torch knows them."""
    return [
        name
        for name, row in source_facts()["edits"].items()
        if _applies(row, torch=version, gcc=str(gcc), cudnn=cudnn)
        and ("archs" not in row or any(arch in row["archs"] for arch in archs))
    ]


def run_requirements(version: str, python: str) -> list[str]:
    return _requirements("run", version, python)


def build_requirements(version: str, python: str) -> list[str]:
    """With those for run time, which the build imports too."""
    return sorted(run_requirements(version, python) + _requirements("build", version, python))


def _requirements(kind: str, version: str, python: str) -> list[str]:
    rows = [r for r in source_facts()[kind] if _applies(r, torch=version, python=python)]
    return sorted(need for row in rows for need in row["needs"])


def _releases() -> dict[str, Mapping[str, Any]]:
    return {v: row for row in source_facts()["releases"] for v in row["versions"]}


def _violation(version: str, jetpack: JetPack) -> tuple[str, str] | None:
    """A finding's code and message."""
    row = _releases().get(version)
    if row is None:
        return (
            "no-such-build",
            f"imagesmith does not know how to build torch {version} from source.",
        )
    too_old = not at_least(jetpack.cuda, row["cuda"][0])
    for code, name, present, span in (
        ("python-unsupported", "Python", jetpack.python, row["python"]),
        ("toolkit-too-old" if too_old else "library-mismatch", "CUDA", jetpack.cuda, row["cuda"]),
        ("host-compiler", "GCC", str(jetpack.gcc), row["gcc"]),
    ):
        if not _within(present, span):
            bound = f"up to {span[-1]}" if at_least(present, span[0]) else f"{span[0]} or later"
            return code, f"torch {version} builds with {name} {bound}, and {jetpack} has {present}."
    return None


def _applies(row: Mapping[str, Any], **versions: str) -> bool:
    return all(_within(version, row[key]) for key, version in versions.items() if key in row)


def _within(version: str, span: Sequence[str]) -> bool:
    return at_least(version, span[0]) and (len(span) == 1 or at_least(span[1], version))
