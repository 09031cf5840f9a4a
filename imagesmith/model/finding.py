"""The one shape in which planning, building and certifying report something."""

from dataclasses import dataclass, field
from typing import Any, Literal

# problem: the user should follow the remedy.
# note: no action is needed, unless the condition in the remedy holds.
# info: no action is needed at all, so a short report may leave out the remedy.
Severity = Literal["problem", "note", "info"]

NO_ACTION = "No action is needed"


@dataclass(frozen=True)
class Finding:
    """Something that imagesmith has found, with the next step.

    `message` and `remedy` are for people, and may be reworded at any time. Code decides by the
    other fields. Two findings that read the same are equal, so that a report shows only one.
    """

    code: str
    message: str
    remedy: str
    # The name of what the finding is about, such as a package, a library, a check or a variable.
    subject: str = field(default="", compare=False, kw_only=True)
    # The Python package that is at fault.
    package: str = field(default="", compare=False, kw_only=True)
    # The path of the file that is at fault. If the message names several, this is the first.
    file: str = field(default="", compare=False, kw_only=True)
    # The names of the shared libraries that the file asks for, and that are not there.
    missing: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    severity: Severity = field(default="problem", compare=False, kw_only=True)

    @property
    def needs_action(self) -> bool:
        """Returns True if the user should follow the remedy."""
        return self.severity == "problem"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Makes pydantic upgrade each stored finding, whichever document holds the finding."""
        from pydantic_core import core_schema  # slow to import

        from imagesmith.model.stored_finding import upgrade_finding

        return core_schema.no_info_before_validator_function(upgrade_finding, handler(source))
