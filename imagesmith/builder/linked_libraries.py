"""Finds what an image's packages need from outside: system libraries, and parts of the driver."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from posixpath import basename

from imagesmith._util import disk_cache, paths
from imagesmith.builder.steps import SITE_PACKAGES, VENV
from imagesmith.compat.capabilities import OPTIONAL_PART, USUAL, capability_behind, capability_of
from imagesmith.compat.tables import table
from imagesmith.engine.interface import Engine, Sandbox
from imagesmith.oci.image import Image
from imagesmith.scan import cache
from imagesmith.scan.binary import Binary
from imagesmith.scan.listing import Listing
from imagesmith.scan.names import framework_of, is_nvidia, library_name
from imagesmith.scan.symbols import framework_behind
from imagesmith.scan.tree import Tree
from imagesmith.suite.loader import OF_THE_DRIVER

# For each shared library, by its absolute path: what it links to, and the driver's optional
# libraries that it may open.
Libraries = Mapping[str, Sequence[str]]

_FOLDERS = ("/opt", "/usr/lib", "/usr/lib64", "/usr/local", "/lib", "/lib64")
_SHARED_LIBRARY = re.compile(r"\.so(\.|$)")
_PYTHON_MODULE = re.compile(r"\.(cpython-[^/]+|abi3)\.so$")


def missing_libraries(libraries: Libraries) -> dict[str, list[str]]:
    """Returns the libraries that Python packages cannot do without, each with those packages.

    A package cannot do without a library that most of its entry points need. A library that only a
    few of them need belongs to an optional part, such as a plugin for MPI.
    """
    paths_by_name = defaultdict(list)
    files_by_package = defaultdict(list)
    for path in libraries:
        paths_by_name[basename(path)].append(path)
        package = _package_of(path)
        if package:
            files_by_package[package].append(path)

    packages_by_library = defaultdict(list)
    for package, files in sorted(files_by_package.items()):
        entry_points = _entry_points(files, libraries)
        counts: Counter[str] = Counter()
        for path in entry_points:
            counts.update(_absent_needs(path, libraries, paths_by_name))
        for name, count in counts.items():
            if count > len(entry_points) / 2 and _is_system_library(name):
                packages_by_library[name].append(package)
    return dict(sorted(packages_by_library.items()))


def needed_capabilities(libraries: Libraries) -> dict[str, str]:
    """Returns the driver's capabilities that the image needs beyond the usual, each with a user.

    A file needs one if it links to or names a library of the driver. A file of a Python package
    also needs one if it links to a loader, such as libEGL.
    """
    users: dict[str, str] = {}
    for path, names in sorted(libraries.items()):
        # These name the driver's video libraries for parts that few programs use.
        if not names or is_nvidia(library_name(basename(path))) or framework_of(path):
            continue
        for name in names:
            capability = capability_of(name)
            if not capability and path.startswith(f"{SITE_PACKAGES}/"):
                capability = capability_behind(name)
            if capability and capability not in USUAL:
                users.setdefault(capability, _package_of(path) or basename(path))
    return users


def _package_of(path: str) -> str | None:
    """Returns the top-level Python package of a file. None for a wheel's bundled libraries."""
    if not path.startswith(f"{SITE_PACKAGES}/"):
        return None
    top = path.removeprefix(f"{SITE_PACKAGES}/").partition("/")[0]
    return None if top.endswith(".libs") else top.partition(".")[0]


def _entry_points(files: Sequence[str], libraries: Libraries) -> list[str]:
    """Returns a package's Python modules, or else those of its libraries that no other links to."""
    modules = [path for path in files if _PYTHON_MODULE.search(path)]
    if modules:
        return modules
    linked = {name for path in files for name in libraries[path]}
    return [path for path in files if basename(path) not in linked]


def _absent_needs(path: str, libraries: Libraries, paths_by_name: Libraries) -> set[str]:
    """Returns the libraries that are nowhere in the image, of all that loading a file needs."""
    needs: set[str] = set()
    pending = list(libraries[path])
    while pending:
        name = pending.pop()
        if name in needs:
            continue
        needs.add(name)
        for provider in paths_by_name.get(name, ()):
            if provider.startswith(SITE_PACKAGES):
                pending += libraries[provider]
    return {name for name in needs if name not in paths_by_name}


def _is_system_library(name: str) -> bool:
    """Returns False for a library that comes with the driver, CUDA, a framework or Python."""
    if not re.fullmatch(r"[\w.+-]+", name) or name.startswith("libpython"):
        return False
    is_for_gpu = OF_THE_DRIVER.match(name) or is_nvidia(library_name(name))
    return not is_for_gpu and framework_behind([name]) is None


def libraries_in_layers(image: Image) -> Libraries:
    """Returns the shared libraries of an image whose layers have all been listed for the scan."""
    tree = Tree("image")
    for digest in image.layers:
        tree.apply(cache.load(digest) or Listing())
    libraries = {}
    for path, node in tree.files():
        if _SHARED_LIBRARY.search(basename(path)) and f"/{path}".startswith(_FOLDERS):
            binary = node.binary or Binary("unknown", 0)
            needs = binary.needs or ()
            libraries[f"/{path}"] = needs + binary.driver_parts
    return libraries


def libraries_in_engine(engine: Engine, image: Image) -> Libraries:
    """Returns the shared libraries of an image, by running its Python for a moment.

    That is much quicker than a scan. The answer is cached for the image's layers.
    """
    script = (paths.bundled("dockerfiles") / "steps/list-libraries").read_text()
    arguments = [script, SITE_PACKAGES, OPTIONAL_PART, ",".join(table("scan")["nvidia"]), *_FOLDERS]
    key = "libraries/" + hashlib.sha256(" ".join([*arguments, *image.layers]).encode()).hexdigest()
    listing = disk_cache.load(key)
    if listing is None:
        command = [f"{VENV}/bin/python", "-I", "-S", "-c", *arguments]
        with engine.run(Sandbox(image.id, command, user="0")) as (output, _):
            listing = b"".join(stdout for stdout, _ in output)
        if not listing.endswith(b"}\n"):  # the checks will say why its Python does not run
            return {}
        disk_cache.store(key, listing)
    libraries: Libraries = json.loads(listing)
    return libraries
