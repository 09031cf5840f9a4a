"""Says why a framework has no build with the requested versions, and what to change."""

from collections.abc import Sequence
from typing import Literal

from imagesmith._util.text import some
from imagesmith.frameworks.recipe import Build
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import LATEST, major, numbers
from imagesmith.resolve.candidates.offer import Offer, accepts, has_cudnn
from imagesmith.resolve.candidates.stated import Stated

CudaSource = Literal["matrix", "files", "jetpack"]  # what fixes the CUDA of a cell

_REMEDIES_FOR_CUDA = {
    "files": "Your files choose that CUDA. Change them, or use another release.",
    "jetpack": "The JetPack fixes that CUDA. Use another release, or give a wheel with --wheel.",
}


def set_to_auto(axes: Sequence[str]) -> str:
    """Returns a remedy such as "Set cuda and python to auto."."""
    *others, last = axes
    if others:
        return f"Set {', '.join(others)} and {last} to auto."
    return f"Set {last} to auto."


def other_builds_only(
    wanted: Axes, offered: Sequence[Build], offer: Offer, cuda_source: CudaSource
) -> Finding:
    """Returns the finding for a release that has builds, but none with the wanted CUDA and cuDNN.

    The remedy names only the settings that stand in the way.
    """
    with_cuda = [build for build in offered if accepts(wanted.cuda, build.cuda)]
    for build in with_cuda:
        if has_cudnn(build, wanted.cudnn):
            return _only_on_request(build)
    if with_cuda:
        remedy = set_to_auto(["cudnn"])
    elif cuda_source != "matrix":
        remedy = _REMEDIES_FOR_CUDA[cuda_source]
    elif any(has_cudnn(build, wanted.cudnn) for build in offered):
        remedy = set_to_auto(["cuda"])
    else:
        remedy = set_to_auto(["cuda", "cudnn"])

    requested = []
    if numbers(wanted.cuda):
        requested.append(f"CUDA {wanted.cuda}")
    if numbers(wanted.cudnn or ""):
        requested.append(f"cuDNN {wanted.cudnn}")
    where = "" if offer.wheels is None else " in the wheelhouse"
    newest_first = sorted(offered, key=lambda build: numbers(build.cuda), reverse=True)
    available = dict.fromkeys(map(_libraries_of, newest_first))
    message = (
        f"{_release_name(wanted)} has no build for {' and '.join(requested)}{where}, "
        f"only for {some(available, 6)}."
    )
    return Finding("no-such-build", message, remedy)


def no_release(wanted: Axes, offer: Offer, stated: Stated) -> Finding:
    """Returns the finding for a release of which no build at all is on offer."""
    framework, release = wanted.framework, _release_name(wanted)
    if offer.builds(framework, wanted.framework_version, wanted.cuda):
        pin = f"{framework}{stated.specifier(framework)}"
        message = f"Your files ask for {pin}, and imagesmith supports none of those releases."
        remedy = "Change that requirement."
        if stated.matrix_names_frameworks:
            remedy = "Change that, or leave `frameworks` out."
        return Finding("no-such-build", message, remedy)
    if offer.wheels is not None:
        own_wheels = [wheel for wheel in offer.wheels if wheel.name == framework]
        has_cpu_build = any(wheel.version.endswith("+cpu") for wheel in own_wheels)
        return Finding(
            "cpu-only-build" if has_cpu_build else "no-such-build",
            f"The wheelhouse has no CUDA build of {release}.",
            "Fill it with `imagesmith wheelhouse`.",
        )
    if offer.base.platform != AMD64:
        message = f"{release} has no CUDA build for {offer.base.platform}."
        return Finding("platform-unsupported", message, "Use another release or framework.")
    oldest = list(recipes()[framework].releases)[-1]
    return Finding(
        "no-such-build",
        f"{release} is older than the oldest release that imagesmith supports, {oldest}.",
        "Use a later release, or run `imagesmith certify` on an image of your own.",
    )


def _only_on_request(build: Build) -> Finding:
    """Returns the finding for a build that matches, but is too unsure for `auto` or `latest`."""
    return Finding(
        "no-such-build",
        f"{build} is unconfirmed, so it is used only when it is named exactly.",
        f"To try it, pass --framework {build.framework}=={build.version} --cuda {build.cuda}.",
    )


def _libraries_of(build: Build) -> str:
    """Returns a text such as "CUDA 12.8 with cuDNN 9"."""
    if build.cudnn:
        return f"CUDA {build.cuda} with cuDNN {major(build.cudnn)}"
    return f"CUDA {build.cuda}"


def _release_name(wanted: Axes) -> str:
    """Returns a text such as "torch 2.9", or only "torch" for `latest`."""
    if wanted.framework_version == LATEST:
        return wanted.framework
    return f"{wanted.framework} {wanted.framework_version}"
