"""The load check: each package with GPU code is imported, in a process of its own."""

import fnmatch
import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Dict, List

Event = Dict[str, Any]


def check_loading(
    job: Dict[str, Any],
    frameworks: List[str],
    ask: Callable[[Dict[str, Any]], Event],
    emit: Callable[[Event], None],
) -> None:
    """`ask` starts a loader with a task, and returns its answer."""
    settings = job["loading"]
    listed = ask(settings)
    packages = listed.get("packages", [])
    names = [package["package"] for package in packages]
    prefix = os.path.realpath(job["environment"]) + "/" if job.get("environment") else "/"
    outside = {f: p["package"] for p in packages for f in p["files"] if not f.startswith(prefix)}
    emit(dict(listed, event="packages", packages=names, libraries=None, outside=outside))
    # It comes after each framework that extensions link to, or else after the first.
    first = [name for name in frameworks if name in settings["extensible"]] or frameworks[:1]
    modules = [job["plugins"][name]["module"] for name in first]

    def load(package: Dict[str, Any]) -> None:
        opens = _opens(settings["opens"], package)
        event = ask(dict(package, frameworks=modules, opens=opens))
        for found in event.get("files", {}).values():
            needed = found.pop("libraries", [])
            found["missing"] = [name for name in needed if name not in listed["libraries"]]
            found["off_path"] = [name for name in needed if name in listed["libraries"]]
        emit(dict(event, event="load", package=package["package"], modules=package["modules"]))

    with ThreadPoolExecutor(job["lanes"]) as pool:
        list(pool.map(load, packages))


def _opens(known: Dict[str, Dict[str, List[str]]], package: Dict[str, Any]) -> Dict[str, List[str]]:
    found = {}
    for glob, by_files in known.items():
        if fnmatch.fnmatchcase(package["package"], glob):
            for files, names in by_files.items():
                found.update({path: names for path in package["files"] if re.search(files, path)})
    return found
