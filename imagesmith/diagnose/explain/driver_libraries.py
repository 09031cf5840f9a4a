"""Rules for a library of the driver that a container lacks."""

from collections.abc import Iterator

from imagesmith.compat.capabilities import USUAL, VARIABLE, with_usual
from imagesmith.diagnose.explain.cause import Cause, Confidence, cause
from imagesmith.diagnose.explain.symptoms import Case, Symptom


def missing_capability(what: str, capability: str, case: Case) -> Cause:
    """Returns the cause for a missing part of the driver, which comes with `capability`.

    `what` starts the message, as in "The driver's libnvcuvid.so.1 is not here".
    """
    code = "gpu-not-visible" if capability in USUAL else "library-missing"
    stated = case.setup.capabilities
    asked_for = stated.split(",") if stated else USUAL
    if not stated and capability in USUAL:
        remedy = (
            f"Start the container with --gpus all, and keep {capability} in {VARIABLE}. "
            "On a host, install the driver; `imagesmith doctor` checks it."
        )
        return cause(code, "certain", f"{what}.", remedy=remedy)
    if capability in asked_for or "all" in asked_for:
        message = f"{what}, though {VARIABLE} asks for {capability}."
        remedy = (
            "Check that the container was given a GPU, and that the host has that part of the "
            "driver. A headless driver package leaves out video and graphics."
        )
        return cause(code, "likely", message, "capabilities", remedy=remedy, image_helps=False)
    confidence: Confidence = "certain" if stated else "likely"
    message = f"{what}. A container gets it only if {VARIABLE} has {capability}."
    remedy = (
        f"Set {VARIABLE}={with_usual([*asked_for, capability])} in the image or with `-e`. "
        "Outside a container, install that part of the driver."
    )
    return cause(code, confidence, message, "capabilities", remedy=remedy, image_helps=False)


def explain_no_graphics(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the cause for EGL, Vulkan or OptiX that finds no driver."""
    yield missing_capability("The driver's part for graphics is not found", "graphics", case)
    if not case.setup.driver_branch:
        yield cause("gpu-not-visible", "possible", "A host with no GPU gets the same error.")
