"""Runs the load check, which imports each package with GPU code in a process of its own."""

import fnmatch
import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Dict, List

from imagesmith.suite.packages import Package

Event = Dict[str, Any]


def check_loading(
    job: Dict[str, Any],
    frameworks: List[str],
    run_loader: Callable[[Dict[str, Any]], Event],
    emit: Callable[[Event], None],
) -> None:
    """Lists the packages with GPU code, imports each of them, and emits the results as events.

    `run_loader` starts a loader process with a task, and returns that process's answer.
    """
    settings = job["loading"]
    listing = run_loader(dict(settings, application_folders=job.get("application_folders", [])))
    packages = listing.get("packages", [])
    names = [package["package"] for package in packages]
    outside = _files_outside_environment(job, packages)
    emit(dict(listing, event="packages", packages=names, libraries=None, outside=outside))

    # A package is imported after every framework that extensions link to, or else after the first.
    imported_first = [name for name in frameworks if name in settings["extensible"]]
    if not imported_first:
        imported_first = frameworks[:1]
    modules = [job["plugins"][name]["module"] for name in imported_first]

    def load_package(package: Package) -> None:
        """Imports one package in a new process, and emits its "load" event."""
        opens = _libraries_opened_by_name(settings["opens"], package)
        event = run_loader(dict(package, frameworks=modules, opens=opens))
        for faults in event.get("files", {}).values():
            unresolved = faults.pop("libraries", [])
            faults["missing"] = [name for name in unresolved if name not in listing["libraries"]]
            faults["off_path"] = [name for name in unresolved if name in listing["libraries"]]
        emit(dict(event, event="load", package=package["package"], modules=package["modules"]))

    with ThreadPoolExecutor(job["lanes"]) as pool:
        list(pool.map(load_package, packages))

    patterns = [settings["symbols"][name] for name in frameworks if name in settings["symbols"]]
    if listing.get("loose") and patterns:
        task = {"loose": listing["loose"], "frameworks": modules, "symbols": "|".join(patterns)}
        emit(dict(run_loader(task), event="loose"))


def _files_outside_environment(job: Dict[str, Any], packages: List[Package]) -> Dict[str, str]:
    """Returns the package of each file that lies outside the environment under test."""
    prefix = "/"
    if job.get("environment"):
        prefix = os.path.realpath(job["environment"]) + "/"
    outside = {}
    for package in packages:
        for path in package["files"]:
            if not path.startswith(prefix):
                outside[path] = package["package"]
    return outside


def _libraries_opened_by_name(
    rules: Dict[str, Dict[str, List[str]]], package: Package
) -> Dict[str, List[str]]:
    """Returns, for each file of the package, the libraries that the file opens at run time.

    `rules` lists such libraries by a glob over package names, and then by a regex over paths.
    """
    opened = {}
    for package_glob, libraries_by_pattern in rules.items():
        if not fnmatch.fnmatchcase(package["package"], package_glob):
            continue
        for path_pattern, libraries in libraries_by_pattern.items():
            for path in package["files"]:
                if re.search(path_pattern, path):
                    opened[path] = libraries
    return opened
