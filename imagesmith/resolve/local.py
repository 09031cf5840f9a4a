"""The folders of the user's own code that are installed as packages."""

from packaging.requirements import Requirement

from imagesmith.config.context_files import Files, source_files
from imagesmith.config.extras import Extras
from imagesmith.config.packages import LocalPackage, Packages, name_in
from imagesmith.resolve.fetch import local_path
from imagesmith.resolve.source_package import SourcePackage, read_folder


def local_packages(files: Packages) -> list[LocalPackage]:
    """Lists the folders to install: those that imagesmith read, and those that uv had to read."""
    packages = list(files.folders)
    for text in files.requirements:
        if "@" not in text:
            continue
        path = local_path(Requirement(text).url or "")
        if path and path.is_dir():
            packages.append(LocalPackage(name_in(text), path))
    return packages


def local_files(package: LocalPackage, extras: Extras) -> Files:
    """Returns the files of a local package that go into a build."""
    application = extras.application
    root = application.project or application.root
    return source_files(package.folder, root, application.private)


def local_sources(extras: Extras) -> dict[str, SourcePackage]:
    """Returns what it takes to build each local package, by the package's name."""
    sources = {}
    for package in local_packages(extras.packages):
        sources[package.name] = read_folder(package.name, local_files(package, extras))
    return sources
