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
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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
IN_WHEEL = {  # the folders whose edited files a wheel holds, and where
    "aten/src/ATen/cpu/": "torch/include/ATen/cpu/",
    "aten/src/ATen/cuda/detail/": "torch/include/ATen/cuda/detail/",
    "c10/": "torch/include/c10/",
    "cmake/": "torch/share/cmake/Caffe2/",
    "torch/": "torch/",
}

Reader = Callable[[str], bytes | None]  # a file of the source tree, by its path


def wheels() -> Callable[[str], Reader | None]:
    network = Network.from_host()
    client = http_client(network)
    accept = {"Accept": "application/vnd.pypi.simple.v1+json"}
    page = client.get(f"{network.index.rstrip('/')}/torch/", headers=accept, follow_redirects=True)
    if "json" not in page.raise_for_status().headers["Content-Type"]:
        raise httpx.HTTPError("the index has no JSON pages")
    linux = [file for file in page.json()["files"] if "linux1_x86_64" in file["filename"]]

    def release(version: str) -> Reader | None:
        file = next((f for f in linux if f["filename"].startswith(f"torch-{version}-cp3")), None)
        if file is None:
            return None
        remote = RemoteFile(client, str(page.url.join(file["url"])), file["size"])
        return partial(member, zipfile.ZipFile(io.BufferedReader(remote, 1 << 16)))

    return release


def member(wheel: zipfile.ZipFile, path: str) -> bytes | None:
    names = [new + path[len(old) :] for old, new in IN_WHEEL.items() if path.startswith(old)]
    return wheel.read(names[0]) if names and names[0] in wheel.namelist() else None


def tagged(clone: Path, version: str) -> Reader | None:
    def show(path: str) -> bytes | None:
        name = f"{commit_of(version) or f'v{version}'}:{path}"
        done = subprocess.run(["git", "-C", clone, "show", name], capture_output=True)
        return None if done.returncode else done.stdout

    return show if show("setup.py") else None


def possible_edits(version: str) -> list[str]:
    archs = {arch for row in source_facts()["edits"].values() for arch in row.get("archs", [])}
    chosen = (edits_for(version, archs, gcc, cudnn) for gcc in range(5, 16) for cudnn in "789")
    return list(dict.fromkeys(name for names in chosen for name in names))


def outcome(name: str, read: Reader, whole_tree: bool) -> str:
    changes = EDITOR["EDITS"][name]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for path in {path for change in changes for path in change.paths}:
            if (text := read(path)) is not None:
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_bytes(text)
        present = [c for c in changes if whole_tree or c.paths[0].startswith(tuple(IN_WHEEL))]
        texts: dict[Path, bytes] = {}
        try:
            for change in present:
                EDITOR["apply"](change, root, texts)
            for file in (file for file in texts if file.suffix == ".py"):
                ast.parse(texts[file])
        except (EDITOR["Misfit"], SyntaxError) as error:
            return f"FAILED: {error}"
    if not present:
        return "unchecked: not in the wheel"
    done = "applies" if len(present) == len(changes) else "applies in part"
    return f"{done}: {', '.join(file.name for file in texts)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--git", type=Path, metavar="CLONE", help="read this clone's tags instead")
    clone = parser.parse_args().git

    def check(version: str) -> list[tuple[str, str, str]]:
        read = release(version)
        return [
            (version, name, outcome(name, read, bool(clone)) if read else "unchecked: no release")
            for name in possible_edits(version)
        ]

    try:
        release = partial(tagged, clone) if clone else wheels()
        with ThreadPoolExecutor(4) as pool:
            versions = filter(possible_edits, reversed(source_releases()))
            rows = [row for found in pool.map(check, versions) for row in found]
    except httpx.HTTPError as error:
        print(f"Could not read the wheels ({type(error).__name__}). Try --git.", file=sys.stderr)
        return 3
    for version, name, result in rows:
        print(f"{version:7} {name:15} {result}")
    if any(result.startswith("FAILED") for *_, result in rows):
        return 1
    return 0 if any(result.startswith("applies") for *_, result in rows) else 3


if __name__ == "__main__":
    sys.exit(main())
