"""Decides which of the team's own tags `publish` gives to each image."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith.config.matrix_file import find_matrix, load_matrix
from imagesmith.model.errors import InputError
from imagesmith.model.labels import REVISION_LABEL, VERSION_LABEL
from imagesmith.model.own_tags import fill_tags, tag_values
from imagesmith.model.progress import Progress
from imagesmith.publish.eligibility import Publishable
from imagesmith.store.projects import ProjectImages


def matrix_tags(file_or_name: str | None, project: ProjectImages) -> Sequence[str]:
    """Returns the `tags` of the project's matrix, or none if the project has no matrix file."""
    if project.builds and not project.builds.project.is_implied:
        path = Path(project.builds.project.path)
        if path.is_file():
            return load_matrix(path).tags
    try:
        file = find_matrix(file_or_name)
    except InputError:  # the project is known only by its name
        return ()
    return file.load().tags


def with_own_tags(
    releases: Sequence[Publishable],
    templates: Sequence[str],
    project: ProjectImages | None,
    progress: Progress,
) -> list[Publishable]:
    """Returns the releases with their own tags. Raises if two images would share a tag.

    A project keeps the images of earlier builds, such as one with an older torch. The tags go only
    to those of the same version and commit as its last build. With no `project`, the user has named
    the images, and all get the tags.
    """
    if not (templates and releases):
        return list(releases)
    releases_by_image: dict[str, list[Publishable]] = {}
    for release in releases:
        releases_by_image.setdefault(release.entry.config_digest, []).append(release)

    values, names = {}, {}
    for digest, image_releases in releases_by_image.items():
        first = image_releases[0]
        name = names[digest] = f"{first.entry.reference} ({digest[7:19]})"
        if project is None or _source_of(first) == _source_of(_last_built(releases, project)):
            values[name] = _values_of(image_releases)
        else:
            progress.notice(f"{name} is of another version or commit, and gets none of your tags.")
    tags = fill_tags(templates, values)

    tagged = []
    for release in releases:
        own_tags = tags.get(names[release.entry.config_digest], ())
        tagged.append(replace(release, own_tags=tuple(own_tags)))
    return tagged


def _last_built(releases: Sequence[Publishable], project: ProjectImages) -> Publishable:
    """Returns the release that the project built last, or if it built none, the one tested last."""
    for image_id in reversed(project.latest.values()):
        for release in releases:
            if image_id in (release.image.id, release.entry.config_digest):
                return release
    return max(releases, key=lambda release: release.entry.created)


def _source_of(release: Publishable) -> tuple[str | None, str | None]:
    """Returns the version and the commit of an image with the user's code, or else two Nones."""
    labels = release.image.labels
    if REVISION_LABEL not in labels:
        return None, None
    return labels.get(VERSION_LABEL), labels[REVISION_LABEL]


def _values_of(releases: Sequence[Publishable]) -> dict[str, str]:
    """Returns what the placeholders stand for in the tags of one image, from its releases.

    An image that a matrix built has the values that `build` used. Any other has its certificate's.
    """
    image, entry = releases[0].image, releases[0].entry
    archs = sorted(release.arch for release in releases)
    origin = image.origin
    if origin and set(archs) & set(origin.axes.image_archs):
        return tag_values(image.labels, origin.axes, origin.axes.image_archs)
    return tag_values(image.labels, entry.contents, archs)
