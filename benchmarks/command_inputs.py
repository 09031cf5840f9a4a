"""Made-up inputs for `benchmarks.commands`. At scale 1, each has about its usual size."""

import hashlib
import json
import random
from itertools import cycle, product
from pathlib import Path

from uv import find_uv_bin

from imagesmith.compat.toolkits import known_toolkits
from imagesmith.frameworks.registry import recipes
from tests.certify.records import store_record
from tests.pick import fleets
from tests.scan.made import library
from tests.wheels import LINUX, wheel, write_files

ARCHS = [60, 61, 70, 75, 80, 86, 89, 90, 100, 120]
MODULE = "".join(f"def step{number}(x):\n    return x + {number}\n" for number in range(50))


def write_index(folder, count):
    """Writes an index of packages with two releases each. Every tenth package has GPU code."""
    chance = random.Random(0)
    for number in range(count):
        name = f"pkg{number}"
        needs = [f"pkg{other}" for other in chance.sample(range(number), min(number, 3))]
        files = {f"{name}/part{part}.py": MODULE for part in range(10)}
        files[f"{name}/__init__.py"] = ""
        tag = "py3-none-any"
        if number % 10 == 0:
            files[f"{name}/kernels.so"], tag = library(*["75 80 90"] * 20), LINUX
        for version in ("1.0", "1.1"):
            _add_link(wheel(folder / name, name, version, files, needs, tag))
    _add_link(wheel(folder / "pip", "pip", "26.0"))
    program = {"uv-0.13.0.data/scripts/uv": Path(find_uv_bin()).read_bytes()}
    _add_link(wheel(folder / "uv", "uv", "0.13.0", program, tag=LINUX))


def _add_link(path):
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    with path.with_name("index.html").open("a") as page:
        page.write(f'<a href="{path.name}#sha256={sha256}">{path.name}</a>\n')


def write_project(folder, package_count, file_count):
    """Writes a project that names every fifth package of the index, at its older release."""
    files = {f"app/area{n // 20}/file{n}.py": f"# {n}\n{MODULE}" for n in range(file_count)}
    pins = [f"pkg{number}==1.0\n" for number in range(0, package_count, 5)]
    everything = [f"pkg{number}" for number in range(package_count)]
    wheel(folder / "wheels", "everything", "1.0", requires=everything)
    files["requirements.txt"] = "".join(pins) + "./wheels/everything-1.0-py3-none-any.whl\n"
    files[".gitignore"] = "*.log\n/build\n**/cache/\n"
    write_files(folder, files)


def write_matrix(path, count):
    """Writes a matrix of about `count` combinations. Most are excluded, which is the slow case."""
    toolkit_count = min(count // 100, 20)
    matrix = {
        "frameworks": {"torch": list(recipes()["torch"].releases)[:20]},
        "python": ["3.10", "3.11", "3.12", "3.13", "3.14"],
        "cuda": known_toolkits()[-3 - toolkit_count : -3],
        "arch": ARCHS[-(count // 100 // toolkit_count) :],
    }
    path.write_text(json.dumps(matrix))


def write_fleet(path, count):
    """Writes nodes that are as large as kubectl prints a node of the GPU operator."""
    features = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{n}": "true" for n in range(90)}
    images = [{"names": [f"registry.example.com/app{n}@sha256:{'0' * 64}"]} for n in range(25)]
    kinds = cycle(product(fleets.ARCHS, fleets.DRIVERS))
    nodes = []
    for number in range(count):
        labels = features | {"cloud.google.com/gke-nodepool": f"pool-{number % 20}"}
        node = fleets.node(f"node-{number}", *next(kinds), labels)
        node["metadata"]["annotations"] = {"feature-labels": ",".join(features)[:1500]}
        node["status"]["images"] = images
        nodes.append(node)
    path.write_text(json.dumps({"kind": "List", "items": nodes}, indent=4))


def store_certificates(count):
    """Stores copies of a certificate from an H100, each for another image."""
    for number in range(count):
        digest = f"sha256:{number:064x}"
        arch = (75, 80, 89, 90)[number % 4]
        name = f"team{number // 4}-torch2.11.0-cuda13.0-cudnn9-py3.12"
        store_record("torch", digest, -number / 24, arch, f"2.{number % 13}.0", name=name)
