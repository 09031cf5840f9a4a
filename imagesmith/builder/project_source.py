"""Finds the version, commit and repository of the user's code, for an image's labels and tags."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from imagesmith.config.context_files import copied_files, docker_context, project_files
from imagesmith.config.extras import Extras
from imagesmith.config.git_checkout import Checkout, find_checkout
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import LocalPackage
from imagesmith.config.project_version import NO_VERSION, VersionSettings
from imagesmith.model.own_tags import names_the_source
from imagesmith.model.progress import Progress
from imagesmith.model.source import DIRTY, GitVersion, Source
from imagesmith.resolve.cell import Plan
from imagesmith.resolve.local import local_packages

_PRETEND_VERSION = "SETUPTOOLS_SCM_PRETEND_VERSION"


def with_source(plan: Plan, progress: Progress, sets_labels: bool = True) -> Plan:
    """Returns the plan with the source of the user's code in each cell.

    An image with none of the user's code gets no source, unless its tags need it. So a new commit
    leaves that image, and its certificate, as they are.
    """
    if not plan.cells:
        return plan
    extras = plan.cells[0].extras
    application = extras.application
    has_code = application.project or application.copy or extras.dockerfile
    needs_source = any(map(names_the_source, plan.matrix.tags))
    if not (has_code or needs_source or local_packages(extras.packages)):
        return plan
    source = replace(_read_source(extras, plan.matrix, progress), sets_labels=sets_labels)
    cells = [replace(cell, extras=replace(cell.extras, source=source)) for cell in plan.cells]
    return replace(plan, cells=tuple(cells))


def _read_source(extras: Extras, matrix: Matrix, progress: Progress) -> Source:
    """Reads the source of the project, and the version of each package that asks git for it."""
    folder = extras.application.project or extras.application.root
    if extras.dockerfile:
        folder = extras.dockerfile.context
    reader = _VersionReader(extras, matrix, progress)
    git_versions = {}
    for package in local_packages(extras.packages):
        if VersionSettings(package.folder).asks_git():
            git_versions[package.name] = reader.version_to_install(package)
    source = Source(
        version=reader.version_for_label(folder.resolve()),
        git_versions=git_versions,
        hides_version_file=bool(git_versions) and not (folder / "src").is_dir(),
    )

    checkout = reader.checkout_of(folder.resolve())
    if checkout is None:
        return source
    revision = checkout.commit
    if _has_uncommitted_files(checkout, extras):
        revision += DIRTY
    return replace(source, revision=revision, url=checkout.web_address())


class _VersionReader:
    """Works out the versions of the user's folders, and asks git only once about each checkout."""

    def __init__(self, extras: Extras, matrix: Matrix, progress: Progress) -> None:
        self._extras = extras
        self._progress = progress
        self._pretended = matrix.env.get(_PRETEND_VERSION) or os.environ.get(_PRETEND_VERSION)
        self.checkout_of = cache(find_checkout)

    def version_for_label(self, folder: Path) -> str:
        """Returns the project's version, or '' if it has none, or if git's tags may be missing."""
        settings = VersionSettings(folder)
        written = settings.written_version()
        if written and written != NO_VERSION:  # that one is a placeholder, which a release replaces
            return written
        if tagged := self._tagged_version(folder):
            return tagged.current
        untagged, doubt = self._untagged_version(folder)
        return untagged.current if settings.asks_git() and not doubt else written

    def version_to_install(self, package: LocalPackage) -> GitVersion:
        """Returns the version of a package that asks git. Tells the user if it may be wrong."""
        if tagged := self._tagged_version(package.folder):
            return tagged
        untagged, doubt = self._untagged_version(package.folder)
        if doubt:
            self._progress.notice(f"{package.name} gets the version {untagged.current}, {doubt}")
        return untagged

    def _tagged_version(self, folder: Path) -> GitVersion | None:
        """Returns the version that the variable or git's tags give, or None if neither does."""
        if self._pretended:
            return GitVersion(self._pretended, self._pretended)
        checkout = self.checkout_of(folder)
        if checkout is None:
            return None
        return VersionSettings(folder).git_version(checkout, self._is_dirty(checkout))

    def _untagged_version(self, folder: Path) -> tuple[GitVersion, str]:
        """Returns the version where git shows no tag, and any reason why a tag may be missing."""
        checkout = self.checkout_of(folder)
        is_dirty = checkout is not None and self._is_dirty(checkout)
        version = VersionSettings(folder).untagged_version(checkout, is_dirty)
        doubt = ""
        if checkout is None and version.current == NO_VERSION:
            doubt = f"as git does not know its folder. To give it one, set {_PRETEND_VERSION}."
        if checkout and checkout.is_shallow:
            doubt = "as this shallow clone has no version tag. Run `git fetch --unshallow --tags`."
        return version, doubt

    def _is_dirty(self, checkout: Checkout) -> bool:
        """Returns True if a tracked file has changed. Untracked files do not change a version."""
        return bool(_changed_files(checkout, self._extras))


def _changed_files(checkout: Checkout, extras: Extras) -> set[Path]:
    """Lists the tracked files that have changed, without those that imagesmith itself writes."""
    return checkout.changed_files - extras.application.private.outputs


def _has_uncommitted_files(checkout: Checkout, extras: Extras) -> bool:
    """Returns True if a tracked file has changed, or if an untracked file goes into the image."""
    if _changed_files(checkout, extras):
        return True
    untracked = checkout.untracked_files() - extras.application.private.outputs
    return bool(untracked) and not untracked.isdisjoint(_files_in_the_image(extras))


def _files_in_the_image(extras: Extras) -> list[Path]:
    """Lists the user's files that a build is given: the project, `copy`, or Docker's context."""
    application = extras.application
    private = application.private
    if extras.dockerfile:
        context = extras.dockerfile.context
        return list(docker_context(context, context / ".dockerignore", private).files.values())
    files: list[Path] = []
    if project := application.project:
        files += project_files(project, project, private).files.values()
    for copied in application.copy:
        if copied.is_folder:
            files += copied_files(copied.source, application.root, private).files.values()
        else:
            files.append(copied.source.resolve())
    return files
