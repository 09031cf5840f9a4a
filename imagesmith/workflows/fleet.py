"""Reads `arch` and `fleet`, which several commands take."""

from imagesmith.config.flags import read_gpus
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Words


def named_gpus(arch: Words, fleet: File | None, progress: Progress) -> tuple[FleetGpu, ...]:
    """Returns the GPUs in the fleet's file, and then those that `arch` adds."""
    listed: tuple[FleetGpu, ...] = ()
    if fleet:
        from imagesmith.config.fleet_file import read_fleet  # slow to import

        listed = read_fleet(arguments.file("fleet", fleet), progress.notice)
    return tuple(dict.fromkeys([*listed, *read_gpus(arguments.words("arch", arch))]))
