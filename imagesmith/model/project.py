"""What tells one project from another on a host."""

from dataclasses import dataclass

TRIAL_PREFIX = "bisect-"  # starts the name of every matrix that `bisect` makes up


@dataclass(frozen=True)
class Project:
    """A matrix, or a folder that is built without one. Two projects may have the same name."""

    name: str
    path: str = ""  # of its matrix file, with links resolved; empty for a bundled matrix
    is_implied: bool = False  # by --project or --dockerfile, so there is no file at `path`
