"""Writes a cell's folder: a Dockerfile, its lock files, its scripts and the user's files."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from uv import find_uv_bin

from imagesmith._util import paths
from imagesmith.builder.dockerfile import MARK, dockerfile
from imagesmith.builder.layers import WheelSet, wheel_sets
from imagesmith.builder.stages import plan_build
from imagesmith.builder.steps import BuildPlan, BuildTorch, RunScript
from imagesmith.lock.locker import Pins, files_in
from imagesmith.lock.lockfile import CondaEnvironment, Package
from imagesmith.model.errors import InputError
from imagesmith.plan.cell import Cell
from imagesmith.plan.expand import Plan

_OWN_FOLDERS = ("checks", "extensions", "jetson", "locks", "prepare", "wheel", "wheels")
_OWN_ENTRIES = ("Dockerfile", "scripts", "uv", *_OWN_FOLDERS)
# What an earlier build left could hold code for other archs, and would not be compiled again.
_LEFTOVERS = shutil.ignore_patterns(
    ".git", ".venv", "__pycache__", "*.egg-info", "*.o", "*.cpython-*.so", "*.abi3.so"
)


def render_folder(
    folder: Path, cell: Cell, pins: Pins, plan: Plan, wheelhouse: Path | None
) -> None:
    place_large(folder, render_small(folder, cell, pins, plan, wheelhouse))


def render_small(
    folder: Path, cell: Cell, pins: Pins, plan: Plan, wheelhouse: Path | None
) -> dict[str, Path]:
    """Writes all but the wheels and the installer, and returns those by their relative paths."""
    offline, base = wheelhouse is not None, cell.base or plan.base
    build = plan_build(cell, pins, plan.matrix, base, offline)
    sets = wheel_sets(pins, cell, base, offline)
    files = {"Dockerfile": dockerfile(build)} | _locks(pins, sets) | _scripts(build)
    _clear(folder)
    for name, text in files.items():
        _write(folder / name, text.encode())
    _add_users_files(folder, cell)
    large = {f"wheel/{cell.wheel.path.name}": cell.wheel.path} if cell.wheel else {}
    if wheelhouse:
        large["uv"] = Path(find_uv_bin())
        for group in sets:
            for wheel in (w for package in group.packages for w in files_in(wheelhouse, package)):
                large[f"wheels/{group.name}/{wheel.name}"] = wheel
    return large


def place_large(folder: Path, files: Mapping[str, Path]) -> None:
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source.resolve(), folder / name)
        except OSError:
            shutil.copy2(source, folder / name)


def _locks(pins: Pins, sets: Iterable[WheelSet]) -> dict[str, str]:
    files: dict[str, str] = {}
    for group in sets:
        if group.layer == "extensions":  # each is compiled by a step of its own
            files |= {f"extension-{p.name}.txt": _requirements([p]) for p in group.packages}
        else:
            files[f"{group.name}.txt"] = _requirements(group.packages)
    files |= {f"{role}.sha256": _checksums(env) for role, env in pins.conda.items()}
    if pins.uv:
        files["uv.txt"] = _requirements([pins.uv])
    return {f"locks/{name}": text for name, text in files.items()}


def _scripts(build: BuildPlan) -> dict[str, str]:
    """`scripts` is the same for every cell, since the layers that they share depend on it."""
    root = paths.bundled("dockerfiles")
    bundled = sorted((root / "scripts").iterdir())
    if build.steps_of(BuildTorch):
        bundled += sorted((root / "jetson").iterdir())
    if build.steps_of(RunScript):
        bundled.append(root / "prepare/edit.py")
    files = {str(path.relative_to(root)): path for path in bundled if path.is_file()}
    files |= {f"prepare/{step.name}": step.source for step in build.steps_of(RunScript)}
    return {name: path.read_text("utf-8") for name, path in files.items()}


def _clear(folder: Path) -> None:
    """Removes what an earlier render left, and nothing else."""
    existing = folder / "Dockerfile"
    text = existing.read_text("utf-8", "replace") if existing.is_file() else ""
    if MARK not in text and any((folder / name).exists() for name in _OWN_ENTRIES):
        raise InputError(
            f"{folder} holds files that imagesmith did not render.", "Choose another --out."
        )
    for name in _OWN_FOLDERS:
        if any(f"{use}{name}" in text for use in ("COPY ", "source=")):
            shutil.rmtree(folder / name, ignore_errors=True)
    (folder / "uv").unlink(missing_ok=True)


def _add_users_files(folder: Path, cell: Cell) -> None:
    for file in cell.extras.checks:
        _write(folder / "checks" / f"{file.name}.py", file.source)
    for extension in cell.extras.extensions:
        if extension.folder:
            _copy_source(extension.folder, folder / "extensions" / extension.name, folder.parent)


def _copy_source(source: Path, target: Path, out: Path) -> None:
    """`out` has the rendered folders, and may lie inside the source."""
    ours = {out.resolve(), target.parents[1].resolve(), paths.state_dir(), paths.cache_dir()}
    ours |= {(source / name).resolve() for name in ("build", "dist")}

    def ignored(parent: str, names: list[str]) -> set[str]:
        return _LEFTOVERS(parent, names) | {n for n in names if Path(parent, n).resolve() in ours}

    try:
        shutil.copytree(source, target, ignore=ignored, ignore_dangling_symlinks=True)
    except shutil.Error as error:
        problem = error.args[0][0][2]
        raise InputError(f"Cannot copy {source}: {problem}.", "Mend or remove that.") from None


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    path.parent.chmod(0o755)
    path.chmod(0o644)  # the mode is part of the build cache's key


def _requirements(packages: Iterable[Package]) -> str:
    return "".join(
        " \\\n    ".join(
            [f"{p.name}=={p.version}", *(f"--hash=sha256:{f.sha256}" for f in p.files)]
        )
        + "\n"
        for p in packages
    )


def _checksums(environment: CondaEnvironment) -> str:
    return "".join(f"{p.sha256}  {p.subdir}/{p.name}\n" for p in environment.packages)
