"""Gathers a cell's build context: a Dockerfile, lock files, scripts and the user's files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from uv import find_uv_bin

from imagesmith._util import paths, secret_traces
from imagesmith.builder import steps
from imagesmith.builder.conda_environment import add_environment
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
from imagesmith.resolve.locker import Locker, Pins
from imagesmith.resolve.lockfile import CondaEnvironment, Package
from imagesmith.resolve.models.pinned import checksums_text
from imagesmith.resolve.stacks import files_in
from imagesmith.resolve.supply import files_of

# The scripts that each kind of step runs. The steps of shared layers mount all of `scripts/`, so
# a script that only some cells have lies in another folder.
_SCRIPTS: dict[type, tuple[str, ...]] = {
    steps.InstallDebs: ("scripts/install-debs",),
    steps.InstallJetPack: ("scripts/install-debs", "scripts/install-jetpack"),
    steps.InstallWheels: (
        "scripts/contested-files",
        "scripts/install-wheels",
        "scripts/network",
        "scripts/seal",
    ),
    steps.InstallConda: ("steps/install-conda",),
    steps.InstallModel: ("steps/install-model",),
    steps.InstallEnvironment: ("steps/install-environment", "scripts/network", "scripts/seal"),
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
    """Returns all the files that a build of the cell reads. It may download packages for that."""
    context = Context()
    context.written["Dockerfile"] = dockerfile(build).encode()
    for name, text in _lock_files(build, pins).items():
        context.written[f"locks/{name}"] = text.encode()
    context.written |= _script_files(build)
    _add_packages(context, build, cell, pins, locker)
    add_environment(context, cell, pins)
    _add_user_files(context, cell.extras)
    return context


def _lock_files(build: BuildPlan, pins: Pins) -> dict[str, str]:
    """Returns the text of each file in the context's locks/ folder, by file name."""
    texts = {}
    for step in build.steps_of(steps.InstallWheels):
        texts[f"{step.wheels.name}.txt"] = _requirements_text(step.wheels.packages)
    for apt_step in build.steps_of(steps.InstallDebs):
        if apt_step.lock:
            texts[apt_step.lock] = "".join(f"{version}\n" for version in apt_step.versions)
    for package in _packages_in(pins, "extensions"):  # each is compiled by a step of its own
        texts[f"extension-{package.name}.txt"] = _requirements_text([package])
    if built := _packages_in(pins, "built"):
        texts["built.txt"] = _requirements_text(built)
    for role, environment in pins.conda.items():
        texts[f"{role}.sha256"] = conda_checksums(environment)
    if pins.models:
        texts["models.sha256"] = checksums_text(pins.models)
    if pins.uv:
        texts["uv.txt"] = _requirements_text([pins.uv])
    return texts


def _script_files(build: BuildPlan) -> dict[str, bytes]:
    """Returns the content of each script that the build's steps run, by its path in the context."""
    names = [f"{steps.ANY_USER}/{name}" for name in ("any-user.pth", "_any_user.py")]
    for kind, script_names in _SCRIPTS.items():
        if build.steps_of(kind):
            names += script_names
    if not build.offline:  # so a cell with no apt step shares layers with a cell that has one
        names.append("scripts/install-debs")

    root = paths.bundled("dockerfiles")
    scripts = {name: (root / name).read_bytes() for name in names}
    for step in build.steps_of(steps.RunScript):
        scripts[f"prepare/{step.name}"] = step.source.read_bytes()
    if any(step.key for step in build.steps_of(steps.Run)):
        for path in (root / "command/__main__.py", Path(secret_traces.__file__)):
            scripts[f"{steps.COMMAND_RUNNER}/{path.name}"] = path.read_bytes()
    return scripts


def _add_packages(
    context: Context, build: BuildPlan, cell: Cell, pins: Pins, locker: Locker
) -> None:
    """Adds to the context the wheels and sources that the build does not download itself."""
    target = locker.target(cell, pins.python)
    wheelhouse = locker.wheelhouse
    if wheelhouse:
        context.placed["uv"] = Path(find_uv_bin()).resolve()

    for folder, packages in _packages_by_folder(build, pins, bool(wheelhouse)).items():
        paths_by_package = {}
        # uv checks a wheel's hash as it installs. It is given a source by its path and checks no
        # hash, so a source always comes through `files_of`.
        if wheelhouse and folder != "sources":
            for package in packages:
                paths_by_package[package.name] = files_in(wheelhouse, package)
        missing = [package for package in packages if not paths_by_package.get(package.name)]
        paths_by_package |= files_of(missing, target, locker.network)

        files = {}
        for package_paths in paths_by_package.values():
            for path in package_paths:
                files[path.name] = path.resolve()
        context.add_folder(folder, files, are_locked=True)

    if cell.wheel:
        context.placed[f"wheel/{cell.wheel.path.name}"] = cell.wheel.path.resolve()


def _packages_by_folder(
    build: BuildPlan, pins: Pins, has_wheelhouse: bool
) -> dict[str, Sequence[Package]]:
    """Returns the packages whose files must be in the context, by their folder there."""
    by_folder: dict[str, Sequence[Package]] = {}
    for step in build.steps_of(steps.InstallWheels):
        if has_wheelhouse or step.wheels.are_fetched:
            by_folder[f"wheels/{step.wheels.name}"] = step.wheels.packages
    extensions = _packages_in(pins, "extensions")
    if has_wheelhouse and extensions:
        by_folder["wheels/extensions"] = extensions
    if built := _packages_in(pins, "built"):
        by_folder["sources"] = built
    return by_folder


def _add_user_files(context: Context, extras: Extras) -> None:
    """Adds to the context the user's checks, extensions, packages, project and `copy` files."""
    application = extras.application
    private = application.private
    for check in extras.checks:
        context.written[f"checks/{check.name}.py"] = check.source
    for extension in extras.extensions:
        if extension.folder:
            files = source_files(extension.folder, extension.folder, private)
            context.add_folder(f"extensions/{extension.name}", _follow_links(files, private))
    for package in local_packages(extras.packages):
        files = local_files(package, extras)
        context.add_folder(f"sources/{package.name}", _follow_links(files, private))
    if project := application.project:
        context.add_folder("project", project_files(project, project, private).files)
    for number, copied in enumerate(application.copy):
        if copied.is_folder:
            files = copied_files(copied.source, application.root, private).files
        else:
            files = {copied.source.name: copied.source.resolve()}
        context.add_folder(f"copy/{number}", files)


def _follow_links(files: Files, exclusions: Exclusions) -> Files:
    """Returns the files with each symbolic link replaced by what it points to.

    A package is built apart from the folders beside it, so its links would lead nowhere.
    A link to a secret, or to a folder that contains the link, is left out.
    """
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


def _packages_in(pins: Pins, layer: str) -> list[Package]:
    """Returns the locked packages that belong to one layer."""
    return [package for package in pins.packages if package.layer == layer]


def _requirements_text(packages: Iterable[Package]) -> str:
    """Returns a requirements file that pins each package by its version and its hashes."""
    text = ""
    for package in packages:
        text += f"{package.name}=={package.version}"
        for file in package.files:
            text += f" \\\n    --hash=sha256:{file.sha256}"
        if package.commit:
            text += f" # commit {package.commit}"
        text += "\n"
    return text


def conda_checksums(environment: CondaEnvironment) -> str:
    """Returns the hash and channel path of each conda package, in the format of `sha256sum`."""
    return "".join(
        f"{package.sha256}  {package.subdir}/{package.name}\n" for package in environment.packages
    )
