"""The steps of `clean`."""

from imagesmith.builder.clean import free_space
from imagesmith.model.answers import housekeeping as answers
from imagesmith.model.progress import Progress


def clean(everything: bool, dry_run: bool, engine_name: str, progress: Progress) -> answers.Cleaned:
    """Removes imagesmith's images and caches. Certified images stay, unless `everything` is set."""
    return free_space(engine_name, everything, dry_run, progress)
