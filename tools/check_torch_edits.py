"""Applies each Jetson edit to the real files of every torch release that it can be chosen for.

By default the files come from the wheels on the package index, which hold most headers, cuda.cmake
and cpp_extension.py, but no other sources. A git clone of PyTorch with its tags holds them all.
"""

import argparse
import ast
import io
import runpy
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import httpx

from imagesmith._util.http import http_client
from imagesmith._util.network import Network
from imagesmith.frameworks.torch.source_build import (
    commit_of,
    edits_for,
    source_facts,
    source_releases,
)
from tools.remote_file import RemoteFile

EDITOR = runpy.run_path(str(Path(__file__).parents[1] / "dockerfiles/jetson/edit-torch"))
# The folders of the source tree whose edited files a wheel holds, each with its place there.
IN_WHEEL = {
    "aten/src/ATen/cpu/": "torch/include/ATen/cpu/",
    "aten/src/ATen/cuda/detail/": "torch/include/ATen/cuda/detail/",
    "c10/": "torch/include/c10/",
    "cmake/": "torch/share/cmake/Caffe2/",
    "torch/": "torch/",
}

# Returns a file of PyTorch's source tree by its path, or None if the file is not there.
Reader = Callable[[str], bytes | None]
# Returns a reader for a version of torch, or None if there is no such release.
ReleaseOpener = Callable[[str], Reader | None]


def releases_on_index() -> ReleaseOpener:
    """Fetches torch's page of the index, and returns a function that opens a release's wheel."""
    network = Network.from_host()
    client = http_client(network)
    accept = {"Accept": "application/vnd.pypi.simple.v1+json"}
    page = client.get(f"{network.index.rstrip('/')}/torch/", headers=accept, follow_redirects=True)
    if "json" not in page.raise_for_status().headers["Content-Type"]:
        raise httpx.HTTPError("the index has no JSON pages")
    linux_files = [file for file in page.json()["files"] if "linux1_x86_64" in file["filename"]]

    def open_release(version: str) -> Reader | None:
        """Returns a reader for the source files in this version's wheel, if it has a wheel."""
        for file in linux_files:
            if file["filename"].startswith(f"torch-{version}-cp3"):
                remote = RemoteFile(client, str(page.url.join(file["url"])), file["size"])
                wheel = zipfile.ZipFile(io.BufferedReader(remote, 1 << 16))
                return partial(read_from_wheel, wheel)
        return None

    return open_release


def read_from_wheel(wheel: zipfile.ZipFile, path: str) -> bytes | None:
    """Returns a wheel's copy of the file at `path` in the source tree, or None if it has none."""
    for source_folder, wheel_folder in IN_WHEEL.items():
        if path.startswith(source_folder):
            name = wheel_folder + path.removeprefix(source_folder)
            return wheel.read(name) if name in wheel.namelist() else None
    return None


def release_in_clone(clone: Path, version: str) -> Reader | None:
    """Returns a reader for a version's files in a git clone, or None if the clone lacks it."""
    revision = commit_of(version) or f"v{version}"

    def read_from_git(path: str) -> bytes | None:
        command = ["git", "-C", str(clone), "show", f"{revision}:{path}"]
        process = subprocess.run(command, capture_output=True)
        if process.returncode:
            return None
        return process.stdout

    if not read_from_git("setup.py"):
        return None
    return read_from_git


def possible_edits(version: str) -> list[str]:
    """Names every edit that a build of this torch may get, with any Jetson, GCC and cuDNN."""
    archs = set()
    for row in source_facts()["edits"].values():
        archs.update(row.get("archs", []))
    names: list[str] = []
    for gcc, cudnn in product(range(5, 16), "789"):
        names += edits_for(version, archs, gcc, cudnn)
    return list(dict.fromkeys(names))


def try_edit(name: str, read: Reader, has_whole_tree: bool) -> str:
    """Applies an edit to a copy of a release's files, and returns the result in words.

    Without the whole source tree, only the changes to files that a wheel holds are tried.
    """
    changes = EDITOR["EDITS"][name]
    checkable = changes
    if not has_whole_tree:
        checkable = [change for change in changes if change.paths[0].startswith(tuple(IN_WHEEL))]
    if not checkable:
        return "unchecked: not in the wheel"

    edited: dict[Path, bytes] = {}
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for change in changes:
            copy_files(change.paths, read, root)
        try:
            for change in checkable:
                EDITOR["apply"](change, root, edited)
            for file, text in edited.items():
                if file.suffix == ".py":
                    ast.parse(text)
        except (EDITOR["Misfit"], SyntaxError) as error:
            return f"FAILED: {error}"
    extent = "applies" if len(checkable) == len(changes) else "applies in part"
    return f"{extent}: {', '.join(file.name for file in edited)}"


def copy_files(paths: Iterable[str], read: Reader, root: Path) -> None:
    """Copies files of a release to below `root`. It skips files that are missing or copied."""
    for path in paths:
        target = root / path
        if not target.exists() and (text := read(path)) is not None:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(text)


def check_release(
    open_release: ReleaseOpener, has_whole_tree: bool, version: str
) -> list[tuple[str, str, str]]:
    """Tries every possible edit on one release. Returns the version, edit and result of each."""
    read = open_release(version)
    rows = []
    for name in possible_edits(version):
        if read is None:
            rows.append((version, name, "unchecked: no release"))
        else:
            rows.append((version, name, try_edit(name, read, has_whole_tree)))
    return rows


def main() -> int:
    """Prints the result of every edit. Returns 1 if one fails, 3 if none was tried, or else 0."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--git", type=Path, metavar="CLONE", help="read this clone's tags instead")
    clone = parser.parse_args().git

    versions = [version for version in reversed(source_releases()) if possible_edits(version)]
    rows = []
    try:
        open_release = partial(release_in_clone, clone) if clone else releases_on_index()
        check = partial(check_release, open_release, bool(clone))
        with ThreadPoolExecutor(4) as pool:
            for release_rows in pool.map(check, versions):
                rows += release_rows
    except httpx.HTTPError as error:
        print(f"Could not read the wheels ({type(error).__name__}). Try --git.", file=sys.stderr)
        return 3

    for version, name, result in rows:
        print(f"{version:7} {name:15} {result}")
    results = [result for _, _, result in rows]
    if any(result.startswith("FAILED") for result in results):
        return 1
    if not any(result.startswith("applies") for result in results):
        return 3
    return 0


if __name__ == "__main__":
    sys.exit(main())
