"""Chooses builds of several frameworks that one image can hold."""

from collections.abc import Sequence
from dataclasses import replace

from imagesmith.compat.toolkits import known_toolkits
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.versions import AUTO, LATEST, major, numbers, starts_with
from imagesmith.resolve.candidates.choose import Choice, Chooser


def choose_combined(chooser: Chooser, wanted: Axes) -> Choice | list[Finding]:
    """They must agree on CUDA, cuDNN and Python. The first one's own choice is tried first."""
    if len(wanted.releases) == 1:
        return chooser.choose(wanted)
    each = [replace(wanted, releases=(release,)) for release in wanted.releases]
    alone = [chooser.choose(axes) for axes in each]
    if reasons := [reason for found in alone if isinstance(found, list) for reason in found]:
        return list(dict.fromkeys(reasons))
    choices = [choice for choice in alone if isinstance(choice, Choice)]
    builds = [choice.builds[0] for choice in choices]
    toolkits = [*(build.cuda for build in builds), *reversed(known_toolkits())]
    pythons = [choice.python for choice in choices]
    if wanted.python in (AUTO, LATEST):
        pythons += reversed(builds[0].pythons)
    cudnns = [str(major(build.cudnn)) for build in builds if build.cudnn]
    for cuda in dict.fromkeys(toolkits):
        if numbers(wanted.cuda) and not starts_with(cuda, wanted.cuda):
            continue
        for python in dict.fromkeys(pythons):
            for cudnn in [wanted.cudnn] if numbers(wanted.cudnn or "") else cudnns or [AUTO]:
                found = [
                    chooser.choose(replace(axes, cuda=cuda, cudnn=cudnn, python=python))
                    for axes in each
                ]
                if joined := _join(found, may_be_unconfirmed=cuda == wanted.cuda):
                    return joined
    apart = "; ".join(
        str(build) + (f" and cuDNN {major(build.cudnn)}" if build.cudnn else "") for build in builds
    )
    message = f"No CUDA, cuDNN and Python suit them all. Apart, they would be: {apart}."
    return [Finding("library-mismatch", message, "Choose other releases, or an image for each.")]


def _join(found: Sequence[Choice | list[Finding]], may_be_unconfirmed: bool) -> Choice | None:
    choices = [choice for choice in found if isinstance(choice, Choice)]
    builds = tuple(choice.builds[0] for choice in choices)
    if len(choices) < len(found) or (any(b.on_request for b in builds) and not may_be_unconfirmed):
        return None
    warnings = dict.fromkeys(warning for choice in choices for warning in choice.warnings)
    return Choice(builds, choices[0].python, tuple(warnings))
