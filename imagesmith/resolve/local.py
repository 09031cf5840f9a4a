"""The folders of the user's own code that are installed as packages."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagesmith.config.context_files import Files, source_files
from imagesmith.config.extras import Extras
from imagesmith.config.packages import LocalPackage, Packages
from imagesmith.resolve.fetch import local_path
from imagesmith.resolve.source_package import SourcePackage, read_folder


def local_packages(files: Packages) -> list[LocalPackage]:
    """Lists the folders to install: those that were read, and those that uv had to be told of."""
    found = list(files.folders)
    for requirement in map(Requirement, (text for text in files.requirements if "@" in text)):
        if (path := local_path(requirement.url or "")) and path.is_dir():
            found.append(LocalPackage(canonicalize_name(requirement.name), path))
    return found


def local_files(package: LocalPackage, own: Extras) -> Files:
    application = own.application
    return source_files(
        package.folder, application.project or application.root, application.private
    )


def local_sources(own: Extras) -> dict[str, SourcePackage]:
    packages = local_packages(own.packages)
    return {each.name: read_folder(each.name, local_files(each, own)) for each in packages}
