"""Chooses builds of several frameworks that one image can hold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from imagesmith.compat.toolkits import known_toolkits
from imagesmith.frameworks.recipe import Build
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.versions import AUTO, LATEST, major, numbers
from imagesmith.resolve.candidates.choose import Candidate, Chooser
from imagesmith.resolve.candidates.fit import distinct
from imagesmith.resolve.candidates.offer import accepts

# The subject of the finding that each framework works alone, but not together with the others.
FRAMEWORKS_TOGETHER = "frameworks"


def choose_combined(chooser: Chooser, wanted: Axes) -> Candidate | list[Finding]:
    """Returns a build of each wanted framework, all on one CUDA, cuDNN and Python, or why not."""
    if len(wanted.releases) == 1:
        return chooser.choose(wanted)
    alone: list[Candidate] = []
    reasons: list[Finding] = []
    for release in wanted.releases:
        outcome = chooser.choose(replace(wanted, releases=(release,)))
        if isinstance(outcome, Candidate):
            alone.append(outcome)
        else:
            reasons += outcome
    if reasons:
        return list(distinct(reasons))
    for axes in _versions_to_try(wanted, alone):
        joined = _choose_all(chooser, axes, allows_unconfirmed=axes.cuda == wanted.cuda)
        if joined:
            return joined
    apart = "; ".join(_describe(candidate.builds[0]) for candidate in alone)
    message = f"No CUDA, cuDNN and Python suit them all. Apart, they would be: {apart}."
    remedy = "Choose other releases, or an image for each."
    return [Finding("library-mismatch", message, remedy, subject=FRAMEWORKS_TOGETHER)]


def _versions_to_try(wanted: Axes, alone: Sequence[Candidate]) -> Iterator[Axes]:
    """Yields `wanted` with each CUDA, Python and cuDNN that the frameworks might agree on.

    What each framework would take alone comes first, starting with the first framework.
    """
    builds = [candidate.builds[0] for candidate in alone]
    toolkits = [build.cuda for build in builds] + known_toolkits()[::-1]
    toolkits = [cuda for cuda in dict.fromkeys(toolkits) if accepts(wanted.cuda, cuda)]
    pythons = [candidate.python for candidate in alone]
    if wanted.python in (AUTO, LATEST):
        pythons += reversed(builds[0].pythons)
    cudnns = [str(major(build.cudnn)) for build in builds if build.cudnn]
    if wanted.cudnn and numbers(wanted.cudnn):
        cudnns = [wanted.cudnn]
    for cuda, python, cudnn in product(toolkits, dict.fromkeys(pythons), cudnns or [AUTO]):
        yield replace(wanted, cuda=cuda, cudnn=cudnn, python=python)


def _choose_all(chooser: Chooser, axes: Axes, allows_unconfirmed: bool) -> Candidate | None:
    """Returns a build of every framework for exactly these versions, or None if one has none."""
    builds = []
    warnings: list[Finding] = []
    for release in axes.releases:
        candidate = chooser.choose(replace(axes, releases=(release,)))
        if not isinstance(candidate, Candidate):
            return None
        if candidate.builds[0].on_request and not allows_unconfirmed:
            return None
        builds.append(candidate.builds[0])
        warnings += candidate.warnings
    return Candidate(tuple(builds), axes.python, distinct(warnings))


def _describe(build: Build) -> str:
    """Returns a text such as "torch 2.9.1 with CUDA 12.8 and cuDNN 9"."""
    if build.cudnn:
        return f"{build} and cuDNN {major(build.cudnn)}"
    return str(build)
