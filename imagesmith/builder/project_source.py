"""Finds the version, commit and repository of the user's code, for an image's labels and tags."""

import os
from dataclasses import replace
from pathlib import Path

from imagesmith.config.context_files import copied_files, docker_context, project_files
from imagesmith.config.extras import Extras
from imagesmith.config.git_checkout import Checkout, find_checkout
from imagesmith.config.matrix import Matrix
from imagesmith.config.project_version import NO_VERSION, VersionSettings
from imagesmith.model.own_tags import names_the_source
from imagesmith.model.progress import Progress
from imagesmith.model.source import DIRTY, GitVersion, Source
from imagesmith.resolve.cell import Plan
from imagesmith.resolve.local import local_packages

_PRETEND_VERSION = "SETUPTOOLS_SCM_PRETEND_VERSION"


def with_source(plan: Plan, progress: Progress) -> Plan:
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
    source = _read_source(extras, plan.matrix, progress)
    cells = [replace(cell, extras=replace(cell.extras, source=source)) for cell in plan.cells]
    return replace(plan, cells=tuple(cells))


def _read_source(extras: Extras, matrix: Matrix, progress: Progress) -> Source:
    """Reads the source of the project, and the version of each package that asks git for it."""
    folder = extras.application.project or extras.application.root
    if extras.dockerfile:
        folder = extras.dockerfile.context
    checkout = find_checkout(folder)
    pretended = matrix.env.get(_PRETEND_VERSION) or os.environ.get(_PRETEND_VERSION)
    settings = VersionSettings(folder)
    version = settings.written_version() or pretended or ""
    if not version and (tagged := _tagged_version(settings, checkout, extras)):
        version = tagged.current

    git_versions = {}
    for package in local_packages(extras.packages):
        package_settings = VersionSettings(package.folder)
        if not package_settings.asks_git():
            continue
        if pretended:
            git_versions[package.name] = GitVersion(pretended, pretended)
            continue
        package_checkout = find_checkout(package.folder)
        git_version = _tagged_version(package_settings, package_checkout, extras)
        if git_version is None:
            git_version = package_settings.untagged_version(package_checkout)
            if reason := _why_tags_are_missing(package_checkout, git_version):
                progress.notice(f"{package.name} gets the version {git_version.current}, {reason}")
            elif not version and package.folder == folder.resolve():
                version = git_version.current
        git_versions[package.name] = git_version

    if checkout is None:
        return Source(version, git_versions=git_versions)
    revision = checkout.commit
    if _has_uncommitted_files(checkout, extras):
        revision += DIRTY
    return Source(version, revision, checkout.web_address(), git_versions)


def _tagged_version(
    settings: VersionSettings, checkout: Checkout | None, extras: Extras
) -> GitVersion | None:
    """Returns the version that git's tags give, or None if there is no checkout or no tag."""
    if checkout is None:
        return None
    return settings.git_version(checkout, is_dirty=bool(_changed_files(checkout, extras)))


def _why_tags_are_missing(checkout: Checkout | None, version: GitVersion) -> str:
    """Says why git may have tags that cannot be seen here. Returns '' if there is no doubt."""
    if checkout is None and version.current == NO_VERSION:
        return f"as git does not know its folder. To give it one, set {_PRETEND_VERSION}."
    if checkout and checkout.is_shallow:
        return "as this shallow clone has no version tag. Run `git fetch --unshallow --tags`."
    return ""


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
