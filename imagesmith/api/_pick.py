"""`pick`."""

from typing import Unpack

from imagesmith.model.answers import picking as answers
from imagesmith.model.progress import Progress
from imagesmith.options.arguments import engine_name
from imagesmith.options.command import command
from imagesmith.options.picking import FleetKeywords, PickKeywords, read_fleet_choice, read_wish
from imagesmith.workflows import pick as workflow


class _Keywords(PickKeywords, FleetKeywords):
    """The groups of options that `pick` takes."""


@command
def pick(
    *,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[_Keywords],
) -> answers.Pick:
    """Finds the best certified image for this host, for one with `gpu`, or for each of `fleet`.

    `sources` is --from.
    """
    wish, choice = read_wish(options), read_fleet_choice(options)
    progress = progress or Progress()
    if choice.fleet is None:
        return workflow.pick(wish, engine_name(engine), progress)
    from imagesmith.workflows.pick_fleet import pick_for_fleet  # slow to import

    return pick_for_fleet(choice.fleet, wish, choice, engine_name(engine), progress)
