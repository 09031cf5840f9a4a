"""Usage: python -m benchmarks.rebuild [FLAG...]

Builds examples/service, and then three more releases of it, each with one line changed and a new
version and commit. Then it adds an extension. Each time runs from the start of the command to the
start of certification. The flags go to `build`, such as --push REGISTRY/REPO or --base IMAGE.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from imagesmith.oci.stored_image import stored_image
from tests.checkouts import commit

EXAMPLES = Path(__file__).parents[1] / "examples"
SERVICE = EXAMPLES / "service"


def timed_build(folder, *flags):
    """Runs `build`. Returns the seconds until certification began, and the one result."""
    command = [sys.executable, "-m", "imagesmith", "build", "--json", *map(str, flags)]
    began, seconds = time.perf_counter(), None
    with tempfile.TemporaryFile("w+") as out:
        with subprocess.Popen(
            command, cwd=folder, stdout=out, stderr=subprocess.PIPE, text=True
        ) as process:
            for line in process.stderr:
                elapsed = time.perf_counter() - began
                print(f"{elapsed:6.1f} {line}", end="", file=sys.stderr)
                if seconds is None and re.search(r": (inspecting|certifying)$", line):
                    seconds = elapsed
        out.seek(0)
        printed = out.read()
    if seconds is None:
        raise RuntimeError(f"Certification did not begin: {printed}")
    (result,) = json.loads(printed)["results"]
    return seconds, result


def change_one_line(folder, version):
    """Adds a line to the server, and gives the project a new version."""
    append(folder / "src/similar/server.py", f"# {time.time()}\n")
    pyproject = folder / "pyproject.toml"
    pyproject.write_text(
        re.sub(r"(?m)^version = .*", f'version = "{version}"', pyproject.read_text())
    )


def append(path, text):
    path.write_text(path.read_text() + text)


def release(folder, what, known_blobs):
    """Commits and builds, and prints the time and the bytes that a registry does not have yet."""
    commit(folder)
    seconds, result = timed_build(folder, "--arch", 80, *sys.argv[1:])
    new_bytes = "unknown"
    if image := stored_image(result["image_id"]):
        document = image.manifest.document
        blobs = {blob["digest"]: blob["size"] for blob in [document["config"], *document["layers"]]}
        new_bytes = sum(size for digest, size in blobs.items() if digest not in known_blobs)
        known_blobs.update(blobs)
    print(f"{what}: {seconds:.1f} s, {new_bytes} new bytes, {result['verdict']}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        folder, known_blobs = shutil.copytree(SERVICE, Path(work, "service")), set()
        release(folder, "first build", known_blobs)
        for number in range(1, 4):
            change_one_line(folder, f"0.1.{number}")
            release(folder, "one line changed", known_blobs)
        shutil.copytree(EXAMPLES / "own-stack/scale", Path(work, "scale"))
        append(folder / "imagesmith.yaml", "extensions: [../scale]\n")
        change_one_line(folder, "0.2.0")
        release(folder, "an extension added", known_blobs)
