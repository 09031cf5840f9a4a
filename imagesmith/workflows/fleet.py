"""Reads the GPUs that `arch` and `fleet` name, which several commands take."""

from collections.abc import Sequence
from pathlib import Path

from imagesmith.config.flags import read_gpus
from imagesmith.model.fleet import FleetGpu, distinct_gpus
from imagesmith.model.progress import Progress


def named_gpus(arch: Sequence[str], fleet: Path | None, progress: Progress) -> tuple[FleetGpu, ...]:
    """Returns the GPUs in the fleet's file, and then the GPUs that `arch` adds, each once."""
    gpus: list[FleetGpu] = []
    if fleet:
        from imagesmith.config.fleet_file import read_fleet  # slow to import

        gpus += read_fleet(fleet, progress.notice)
    gpus += read_gpus(arch)
    return distinct_gpus(gpus)
