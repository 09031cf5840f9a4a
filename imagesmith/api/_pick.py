"""`pick`."""

from imagesmith.api._picker import Picker
from imagesmith.model import answers
from imagesmith.model.progress import Progress
from imagesmith.options.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.options.groups import read
from imagesmith.options.picking import Wish


@command
def pick(
    *,
    gpu: Words = None,
    driver: Word | None = None,
    platform: str | None = None,
    jetpack: Word | None = None,
    framework: Words = None,
    cuda: Word | None = None,
    python: str | None = None,
    matrix: File | None = None,
    sources: Words = None,
    key: Files = None,
    explain: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Pick:
    """Finds the best certified image for this host, or for one with `gpu`. `sources` is --from."""
    picker = Picker(read(Wish, locals()), engine_name(engine), progress or Progress())
    return picker.answer(picker.pick())
