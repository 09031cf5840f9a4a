"""Chooses the CUDA and the Python of an image that has no framework. Pure."""

from collections.abc import Sequence

from imagesmith.compat import toolkits
from imagesmith.compat.tables import table
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.versions import numbers, starts_with
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.candidates.fit import lacks_nvcc
from imagesmith.resolve.needs import Needs

_OLDEST_WITH_WHEELS = (11, 8)


def choose_toolkit(
    wanted: Axes, needs: Needs, driver: str | None, base: BaseImage, offered: Sequence[str] | None
) -> str | list[Finding]:
    """Returns the newest that fits, or nothing if none is needed. `offered` is a wheelhouse's."""
    if not (needs.uses_toolkit or needs.cuda):
        return ""
    known = [each for each in toolkits.known_toolkits() if numbers(each) >= _OLDEST_WITH_WHEELS]
    known = [each for each in known if not table("toolkits")["toolkits"][each].get("unconfirmed")]
    known = list(offered or reversed(known))
    candidates = [wanted.cuda] if "." in wanted.cuda else [*filter(None, [base.cuda]), *known]
    candidates = [each for each in candidates if starts_with(each, wanted.cuda)]
    if not candidates:
        message = f"No index has the libraries of CUDA {wanted.cuda}."
        return [Finding("no-such-build", message, "Set cuda to auto.")]

    def objections(cuda: str) -> list[Finding]:
        found = against_toolkit(cuda, wanted.image_archs, driver)
        if needs.compiles == "cuda":
            compiler = toolkits.against_compiler(cuda, base.gcc) if base.gcc else None
            found += filter(None, [lacks_nvcc(cuda, base, offered is not None) or compiler])
        return found

    fitting = [cuda for cuda in candidates if not objections(cuda)]
    fitting.sort(key=lambda cuda: cuda != base.cuda and toolkits.predates_ptx(driver, cuda))
    return fitting[0] if fitting else objections(candidates[0])


def against_toolkit(cuda: str, archs: Sequence[int], driver: str | None) -> list[Finding]:
    found = [toolkits.against_arch(cuda, arch) for arch in archs]
    held = toolkits.archs_held_to(driver, archs)
    found += [toolkits.against_driver(cuda, arch, driver) for arch in held if driver]
    return list(dict.fromkeys(filter(None, found)))
