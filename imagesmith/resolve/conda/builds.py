"""Chooses the builds of a conda package that could take the place of a locked build. Pure."""

import re

from rattler import Version, VersionSpec

from imagesmith.config.conda_request import Spec, archive_parts
from imagesmith.model.versions import major, numbers
from imagesmith.resolve.conda import fit
from imagesmith.resolve.conda.contents import TOOLKIT_PACKAGES, Solved
from imagesmith.resolve.conda.question import Question
from imagesmith.resolve.lockfile import CondaPackage, ProjectEnvironment


def lines_of_builds(
    builds: list[Solved], current: CondaPackage, environment: ProjectEnvironment, question: Question
) -> list[list[CondaPackage]]:
    """Returns one list for each major CUDA, with one build of each version, oldest first.

    Each CUDA has GPUs of its own, so only within a list does a package gain a GPU once and drop it
    once. The list of the current build comes first. `builds` has the most wanted build last.
    """
    own_cuda = None
    for build in builds:
        if build.package.sha256 == current.sha256:
            own_cuda = _cuda_major(build)
    toolkits = fit.usable_toolkits(question.wanted.image_archs, question.cuda)
    usable = {own_cuda, *map(major, toolkits)}
    python = environment.versions.get("python")
    if not _leaves_python_open(question):
        builds = [build for build in builds if _runs_on_python(build, python)]

    by_cuda: dict[int | None, dict[str, CondaPackage]] = {}
    for build in sorted(builds, key=lambda build: _runs_on_python(build, python)):
        if _cuda_major(build) in usable and numbers(build.glibc) <= numbers(question.glibc):
            version = archive_parts(build.package.name)[1]
            by_cuda.setdefault(_cuda_major(build), {})[version] = build.package
    lines = []
    for cuda in sorted(by_cuda, key=lambda cuda: (cuda == own_cuda, cuda or 0), reverse=True):
        lines.append([by_cuda[cuda][version] for version in sorted(by_cuda[cuda], key=Version)])
    return lines


def _cuda_major(build: Solved) -> int | None:
    """Returns the major CUDA that a build asks for, or None if it asks for no toolkit."""
    for text in build.depends:
        version = re.search(r" \D*(\d+)", text)
        if version and Spec(text).name in TOOLKIT_PACKAGES:
            return int(version[1])
    return None


def _leaves_python_open(question: Question) -> bool:
    """Returns True if neither the files nor the matrix say which Python the image has."""
    request = question.request
    is_in_files = any(spec.name == "python" and spec.text != "python" for spec in request.specs)
    return not (is_in_files or request.listed or numbers(question.wanted.python))


def _runs_on_python(build: Solved, python: str | None) -> bool:
    """Returns False if a build asks for another Python than this one."""
    for text in build.depends:
        name, *limits = text.split()
        if python and name == "python" and limits:
            return VersionSpec(limits[0]).matches(Version(python))
    return True
