"""Records which project built each image on this host.

A matrix's name cannot tell, since two projects may share it. A label cannot tell either: with the
folder in a label, two checkouts of one project would no longer build the same image.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from imagesmith._util import paths
from imagesmith.model.project import Project
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import store_lock


@dataclass
class Builds:
    """Holds the images that one project has built on this host."""

    project: Project
    working_folders: set[str] = field(default_factory=set)  # where its builds were started
    image_ids: set[str] = field(default_factory=set)
    # The id of the last image of each tag, in the order in which they were built.
    latest: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ProjectImages:
    """Tells the images of a project from those of other projects with the same name."""

    name: str
    builds: Builds | None  # None if the project has built nothing here, or is known only by name
    namesakes: tuple[Builds, ...] = ()

    def includes(self, entry: Entry) -> bool:
        """Returns whether a certificate may be the project's.

        An image that no project built on this host, such as one in a registry, goes by its name.
        """
        ids = {entry.image_id, entry.config_digest}
        if entry.matrix != self.name:
            return False
        if self.builds and ids & self.builds.image_ids:
            return True
        return not any(ids & other.image_ids for other in self.namesakes)

    def can_claim(self, image_id: str) -> bool:
        """Returns whether an image with the project's name can be no other project's."""
        if self.builds and image_id in self.builds.image_ids:
            return True
        return not self.namesakes

    @property
    def latest(self) -> dict[str, str]:
        """Returns the id of the image that the project last built under each tag."""
        return self.builds.latest if self.builds else {}


def images_of(project: Project) -> ProjectImages:
    """Looks up what a project has built, and what other projects of its name have."""
    builds, namesakes = None, []
    for record in all_builds():
        if _file_of(record.project) == _file_of(project):
            builds = record
        elif record.project.name == project.name:
            namesakes.append(record)
    return ProjectImages(project.name, builds, tuple(namesakes))


def all_builds() -> list[Builds]:
    """Reads the record of every project. A damaged record is skipped."""
    records = map(_read, sorted((paths.state_dir() / "projects").glob("*.json")))
    return [record for record in records if record]


def was_built_here(image_id: str) -> bool:
    """Returns whether some project on this host built the image."""
    return any(image_id in record.image_ids for record in all_builds())


def record_build(project: Project, tag: str, image_id: str) -> None:
    """Stores that the project, started from the current folder, built this image."""
    with store_lock():
        builds = _read(_file_of(project)) or Builds(project)
        builds.project = project
        builds.working_folders.add(str(Path.cwd()))
        builds.image_ids.add(image_id)
        builds.latest.pop(tag, None)
        builds.latest[tag] = image_id
        _write(builds)


def record_successor(old_id: str, new_id: str) -> None:
    """Gives a new image the place of the image that it was made from, in every project."""
    with store_lock():
        for builds in all_builds():
            if old_id not in builds.image_ids:
                continue
            builds.image_ids.add(new_id)
            for tag, image_id in builds.latest.items():
                if image_id == old_id:
                    builds.latest[tag] = new_id
            _write(builds)


def _file_of(project: Project) -> Path:
    """Returns the file in the state folder that records the project's builds."""
    key = sha256(json.dumps([project.name, project.path]).encode()).hexdigest()[:16]
    return paths.state_dir() / "projects" / f"{key}.json"


def _read(path: Path) -> Builds | None:
    """Reads a project's record of builds. Returns None if the file is missing or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        fields = json.loads(path.read_bytes())
        project = Project(fields["name"], fields["path"], fields["is_implied"])
        return Builds(
            project, set(fields["working_folders"]), set(fields["images"]), dict(fields["latest"])
        )
    return None


def _write(builds: Builds) -> None:
    """Writes a project's record of builds to the state folder."""
    fields = {
        "schema": 1,
        **vars(builds.project),
        "working_folders": sorted(builds.working_folders),
        "images": sorted(builds.image_ids),
        "latest": builds.latest,
    }
    paths.write_atomically(_file_of(builds.project), json.dumps(fields, indent=1) + "\n")
