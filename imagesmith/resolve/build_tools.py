"""Lists the tools that build each source package: its own, and those that the project adds."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement

from imagesmith.config.packages import Packages, name_in
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.resolve.lockfile import Stack
from imagesmith.resolve.source_package import SourcePackage


@dataclass(frozen=True)
class BuildTools:
    """What one source package is built with."""

    requirements: list[str]
    constraints: list[str]


def build_tools_of(
    image: Stack, folders: Mapping[str, SourcePackage], files: Packages
) -> dict[str, BuildTools]:
    """Returns the tools for each source package and folder of an image, by name."""
    declared: dict[str, list[str]] = {}
    for package in image.packages:
        if package.layer == "built":
            declared[package.name] = list(package.build_requires or [])
    for name, source in folders.items():
        declared[name] = list(source.build_requires)
    for name, text, matches_the_image in files.build_tools:
        if name in declared:
            declared[name].append(_as_in_image(text, name, image) if matches_the_image else text)
    tools = {}
    for name, requirements in declared.items():
        constraints = [text for package, text in files.build_constraints if package in ("", name)]
        tools[name] = BuildTools(requirements, constraints)
    return tools


def _as_in_image(text: str, built_package: str, image: Stack) -> str:
    """Returns a requirement for the version of a tool that the image has."""
    for package in image.packages:
        if package.name == name_in(text):
            requirement = Requirement(text)
            requirement.specifier &= f"=={package.version}"
            return str(requirement)
    raise UnsatisfiableError(
        f"{built_package} is to be built with the image's {name_in(text)}, and the image has none.",
        "Add it to the project's dependencies, or remove `match-runtime`.",
        "unresolvable",
    )
