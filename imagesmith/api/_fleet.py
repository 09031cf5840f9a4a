"""Reads `arch` and `fleet`, which several commands take."""

from imagesmith.api import arguments
from imagesmith.api.arguments import File, Words
from imagesmith.config.flags import read_gpus
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.progress import Progress


def named_gpus(arch: Words, fleet: File | None, progress: Progress) -> tuple[FleetGpu, ...]:
    """Returns the GPUs in the fleet's file, and then those that `arch` adds."""
    listed: tuple[FleetGpu, ...] = ()
    if fleet:
        from imagesmith.config.fleet_file import read_fleet  # slow to import

        listed = read_fleet(arguments.file("fleet", fleet), progress.notice)
    return tuple(dict.fromkeys([*listed, *read_gpus(arguments.words("arch", arch))]))
