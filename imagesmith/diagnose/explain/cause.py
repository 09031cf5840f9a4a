"""A possible cause of an error: a finding, how sure it is, and the lines that show it."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from imagesmith.compat.tables import table
from imagesmith.diagnose.explain.matching import Quote
from imagesmith.model.finding import Finding

Confidence = Literal["certain", "likely", "possible"]
SUREST_FIRST: tuple[Confidence, ...] = get_args(Confidence)


@dataclass(frozen=True)
class Cause:
    """A finding about a log, with its confidence and its evidence."""

    finding: Finding
    confidence: Confidence
    facts: tuple[str, ...] = ()  # the names of the fields of Setup that the cause rests on
    evidence: tuple[Quote, ...] = ()
    from_error: bool = True  # False if only a warning, or only the facts, show the cause
    image_helps: bool | None = None  # whether another image fixes it; None: as codes.toml says
    for_ptx: bool = False  # an image must have a CUDA whose PTX the driver can compile
    is_fallback: bool = False  # it may be only the consequence of another error
    is_last_resort: bool = False  # it rests only on the type of a Python exception
    arch: int | None = None  # an arch that a compiler was asked for, even if no GPU has it

    @property
    def calls_for_an_image(self) -> bool:
        """Returns True if building another image would fix this cause."""
        if self.image_helps is not None:
            return self.image_helps
        return is_the_images(self.finding.code)


def at_most(claim: Cause, limit: Confidence) -> Cause:
    """Returns the cause with its confidence lowered to `limit`, if it was higher."""
    return replace(claim, confidence=max(claim.confidence, limit, key=SUREST_FIRST.index))


def is_the_images(code: str) -> bool:
    """Returns True if another image usually fixes a finding with this code."""
    return bool(table("codes").get(code, {}).get("image"))


def cause(
    code: str,
    confidence: Confidence,
    message: str,
    *facts: str,
    remedy: str = "",
    image_helps: bool | None = None,
    for_ptx: bool = False,
) -> Cause:
    """Returns a new Cause. Without `remedy`, it gets the code's usual remedy from codes.toml.

    `facts` are the names of the fields of Setup that the cause rests on.
    """
    finding = Finding(code, message, remedy or table("codes")[code]["remedy"])
    return Cause(finding, confidence, facts, image_helps=image_helps, for_ptx=for_ptx)
