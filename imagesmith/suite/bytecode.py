"""Gathers the bytecode that a warming run compiles, for an image that was installed without any.

uv installs none by default, and then every new container compiles all that it imports.
"""

import glob
import os
from typing import Dict, List

FOLDER_VARIABLE = "PYTHONPYCACHEPREFIX"  # Python 3.8 and later keep bytecode below this folder


def is_missing(package_folders: List[str]) -> bool:
    """Returns True if any package in these folders has no bytecode."""
    for folder in package_folders:
        for source in glob.glob(os.path.join(glob.escape(folder), "*", "__init__.py")):
            if not os.path.isdir(os.path.join(os.path.dirname(source), "__pycache__")):
                return True
    return False


def places_in_image(folder: str, code_folders: List[str], began: float) -> Dict[str, str]:
    """Returns the path that each file of bytecode in `folder` is to have in the image.

    Its source must have been in one of `code_folders` at `began`, with no bytecode beside it.
    """
    prefixes = tuple(os.path.realpath(code_folder) + "/" for code_folder in code_folders)
    places = {}
    for parent, _, names in os.walk(folder):
        source_folder = os.path.realpath(os.path.join("/", os.path.relpath(parent, folder)))
        if not f"{source_folder}/".startswith(prefixes):
            continue
        for name in names:
            source = os.path.join(source_folder, name.partition(".")[0] + ".py")
            place = os.path.join(source_folder, "__pycache__", name)
            if _is_older(source, began) and name.endswith(".pyc") and not _is_older(place, began):
                places[os.path.join(parent, name)] = place
    return places


def _is_older(path: str, time: float) -> bool:
    """Returns True if there is such a file, and it has not been made or changed since `time`."""
    return os.path.isfile(path) and os.path.getctime(path) < time
