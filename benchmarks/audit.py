"""Usage: python -m benchmarks.audit [--keep DIR]

Pushes two real torch images to a registry on loopback, and derives 40 and 400 images from them,
each with a layer and a CUDA extension of its own. It times `scan` of them on six kinds of GPU,
beside one plain read of each distinct layer, and then `diff` of the two. It needs root, dockerd,
docker-registry and 15 GB of disk, and takes 10 minutes.
"""

import argparse
import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import build
from benchmarks.daemon import docker, fresh_daemon, fresh_registry
from imagesmith._util.network import Network
from imagesmith.oci.manifest import CONFIG, GZIP_LAYER, MANIFEST
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Manifest, Registry, as_bytes, digest_of
from imagesmith.oci.stored_image import inflated
from tests.scan.made import library, oci

RELEASES = ("2.9.1", "2.14.0")
FLEET = "V100@535,T4@535,A100@535,L4@550,H100@580,B200@580"
SITE = "opt/venv/lib/python3/site-packages"


def push_torch(folder: Path, repository: str) -> list[str]:
    with fresh_daemon(folder / "daemon"):
        docker("load", "--input", folder / "base.tar")
        jobs = (build.Job(folder, ["3.12"], release) for release in RELEASES)
        return [job.build("push", repository)[1][0] for job in jobs]


def derive(registry: Registry, parents: list[str], prefix: str, count: int) -> set[str]:
    """Returns the digests of all their layers."""
    layers = set()
    for number in range(count):
        manifest = registry.document(parents[number % 2].partition("@")[2], True)
        config = registry.document(manifest["config"]["digest"], False)
        archs = "70 75 80 90 100" if number % 5 else "70 75 80"
        files = {f"{SITE}/team_ops/_C.so": library(archs), "app/name": f"{prefix}{number}".encode()}
        (tar,) = (data for data in oci(files)[0].values() if not data.startswith(b"{"))
        packed = subprocess.run(["gzip"], input=tar, capture_output=True, check=True).stdout
        manifest["layers"].append(registry.put_blob(packed, GZIP_LAYER))
        config["rootfs"]["diff_ids"].append(digest_of(tar))
        manifest["config"] = registry.put_blob(as_bytes(config), CONFIG)
        registry.put_manifest(f"{prefix}{number}", Manifest(as_bytes(manifest), MANIFEST))
        layers |= {layer["digest"] for layer in manifest["layers"]}
    return layers


def read_once(registry: Registry, layers: set[str]) -> float:
    """Fetches, inflates and hashes each, one after the other."""
    began = time.perf_counter()
    for layer in layers:
        digest = hashlib.sha256()
        for chunk in inflated(registry.blob(layer)):
            digest.update(chunk)
    return time.perf_counter() - began


def timed(home: Path, *words: str) -> float:
    began, env = time.perf_counter(), os.environ | {"IMAGESMITH_HOME": str(home)}
    done = subprocess.run(
        [sys.executable, "-m", "imagesmith", *words], env=env, capture_output=True
    )
    if done.returncode > 1 or b"Not read" in done.stdout:
        raise SystemExit((done.stdout + done.stderr).decode())
    return time.perf_counter() - began


def measure(folder: Path, repository: str, parents: list[str]) -> None:
    registry, home = Registry(Reference.parse(repository), Network(), pushes=True), folder / "audit"
    for prefix, count in (("few", 40), ("many", 400)):
        layers = derive(registry, parents, prefix, count)
        shutil.rmtree(home, ignore_errors=True)
        scan = ("scan", f"{repository}:{prefix}*", "--arch", FLEET)
        plain, cold = read_once(registry, layers), timed(home, *scan)
        again = statistics.median(timed(home, *scan) for _ in range(3))
        print(f"{count} images: layers {plain:.1f} s, cold {cold:.1f} s, again {again:.2f} s")
    both = [f"docker://{each}" for each in parents]
    print(f"diff: {statistics.median(timed(home, 'diff', *both) for _ in range(5)):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__.removeprefix("Usage: "))
    parser.add_argument("--keep", type=Path, help="keep the base here, for next time")
    options = parser.parse_args()
    os.environ |= {"DOCKER_BUILDKIT": "1", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        folder.mkdir(exist_ok=True)
        os.environ["IMAGESMITH_HOME"] = str(folder / "home")
        if not (folder / "base.tar").exists():
            build.make_base_and_lock(folder)
        with fresh_registry(folder) as (host, _):
            measure(folder, f"{host}/images", push_torch(folder, f"{host}/images"))


if __name__ == "__main__":
    main()
