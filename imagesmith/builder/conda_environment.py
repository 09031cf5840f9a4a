"""The steps that put a project's conda environment into an image, and the files that they read."""

import shlex
import tarfile
from pathlib import Path

from imagesmith._util import paths
from imagesmith.builder.application import project_home
from imagesmith.builder.context import Context
from imagesmith.builder.steps import VENV, Copy, InstallEnvironment, Step
from imagesmith.resolve import fetch
from imagesmith.resolve.asked import digest_of
from imagesmith.resolve.cell import Cell, Environment
from imagesmith.resolve.local import local_packages
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import CondaEnvironment, CondaPackage, ProjectEnvironment

_ACTIVATION = "activation"  # a folder of the build context


def environment_steps(cell: Cell, pins: Pins) -> list[Step]:
    """Returns the steps that install the cell's conda environment, if it has one."""
    if not cell.conda:
        return []
    digest = digest_of(checksums(cell.conda.locked))[:16]
    install = InstallEnvironment(replaced_names(cell, pins), digest)
    return [install, Copy([_ACTIVATION], f"{VENV}/etc/")]


def replaced_names(cell: Cell, pins: Pins) -> tuple[str, ...]:
    """Names the distributions of conda's packages that other packages take the place of."""
    assert cell.conda
    names = {package.name for package in pins.stack.packages}
    names.update(package.name for package in local_packages(cell.extras.packages))
    names.update(extension.name for extension in cell.extras.extensions)
    return tuple(sorted(names.intersection(cell.conda.locked.distributions or ())))


def checksums(locked: ProjectEnvironment) -> str:
    """Returns the hash and the path of each package, in the format of `sha256sum`."""
    return "".join(f"{package.sha256}  {_path_of(package)}\n" for package in locked.packages)


def add_environment(context: Context, cell: Cell, pins: Pins) -> None:
    """Downloads the cell's conda packages and their installer, and adds them to the context.

    The host fetches them, so that a build needs neither a channel's address nor its login.
    """
    environment = cell.conda
    if not (environment and pins.installer):
        return
    packages = environment.locked.packages
    files = dict(
        zip(map(_path_of, packages), environment.channels.fetch_all(packages), strict=True)
    )
    files["micromamba"] = _micromamba(environment, pins.installer)
    context.add_folder("conda", files, are_locked=True)
    context.written["conda/packages.sha256"] = checksums(environment.locked).encode()

    script = paths.bundled("dockerfiles") / "steps/activated"
    context.written[f"{_ACTIVATION}/activated"] = script.read_bytes()
    if environment.request.activation:
        context.written[f"{_ACTIVATION}/activate-project.sh"] = project_script(cell).encode()


def project_script(cell: Cell) -> str:
    """Returns the script with the project's own part of the activation, or "" if it has none."""
    if not (cell.conda and cell.conda.request.activation):
        return ""
    home = shlex.quote(project_home(cell.extras.application))
    return "\n".join([f"export PIXI_PROJECT_ROOT={home}", *cell.conda.request.activation, ""])


def _path_of(package: CondaPackage) -> str:
    """Returns CHANNEL/SUBDIR/FILE, from which micromamba takes what it records of a package."""
    return f"{package.channel}/{package.subdir}/{package.name}"


def _micromamba(environment: Environment, installer: CondaEnvironment) -> Path:
    """Returns the path of the locked micromamba, which is unpacked into the cache on first use."""
    (package,) = [
        package for package in installer.packages if package.name.startswith("micromamba-")
    ]
    program = fetch.cached(package.sha256, "micromamba")
    if not program.is_file():
        with tarfile.open(environment.channels.fetch(package)) as archive:
            content = archive.extractfile("bin/micromamba")
            assert content
            paths.write_atomically(program, content.read(), 0o755)
    return program
