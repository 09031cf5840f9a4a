"""`clean`."""

from imagesmith.builder.clean import free_space
from imagesmith.model import answers
from imagesmith.model.progress import Progress
from imagesmith.options.arguments import command, engine_name


@command
def clean(
    *,
    all: bool = False,
    dry_run: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Cleaned:
    """Removes the images that imagesmith built, and its caches. `all` includes certified ones."""
    freed = free_space(engine_name(engine), all, dry_run, progress or Progress())
    images = [answers.CleanedImage(**vars(image)) for image in freed.images]
    folders = [answers.CleanedFolder(path=path, bytes=size) for path, size in freed.folders.items()]
    return answers.Cleaned(dry_run=dry_run, images=tuple(images), folders=tuple(folders))
