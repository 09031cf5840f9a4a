"""Reads `arch` and `fleet`, which several commands take."""

from collections.abc import Sequence
from pathlib import Path

from imagesmith.config.flags import read_gpus
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.progress import Progress


def named_gpus(arch: Sequence[str], fleet: Path | None, progress: Progress) -> tuple[FleetGpu, ...]:
    """Returns the GPUs in the fleet's file, and then those that `arch` adds."""
    if fleet is None:
        return read_gpus(arch)
    from imagesmith.config.fleet_file import read_fleet  # slow to import

    return tuple(dict.fromkeys([*read_fleet(fleet, progress.notice), *read_gpus(arch)]))
