"""Adds to a resolution the packages that a setup script would install with a pip of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from imagesmith._util.addresses import masked
from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.config.nested_pip import NestedPip, nested_pip
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.resolve.source_package import top_files
from imagesmith.resolve.wheel_stubs import small_archive

if TYPE_CHECKING:
    from imagesmith.resolve.uv import Resolved, Target

# Resolves again with more requirements.
_Resolve = Callable[[Sequence[str]], "list[Resolved]"]


def with_hidden_needs(
    packages: list[Resolved], resolve: _Resolve, target: Target, network: Network
) -> list[Resolved]:
    """Resolves again with what the setup scripts among the packages have pip install."""
    added: list[str] = []
    for package, pip in _scripts_that_run_pip(packages, target, network):
        added += [f"{package.name}=={package.version}", *pip.requirements, "pip"]
        try:
            packages = resolve(added)
        except UnsatisfiableError as error:
            raise _explained(error, package, pip) from None
    return packages


def hidden_needs(packages: Iterable[Resolved], target: Target, network: Network) -> list[str]:
    """Lists what the setup scripts among the packages have pip install, and pip itself."""
    requirements: list[str] = []
    for _, pip in _scripts_that_run_pip(packages, target, network):
        requirements += [*pip.requirements, "pip"]
    return requirements


def _scripts_that_run_pip(
    packages: Iterable[Resolved], target: Target, network: Network
) -> list[tuple[Resolved, NestedPip]]:
    """Returns each small source package whose setup script runs pip, with what that installs."""
    scripts = []
    for package in packages:
        archive = small_archive(package, target, network)
        if archive:
            pip = nested_pip(top_files(package.name, archive, ["setup.py"]).get("setup.py", b""))
            if pip.requirements:
                scripts.append((package, pip))
    return scripts


def _explained(error: UnsatisfiableError, package: Resolved, pip: NestedPip) -> UnsatisfiableError:
    """Returns the error of a search for hidden needs, with the package that has them."""
    release = f"{package.name} {package.version}"
    message = f"The setup script of {release} has pip install {some(pip.requirements)}. {error}"
    remedy = error.finding.remedy
    if pip.indexes:
        remedy = masked(f"Add the index that it uses, with `--extra-index-url {pip.indexes[0]}`.")
    return UnsatisfiableError(message, remedy, error.finding.code)
