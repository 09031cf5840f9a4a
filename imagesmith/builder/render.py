"""Gathers a cell's folder: a Dockerfile, its lock files, its scripts and the user's files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from uv import find_uv_bin

from imagesmith._util import paths
from imagesmith.builder import steps
from imagesmith.builder.context import Context
from imagesmith.builder.dockerfile import dockerfile
from imagesmith.builder.steps import BuildPlan
from imagesmith.config.application import Exclusions
from imagesmith.config.context_files import (
    Files,
    copied_files,
    is_secret,
    project_files,
    source_files,
)
from imagesmith.config.extras import Extras
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.local import local_files, local_packages
from imagesmith.resolve.locker import Locker, Pins, files_in
from imagesmith.resolve.lockfile import CondaEnvironment, Package
from imagesmith.resolve.supply import files_of

# Steps that layers share mount all of `scripts`, so a script that only some cells have is apart.
_SCRIPTS: dict[type, tuple[str, ...]] = {
    steps.InstallDebs: ("scripts/install-debs",),
    steps.InstallJetPack: ("scripts/install-debs", "scripts/install-jetpack"),
    steps.InstallWheels: ("scripts/install-wheels", "scripts/network", "scripts/seal"),
    steps.InstallConda: ("steps/install-conda",),
    steps.LinkToolkit: ("steps/link-toolkit",),
    steps.BuildExtension: ("steps/build-package",),
    steps.BuildPackage: ("steps/build-package",),
    steps.LoadExtensions: ("steps/load-extensions",),
    steps.AddUser: ("steps/add-user",),
    steps.PreferInstalled: ("steps/prefer-installed",),
    steps.BuildTorch: ("jetson/build-torch", "jetson/edit-torch"),
    steps.RunScript: ("prepare/edit.py",),
}


def context_of(build: BuildPlan, cell: Cell, pins: Pins, locker: Locker) -> Context:
    context = Context()
    texts = {"Dockerfile": dockerfile(build)} | dict(_locks(build, pins))
    context.written = {name: text.encode() for name, text in texts.items()} | _scripts(build)
    _add_packages(context, build, cell, pins, locker)
    _add_users_files(context, cell.extras)
    return context


def _locks(build: BuildPlan, pins: Pins) -> Iterator[tuple[str, str]]:
    for step in build.steps_of(steps.InstallWheels):
        yield f"locks/{step.wheels.name}.txt", _requirements(step.wheels.packages)
    for debs in build.steps_of(steps.InstallDebs):
        if debs.lock:
            yield f"locks/{debs.lock}", "".join(f"{each}\n" for each in debs.versions)
    for package in _of_layer(pins, "extensions"):  # each is compiled by a step of its own
        yield f"locks/extension-{package.name}.txt", _requirements([package])
    if built := _of_layer(pins, "built"):
        yield "locks/built.txt", _requirements(built)
    for role, environment in pins.conda.items():
        yield f"locks/{role}.sha256", conda_checksums(environment)
    if pins.uv:
        yield "locks/uv.txt", _requirements([pins.uv])


def _scripts(build: BuildPlan) -> dict[str, bytes]:
    root = paths.bundled("dockerfiles")
    names = [name for kind, listed in _SCRIPTS.items() if build.steps_of(kind) for name in listed]
    if not build.offline:  # a cell that needs none still shares layers with one that does
        names.append("scripts/install-debs")
    files = {name: root / name for name in names}
    files |= {f"prepare/{step.name}": step.source for step in build.steps_of(steps.RunScript)}
    return {name: path.read_bytes() for name, path in files.items()}


def _add_packages(
    context: Context, build: BuildPlan, cell: Cell, pins: Pins, locker: Locker
) -> None:
    """Adds those that the build does not download itself."""
    target, wheelhouse = locker.target(cell, pins.python), locker.wheelhouse
    groups = {
        f"wheels/{step.wheels.name}": step.wheels.packages
        for step in build.steps_of(steps.InstallWheels)
        if wheelhouse or step.wheels.are_fetched
    }
    if wheelhouse:
        context.placed["uv"] = Path(find_uv_bin()).resolve()
    if wheelhouse and (extensions := _of_layer(pins, "extensions")):
        groups["wheels/extensions"] = extensions
    if built := _of_layer(pins, "built"):
        groups["sources"] = built
    for folder, packages in groups.items():
        # uv checks a wheel's hash as it installs. A source is handed to it by its path.
        found = {
            p.name: files_in(wheelhouse, p) for p in packages if wheelhouse and folder != "sources"
        }
        found |= files_of([p for p in packages if not found.get(p.name)], target, locker.network)
        context.add_folder(
            folder,
            {path.name: path.resolve() for listed in found.values() for path in listed},
            are_locked=True,
        )
    if cell.wheel:
        context.placed[f"wheel/{cell.wheel.path.name}"] = cell.wheel.path.resolve()


def _add_users_files(context: Context, own: Extras) -> None:
    application = own.application
    context.written |= {f"checks/{file.name}.py": file.source for file in own.checks}
    for extension in own.extensions:
        if extension.folder:
            files = source_files(extension.folder, extension.folder, application.private)
            context.add_folder(
                f"extensions/{extension.name}", _followed(files, application.private)
            )
    for package in local_packages(own.packages):
        context.add_folder(
            f"sources/{package.name}", _followed(local_files(package, own), application.private)
        )
    if project := application.project:
        context.add_folder("project", project_files(project, project, application.private).files)
    for number, copied in enumerate(application.copy):
        files = {copied.source.name: copied.source.resolve()}
        if copied.is_folder:
            files = copied_files(copied.source, application.root, application.private).files
        context.add_folder(f"copy/{number}", files)


def _followed(files: Files, exclusions: Exclusions) -> Files:
    """Turns each link into a copy, since a package is built apart from its neighbours."""
    copies = {}
    for name, path in files.items():
        if not path.is_symlink():
            copies[name] = path
        elif path.is_file() and not is_secret(path.resolve(), exclusions):
            copies[name] = path.resolve()
        elif path.is_dir() and not path.parent.resolve().is_relative_to(path.resolve()):
            for inner_name, inner_path in project_files(path, path, exclusions).files.items():
                copies[f"{name}/{inner_name}"] = inner_path
    return copies


def _of_layer(pins: Pins, layer: str) -> tuple[Package, ...]:
    return tuple(package for package in pins.packages if package.layer == layer)


def _requirements(packages: Iterable[Package]) -> str:
    lines = []
    for package in packages:
        hashes = [f"--hash=sha256:{file.sha256}" for file in package.files]
        line = " \\\n    ".join([f"{package.name}=={package.version}", *hashes])
        lines.append(line + (f" # commit {package.commit}\n" if package.commit else "\n"))
    return "".join(lines)


def conda_checksums(environment: CondaEnvironment) -> str:
    return "".join(f"{p.sha256}  {p.subdir}/{p.name}\n" for p in environment.packages)
