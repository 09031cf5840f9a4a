"""The steps of `clean`."""

from imagesmith.builder.clean import free_space
from imagesmith.model import answers
from imagesmith.model.progress import Progress


def clean(everything: bool, dry_run: bool, engine_name: str, progress: Progress) -> answers.Cleaned:
    """Removes imagesmith's images and caches. Certified images stay, unless `everything` is set."""
    freed = free_space(engine_name, everything, dry_run, progress)
    images = [answers.CleanedImage(**vars(image)) for image in freed.images]
    folders = [answers.CleanedFolder(path=path, bytes=size) for path, size in freed.folders.items()]
    return answers.Cleaned(dry_run=dry_run, images=tuple(images), folders=tuple(folders))
