"""Chooses the CUDA toolkit of an image that has no framework."""

from imagesmith.compat import toolkits
from imagesmith.frameworks.recipe import toolkits_in
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.versions import numbers, starts_with
from imagesmith.resolve.candidates.fit import against_nvcc, against_toolkit
from imagesmith.resolve.candidates.no_build import set_to_auto
from imagesmith.resolve.candidates.offer import Offer
from imagesmith.resolve.needs import Needs


def choose_toolkit(
    wanted: Axes, needs: Needs, driver: str | None, offer: Offer
) -> str | list[Finding]:
    """Returns the best toolkit that fits, "" if the image needs none, or why no toolkit fits."""
    if not (needs.uses_toolkit or needs.cuda):
        return ""
    candidates = _candidate_toolkits(wanted.cuda, offer)
    if not candidates:
        message = f"No index has the libraries of CUDA {wanted.cuda}."
        remedy = set_to_auto(["cuda"])
        if wanted.cuda == needs.cuda:
            remedy = "Your packages choose that CUDA. Use other builds of them."
        return [Finding("no-such-build", message, remedy)]

    def violations(cuda: str) -> list[Finding]:
        findings = against_toolkit(cuda, wanted.image_archs, driver)
        if needs.compiles == "cuda":
            no_nvcc = against_nvcc(cuda, offer.base, offline=offer.wheels is not None)
            if no_nvcc:
                findings.append(no_nvcc)
        return findings

    fitting = [cuda for cuda in candidates if not violations(cuda)]
    if not fitting:
        return violations(candidates[0])
    for cuda in fitting:
        if cuda == offer.base.cuda or not toolkits.predates_ptx(driver, cuda):
            return cuda
    return fitting[0]


def _candidate_toolkits(wanted: str, offer: Offer) -> list[str]:
    """Lists the toolkits that `wanted` stands for: the base's first, then from the newest down."""
    if "." in wanted:
        return [wanted]
    available = toolkits_in(offer.wheels or ())
    if not available:
        newest_first = reversed(toolkits.confirmed_toolkits())
        available = [c for c in newest_first if numbers(c) >= toolkits.OLDEST_TOOLKIT_WHEELS]
    if offer.base.cuda:
        available.insert(0, offer.base.cuda)
    return [cuda for cuda in available if starts_with(cuda, wanted)]
