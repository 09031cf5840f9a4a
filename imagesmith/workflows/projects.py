"""Finds the project that a command means, and that project's images."""

from collections.abc import Iterable
from pathlib import Path

from imagesmith._util.text import some, suggest
from imagesmith.config.matrix_file import find_matrix
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import InputError
from imagesmith.model.project import Project
from imagesmith.oci.image import Image
from imagesmith.store.entry import Entry
from imagesmith.store.projects import ProjectImages, all_builds, images_of

_DEFAULT = Project("default")


def project_images(file_or_name: str | None) -> ProjectImages:
    """Returns the images of the matrix that --matrix names, or else of the current folder.

    A word that is neither a file nor a bundled matrix is taken for a project's name.
    """
    try:
        file = find_matrix(file_or_name)
    except InputError:
        if file_or_name and not _looks_like_a_path(file_or_name):
            return _images_named(file_or_name)
        raise
    if file_or_name is None and file.bundled:
        return images_of(_project_without_a_file())
    return images_of(file.project(file.load().name))


def require_known_matrix(file_or_name: str | None, entries: Iterable[Entry]) -> None:
    """Refuses a --matrix that is no file, and that no project and no certificate has as its name.

    `entries` are the certificates that the command can see. They are read only as far as needed.
    """
    if file_or_name is None or _is_a_matrix_file(file_or_name):
        return
    names = {builds.project.name for builds in all_builds()}
    if file_or_name in names:
        return
    for entry in entries:
        if entry.matrix == file_or_name:
            return
        if entry.matrix:
            names.add(entry.matrix)
    remedy = "Give the path of its YAML file."
    if names:
        remedy = suggest(file_or_name, sorted(names))
    message = f"--matrix: no file, built project or certificate has the name '{file_or_name}'."
    raise InputError(message, remedy)


def project_image(engine: Engine, project: ProjectImages, tag: str) -> Image | None:
    """Returns the project's image with this build tag, even if another project took the tag."""
    tagged = engine.image(tag)
    if tagged and project.can_claim(tagged.id):
        return tagged
    if tagged and project.can_claim(engine.config_digest(tagged)):
        return tagged
    if tag in project.latest:
        return engine.image(project.latest[tag])
    return None


def _is_a_matrix_file(file_or_name: str) -> bool:
    """Returns True if the text is the path of a file, or the name of a bundled matrix."""
    try:
        find_matrix(file_or_name)
    except InputError:
        return False
    return True


def _looks_like_a_path(text: str) -> bool:
    """Returns True if the text has a slash, or ends like a YAML file."""
    return "/" in text or text.endswith((".yaml", ".yml"))


def _images_named(name: str) -> ProjectImages:
    """Returns the images of the project with this name.

    If several projects have the name, that of the current folder is taken. If that leaves none or
    several, the images are known by the name alone.
    """
    named_here = [project for project in _projects_here() if project.name == name]
    projects = named_here or _projects_named(name)
    if len(projects) == 1:
        return images_of(projects[0])
    return ProjectImages(name, None)


def require_one_project(images: ProjectImages) -> None:
    """Refuses a name that stands for several projects, before their images leave this host."""
    is_only_a_name = not (images.builds or images.namesakes)
    if not is_only_a_name:
        return
    projects = _projects_named(images.name)
    if projects:
        raise InputError(
            f"Several projects are named {images.name}: {some(map(_describe_location, projects))}.",
            "Give the matrix's file with --matrix, or name the images.",
        )


def _projects_named(name: str) -> list[Project]:
    """Lists the projects of this name that have built an image on this host."""
    return [builds.project for builds in all_builds() if builds.project.name == name]


def _project_without_a_file() -> Project:
    """Returns the project that was built in a folder with no imagesmith.yaml, if that is clear."""
    projects = _projects_here()
    has_implied = any(project.is_implied for project in projects)
    if not projects or (_DEFAULT in projects and not has_implied):
        return _DEFAULT
    if len(projects) == 1 and has_implied:
        return projects[0]
    names = some(sorted({project.name for project in projects}))
    raise InputError(
        f"This folder has no imagesmith.yaml, and these were built in it: {names}.",
        "Say which you mean with --matrix NAME, or name the images.",
    )


def _projects_here() -> list[Project]:
    """Lists the projects that lie in the current folder, and then those built from it."""
    here = Path.cwd()
    lying_here, built_from_here = [], []
    for builds in all_builds():
        if Path(builds.project.path).parent == here:
            lying_here.append(builds.project)
        elif str(here) in builds.working_folders:
            built_from_here.append(builds.project)
    return lying_here + built_from_here


def _describe_location(project: Project) -> str:
    """Returns the project's folder for a message, or 'the bundled matrix' if it has none."""
    if project.path:
        return str(Path(project.path).parent)
    return "the bundled matrix"
