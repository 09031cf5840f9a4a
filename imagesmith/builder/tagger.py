"""Gives built images the team's own tags: in the registry of --push, or else in the engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from imagesmith.builder.settings import users_labels
from imagesmith.certify.result import Result
from imagesmith.config.tag_templates import without_repository
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError, ImagesmithError, InputError
from imagesmith.model.labels import REVISION_LABEL
from imagesmith.model.own_tags import OwnTag, fill_tags, names_the_source, tag_values
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry, well_formed
from imagesmith.oci.stored_image import stored_image
from imagesmith.publish.own_tags import holder_of, require_free_release_tags, tag_taken
from imagesmith.resolve.cell import Cell, Plan

_VERDICTS_TO_TAG = ("certified", "inspected", "built")


class Tagger:
    """Checks the tags of one plan before its images are built, and sets them afterwards."""

    def __init__(
        self,
        plan: Plan,
        registry: Registry | None,
        connect: Callable[[], Engine],
        progress: Progress,
    ) -> None:
        """Takes the registry of --push, or None to tag the images in the engine."""
        self._plan = plan
        self._registry = registry
        self._connect = connect
        self._progress = progress
        self._templates = list(plan.matrix.tags)
        if registry:
            self._templates = without_repository(self._templates, "--push", registry.reference)

    def check(self, are_from_flags: bool) -> None:
        """Refuses a tag that lacks a value, that two images would share, or that a release has.

        A matrix's tags do not stop a local build from a folder that git does not know. Those that
        need the missing version or commit are then left out.
        """
        cells = {cell.axes.image: cell for cell in self._plan.cells}
        values = {}
        for name, cell in cells.items():
            values[name] = tag_values(_planned_labels(cell), cell.axes, cell.axes.image_archs)
        if not (are_from_flags or self._registry):
            self._leave_out_tags_with_no_source(next(iter(values.values())))
        for name, tags in fill_tags(self._templates, values).items():
            self._refuse_tags_of_other_commits(tags, _planned_labels(cells[name]))

    def apply(self, results: Sequence[Result]) -> list[Result]:
        """Tags each image that has not failed on any of its archs, and returns the new results."""
        cells = {cell.id: cell for cell in self._plan.cells}
        results_by_image: dict[str, list[Result]] = {}
        for result in results:
            results_by_image.setdefault(cells[str(result.cell)].axes.image, []).append(result)

        new_results = {}
        for image_results in results_by_image.values():
            if all(result.verdict in _VERDICTS_TO_TAG for result in image_results):
                cell = cells[str(image_results[0].cell)]
                for result in self._tag_image(cell, image_results):
                    new_results[result.cell] = result
        return [new_results.get(result.cell, result) for result in results]

    def _leave_out_tags_with_no_source(self, values: dict[str, str]) -> None:
        """Drops, with a notice, each tag whose {version} or {git_sha} has no value."""
        for template in list(filter(names_the_source, self._templates)):
            try:
                fill_tags([template], {"the image": values})
            except InputError as error:
                self._progress.notice(f"{error} That tag is left out. {error.finding.remedy}")
                self._templates.remove(template)

    def _refuse_tags_of_other_commits(self, tags: Sequence[OwnTag], labels: dict[str, str]) -> None:
        """Raises if a release's tag names an image of another commit, which this one cannot be."""
        registry, revision = self._registry, labels.get(REVISION_LABEL)
        if not (registry and revision):
            return
        with well_formed(registry.reference):
            for own in tags:
                holder = None if own.moves else holder_of(registry, own.tag)
                if not (holder and holder.config_digest):
                    continue
                config = registry.listed_document(holder.config_digest, is_manifest=False)
                holder_labels = (config.get("config") or {}).get("Labels") or {}
                if holder_labels.get(REVISION_LABEL, revision) != revision:
                    raise tag_taken(registry, own.tag, holder)

    def _tag_image(self, cell: Cell, results: Sequence[Result]) -> list[Result]:
        """Sets the tags of one image. Returns its results with the tags, or with the error."""
        names: list[str] = []
        try:
            for name in self._set_tags(cell, results[0]):
                names.append(name)
        except ImagesmithError as error:
            finding = error.finding
            if finding.code != "tag-taken":
                finding = replace(finding, code="tag-failed")
            results = [
                replace(result, verdict="error", findings=(finding, *result.findings))
                for result in results
            ]
        return [replace(result, tags=tuple(names)) for result in results]

    def _set_tags(self, cell: Cell, result: Result) -> Iterator[str]:
        """Sets the tags that the built image's labels give, and yields each with its repository."""
        image = self._image_of(result)
        values = tag_values(image.labels, cell.axes, cell.axes.image_archs)
        (tags,) = fill_tags(self._templates, {cell.axes.image: values}).values()
        if self._registry and result.pushed:
            yield from _tag_in_registry(self._registry, result.pushed, tags)
            return
        for own in tags:
            name = f"{own.repository or self._plan.matrix.name}:{own.tag}"
            self._connect().tag(image.id, name)
            yield name

    def _image_of(self, result: Result) -> Image:
        """Returns the image of a result, from imagesmith's cache or else from the engine."""
        image_id = str(result.image_id)
        if stored := stored_image(image_id):
            return stored.image
        if image := self._connect().image(image_id):
            return image
        raise HostError("The image was removed before it was tagged.", "Build it again.")


def _tag_in_registry(registry: Registry, pushed: str, tags: Sequence[OwnTag]) -> Iterator[str]:
    """Points the tags at a pushed image, and yields each. If one is taken, none is set."""
    with well_formed(registry.reference):
        digest = Reference.parse(pushed).version
        manifest = registry.listed_manifest(digest)
        if manifest is None:
            raise registry.missing(digest)
        require_free_release_tags(registry, tags, str(manifest.config_digest))
        for own in tags:
            holder = holder_of(registry, own.tag)
            if holder is None or holder.config_digest != manifest.config_digest:
                registry.put_manifest(own.tag, manifest)
            yield str(registry.reference.at(own.tag))


def _planned_labels(cell: Cell) -> dict[str, str]:
    """Returns the labels that tags are filled from, as far as they are known before the build.

    A label that the user's Dockerfile sets gets a stand-in.
    """
    source = cell.extras.source
    stand_ins = dict.fromkeys(source.labels if source else (), "unknown")
    return stand_ins | users_labels(cell)
