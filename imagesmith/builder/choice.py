"""Chooses between the two builders. Pure."""

from imagesmith.model.errors import InputError
from imagesmith.model.platform import host_platform
from imagesmith.resolve.cell import Plan


def writes_layers(asked: str, plan: Plan, pushes: bool, has_cache: bool) -> bool:
    """`auto` follows the figures in docs/project/benchmarks.md."""
    obstacle = _obstacle(plan, has_cache)
    if asked == "layers" and obstacle:
        raise InputError(f"--builder layers {obstacle}.", "Pass --builder dockerfile.")
    if asked == "auto":
        return pushes and not obstacle
    return asked == "layers"


def _obstacle(plan: Plan, has_cache: bool) -> str | None:
    if plan.matrix.dockerfile:
        return "cannot build a Dockerfile of your own"
    if has_cache:
        return "takes no --cache-from or --cache-to"
    if any((cell.base or plan.base).platform != host_platform() for cell in plan.cells):
        return f"runs the image's Python on this host, and so builds only for {host_platform()}"
    return None
