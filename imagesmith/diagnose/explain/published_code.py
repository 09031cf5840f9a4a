"""Asks what is known of published wheels, for an error that does not name its cause."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from imagesmith.compat.archs import is_tegra
from imagesmith.diagnose.explain.cause import Cause
from imagesmith.diagnose.explain.log_ends import LogEnds
from imagesmith.diagnose.explain.matching import Quote
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.diagnose.explain.symptoms import Case, Symptom

# Takes a package as a traceback names it, its version if known, and the setup. Returns what keeps
# the package's published wheel from running on the setup's GPU, if anything is known to.
WheelLookup = Callable[[str, str | None, Setup], Cause | None]

_NVIDIA_LIBRARIES = ("cudnn", "cublas", "cusolver", "cusparse", "cufft", "curand", "nccl")
_MOST_PACKAGES = 6


def causes_in_wheels(case: Case, ends: LogEnds, lookup: WheelLookup) -> Iterator[Cause]:
    """Yields a cause for each package of the error whose published wheel does not fit the GPU."""
    setup = case.setup
    error = case.shows("no-code", "no-function", "not-built-for-gpu", "arch-mismatch", "bad-ptx")
    error = error or case.vague_error
    # Only the wheels for x86-64 have been scanned.
    if not error or not setup.arch or setup.platform == "linux/arm64" or is_tegra(setup.arch):
        return
    for package in _suspects(error, setup, ends)[:_MOST_PACKAGES]:
        version, quotes = _version_of(package, setup, ends)
        fault = lookup(package, version, setup)
        if fault:
            yield replace(fault, evidence=(error.quote, *quotes))


def _suspects(error: Symptom, setup: Setup, ends: LogEnds) -> list[str]:
    """Lists the packages that the error may come from, the nearest to the error first."""
    text = error.quote.text.lower()
    names = [f"nvidia-{name}" for name in _NVIDIA_LIBRARIES if name in text]
    names += ends.packages_in_traceback()
    names += filter(None, (setup.package, setup.framework))
    return list(dict.fromkeys(names))


def _version_of(package: str, setup: Setup, ends: LogEnds) -> tuple[str | None, list[Quote]]:
    """Returns a package's version if it is known, with the log's line that gives it, if any."""
    if package == "nvidia-cudnn" and setup.cudnn:
        return setup.cudnn, []
    if package == setup.framework and setup.framework_version:
        return setup.framework_version, []
    in_log = ends.version_of(package)
    if in_log is None:
        return None, []
    version, quote = in_log
    return version, [quote]
