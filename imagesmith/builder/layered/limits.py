"""What the layer builder cannot do. With `--builder auto`, an engine then builds the image."""

from imagesmith.builder.layered.files import Files
from imagesmith.builder.steps import SITE_PACKAGES, VENV
from imagesmith.model.errors import HostError

_EXPORT_PROGRAMS = ("comm", "find", "sed", "sort", "tar")  # that the `export-changes` script runs
_PROGRAM_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin")


class BeyondLayersError(HostError):
    """The layer builder cannot make an image, which the Dockerfile builder may be able to make."""

    code = "build-failed"

    def __init__(
        self, message: str, remedy: str = "Pass --builder dockerfile.", code: str | None = None
    ) -> None:
        super().__init__(message, remedy, code)


def require_plain_base(name: str, files: Files, runs_steps: bool) -> None:
    """Raises if wheels' layers, which are the same on every base, do not fit on this base.

    With `runs_steps`, the base must also have the programs that bring back an engine's changes.
    """
    if files.resolve(SITE_PACKAGES) != SITE_PACKAGES.lstrip("/"):
        raise BeyondLayersError(f"The base {name} has a link on the way to {SITE_PACKAGES}.")
    if files.find(f"{VENV}/pyvenv.cfg"):  # an installer would replace some of its packages
        raise BeyondLayersError(f"The base {name} has an environment at {VENV} already.")
    if not runs_steps:
        return
    for program in _EXPORT_PROGRAMS:
        if not any(files.find(f"{folder}/{program}") for folder in _PROGRAM_FOLDERS):
            raise BeyondLayersError(f"The base {name} has no `{program}`.")
